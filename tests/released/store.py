"""Store what a release writes, for `test_released.py`. Run this script with that release on PYTHONPATH:

    python store.py /tmp/project NAME.tar.xz

`ARCHIVES` lists the parts in each archive, whose name begins with the release's commit. A family's part holds a config,
a run that is halfway done, its export, and the losses and audio that the release computed from them. The part "tune" is
a finished `dstts tune` folder whose list of clips was then edited. The LoRA parts fine-tune the XTTS export of b85baab.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
import yaml
from safetensors.torch import save_file
from scipy.signal import resample_poly

import dstts

ARCHIVES = {
    "b85baab": ("xtts", "styletts2", "tacotron2", "tacotron", "wavernn"),
    "b85baab-lora": ("xtts-lora-1",),
    "ce41aee": ("kokoro", "llm", "tune"),
    "ce41aee-lora": ("xtts-lora-2",),
}
TEXT = "Red green, blue. Gold!"
LONG_TEXT = "Bring the red and the green cups of tea along to the garden today, and leave the blue ones in the kitchen."
QUICK = {"data": {"train": "data"}, "trial": False, "report": False, "evaluate": {"speak": False}}
SHORT = {"decoding": {"longest_seconds": 0.3, "griffin_lim_iterations": 2}}
XTTS = {
    "gpt": {"layers": 1, "width": 8, "heads": 2, "text_tokens": 48, "text_positions": 24, "code_positions": 32},
    "codec": {"codes": 16, "code_width": 4, "channels": [4, 4]},
    "vocoder": {"channels": 8},
    "aligner": {"width": 8},
}
STYLETTS2 = {
    "style_channels": 1,
    "longest_duration": 4,
    "bert": {"width": 8, "inner_width": 8, "embedding_width": 4, "positions": 48},
    # It has every tensor of iSTFTNet, whose losses no other CPU could repeat: rounding turns some of its angles.
    "decoder": {"kind": "hifigan", "width": 8, "channels": 8, "upsample_rates": [20, 8], "upsample_kernels": [20, 8]},
    "aligner": {"width": 8},
}
LORA_LANGUAGES = {"xtts-lora-1": "en", "xtts-lora-2": "sv"}
KOKORO = {"base": "kokoro/base"}
LLM = {"base": "llm/base", "codec": "llm/codec", "max_tokens": 128, "lora": {"rank": 2}}
RUNS = {  # the model, the phases, and the clips in a step
    "xtts": (XTTS, ("codec", "pretrain"), 4),
    "styletts2": (STYLETTS2, ("stage1", "stage2", "diffusion"), 3),
    "tacotron2": (SHORT | {"coarse_reduction": 0, "max_reduction": 3}, ("train",), 10),
    "tacotron": (SHORT | {"reduction": 3, "max_reduction": 3}, ("train",), 10),
    "wavernn": ({"decoding": {"piece": 300, "overlap": 40}}, ("train",), 40),
    "kokoro": (KOKORO, ("voice", "tune"), 3),
    "xtts-lora-1": ({"base": "xtts-lora-1/base", "lora": {"rank": 2}, "dropout": 0}, ("pretrain",), 4),
    "xtts-lora-2": ({"base": "xtts-lora-2/base", "lora": {"rank": 2, "alpha": 3}}, ("pretrain",), 4),
    "llm": (LLM | {"layout": {"clones": True}}, ("train",), 4),
}
TUNE = "tune recordings --base kokoro/base --out voice --whisper whisper --ranks 1 trial=false phases.voice.steps=1"
CORRECTED = 'Bring "two" cups of tea, Zoë.'


def write_dataset(folder):
    words = ("red", "green", "blue", "gold")
    noise = np.random.default_rng(0)
    folder.mkdir()
    rows = ["audio_file|text|speaker_name"]
    for number in range(6):
        phases = np.arange(8000 + 900 * number) * 2 * np.pi * (130 + 25 * number) / 16000
        tone = sum(np.sin(harmonic * phases) / harmonic for harmonic in (1, 2, 3))
        soundfile.write(folder / f"{number}.flac", 0.2 * tone + 0.01 * noise.normal(size=len(tone)), 16000)
        text = f"{words[number % 4].title()}{', ' if number % 2 else ' '}{words[number // 2]}{'.!'[number % 2]}"
        rows.append(f"{number}.flac|{text}|{('ann', 'bo')[number % 2]}")
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n")


def command(*arguments):
    subprocess.run([sys.executable, "-m", "dstts", *arguments], check=True)


def write_kokoro_base(folder):
    """Write a tiny Kokoro that ignores the excitation's angles, which rounding wraps differently on each CPU."""
    from tests.support import kokoro

    sizes = kokoro.TINY.model_dump()
    sizes["decoder"] |= {"width": 8, "channels": 8}
    sizes["bert"] |= {"width": 8, "inner_width": 8, "embedding_width": 4}
    kokoro.write_base(folder, {"am_low": 0, "af_heart": 3}, type(kokoro.TINY)(**sizes))
    state = torch.load(folder / "kokoro-v1_0.pth")
    for network in state.values():
        for name, tensor in network.items():
            tensor.copy_(tensor.bfloat16())  # This halves the compressed size.
            if "noise_convs" in name and name.endswith("weight"):
                tensor[:, tensor.shape[1] // 2 :] = 0
    torch.save(state, folder / "kokoro-v1_0.pth")


def write_lora_base(part):
    """Unpack the XTTS export of b85baab as a base, store its greedy speech, and return the config keys for the run."""
    with tarfile.open(Path(__file__).with_name("b85baab.tar.xz")) as archive, tempfile.TemporaryDirectory() as folder:
        archive.extractall(folder, filter="data")
        shutil.move(f"{folder}/xtts/export", f"{part}/base")
    np.save(f"{part}/base-speech.npy", greedy_speech(dstts.load(f"{part}/base")).astype(np.float16))
    # A high learning rate makes the adapters audible after one step. A new language makes the text embeddings train.
    phase = {"name": "pretrain", "steps": 4, "lr": {"gpt": 0.03}, "schedule": {"kind": "constant", "warmup": 0}}
    return {"family": "xtts", "phases": [phase], "data": {"train": "data", "language": LORA_LANGUAGES[part]}}


def plain_speech(model):
    return model.speak(TEXT).audio


def greedy_speech(model, voice=None):
    """Decode greedily in fp32, since each kind of CPU rounds bf16 logits differently and so picks other tokens."""
    if hasattr(model._speaker, "_lm"):
        model._speaker._lm.float()
    return model.speak(TEXT, voice=voice, temperature=0).audio


def middle_second(voice):
    """Return the middle of a long sentence, which does not depend on how a release trims the silence at its ends."""
    audio = voice.speak(LONG_TEXT).audio
    return audio[(len(audio) - voice.sample_rate) // 2 :][: voice.sample_rate]


def store_kokoro_outputs():
    """Store what the networks make of fixed tokens and a fixed style, whatever a release does around them."""
    from dstts.families.kokoro.bases import BASES
    from dstts.families.kokoro.export import KokoroModel

    model = KokoroModel.of(BASES.open("kokoro/export"))
    tokens = torch.tensor([[0, *(model.vocabulary[each] for each in "ɹˈɛd ɡɹˈin."), 0]])
    style = model.voices["ann"][0].clone()
    with torch.no_grad():
        durations, _ = model.network().durations(tokens, style)
        audio, prosody = model.network().speak(tokens, style, torch.Generator().manual_seed(0))
    outputs = {"durations": durations, "audio": audio, **prosody._asdict()}
    save_file({"tokens": tokens, "style": style, **outputs}, "kokoro/outputs.safetensors")


def store_voice_file():
    model = dstts.load("llm/export")
    model.clone("data/3.flac", transcript="Gold, green!").save("llm/bo.voice")
    np.save("llm/cloned.npy", greedy_speech(model, "llm/bo.voice").astype(np.float16))


def write_recordings(folder):
    """Write a talk that must be cut, two short clips with transcripts, and a third for a later run to add."""
    from dstts.tools.demo.digits import Espeak

    def speech(text):
        return resample_poly(espeak.say(text, "en-us"), 160, 441)  # at 8 kHz

    espeak = Espeak(words_per_minute=150, word_gap=0)
    folder.mkdir()
    sentences = [speech(f"Bring {count} cups of tea along today.") for count in ("two", "three", "four", "five")]
    soundfile.write(folder / "talk.flac", np.concatenate([np.pad(each, (0, 14000)) for each in sentences]), 8000)
    clips = {folder / "door": "Please close the door.", folder / "rain": "It may rain today."}
    for path, text in (clips | {Path("later"): "We will see you later."}).items():
        soundfile.write(path.with_suffix(".flac"), speech(text), 8000)
        path.with_suffix(".txt").write_text(text)


def store_tune():
    from tests.support.whisper import write_whisper

    write_recordings(Path("recordings"))
    write_whisper(Path("whisper"), " Red red.", multilingual=False)
    scoring = ["evaluate.recogniser=whisper", "evaluate.naturalness=false", "evaluate.clips=1", "evaluate.sentences=[]"]
    command(*TUNE.split(), "phases.tune.steps=1", "save.keep=1", "save.deepspeed=never", *scoring)
    np.save("tuned.npy", middle_second(dstts.load("voice/export")).astype(np.float16))
    Path("voice/report.html").unlink()  # It is large, and dstts never reads it.
    shutil.rmtree("voice/logs")  # They name this machine's paths.

    listing = Path("voice/dataset/metadata.csv")
    rows = listing.read_text().splitlines()
    corrected, deleted = [row for row in rows if row.startswith("wavs/talk")][:2]
    rows[rows.index(corrected)] = corrected.replace("Red red.", CORRECTED)
    rows.remove(deleted)
    listing.write_text("".join(f"{row}\n" for row in rows))


def store(family, model, names, clips):
    phases = [{"name": name, "steps": 1} for name in names[:-1]] + [{"name": names[-1], "steps": 4}]
    halfway = len(names)
    run = Path(family, "run")
    model = model if "base" in model else {"preset": "tiny", "dropout": 0} | model
    keys = {"family": family, "model": model, "run_dir": str(run)}
    keys |= {"batch": {"clips": clips}, "save": {"every": 1, "keep": 9, "deepspeed": "never"}, "phases": phases}
    if family == "styletts2":  # Rounding picks the relativistic loss's median, and Adam would make full steps of that.
        keys["optimizers"] = {"discriminators": {"eps": 0.1}}
    Path(family).mkdir()
    if family == "kokoro":
        write_kokoro_base(Path(model["base"]))
        keys["optimizers"] = {name: {"eps": 0.01} for name in ("styles", "predictor", "decoder")}
    if family.startswith("xtts-lora"):
        keys |= write_lora_base(family)
    if family == "llm":
        from tests.support import llm

        llm.write_base(Path(model["base"]))
        llm.write_mimi(Path(model["codec"]))
    Path(family, "run.yaml").write_text(yaml.safe_dump(QUICK | keys))
    command("train", "--config", f"{family}/run.yaml")
    command("export", str(run), "--step", str(halfway), "--out", f"{family}/export")

    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    figures = [{key: value for key, value in line.items() if key.startswith(("loss/", "lr/"))} for line in lines]
    Path(family, "steps.json").write_text(json.dumps([each for each in figures if each]))
    for path in run.iterdir():
        if path.is_dir() and path.name != f"step-{halfway}":
            shutil.rmtree(path)
    voice = (
        dstts.load("tacotron/export", vocoder="wavernn/export")
        if family == "wavernn"
        else dstts.load(f"{family}/export")
    )
    ways = {"kokoro": middle_second} | dict.fromkeys(["llm", *LORA_LANGUAGES], greedy_speech)
    speech = ways.get(family, plain_speech)(voice)
    np.save(f"{family}/speech.npy", speech.astype(np.float16))
    if family == "kokoro":
        store_kokoro_outputs()
    if family == "llm":
        store_voice_file()


if __name__ == "__main__":
    archive = Path(sys.argv[2]).absolute()
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_dataset(Path("data"))
    for part in ARCHIVES[archive.name.partition(".")[0]]:
        if part == "tune":
            store_tune()
        else:
            store(part, *RUNS[part])
    with tarfile.open(archive, "w:xz", preset=9) as file:
        file.add(".")

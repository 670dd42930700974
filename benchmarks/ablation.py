"""How near Kokoro comes to a voice, and what each phase adds: python benchmarks/ablation.py FOLDER DATASET... [--arms]

Of each dataset, every fifth clip is held out, six in all. The others train together, with the config that `dstts init`
writes, on 2 ranks. With --arms, that run then goes on in three ways for equally many steps. The judges are the
makers' own packages of Resemblyzer and Distill-MOS, and Whisper.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import torch
import yaml
from torch import Tensor

import dstts
from dstts.checkpoint import saved_steps
from dstts.data.audio import resample
from dstts.data.clips import Clip
from dstts.data.listing import read_dataset
from dstts.demo.digits import word_error_rate
from dstts.demo.kokoro import BASE
from dstts.speech.whisper import SAMPLE_RATE, Whisper

HELD_OUT = range(4, 30, 5)
# The first has the others' rates and steps, and no discriminator.
ARMS = {
    "more steps": {"name": "waveform", "losses": {"adversarial": 0, "features": 0}},
    "waveform": {"name": "waveform"},
    "slm_adversarial": {"name": "slm_adversarial"},
}


class Judges:
    def __init__(self) -> None:
        # Resemblyzer's voice detector asks a module that setuptools has dropped for its own version.
        sys.modules["pkg_resources"] = SimpleNamespace(get_distribution=lambda name: SimpleNamespace(version=""))
        import distillmos
        import resemblyzer

        encoder = resemblyzer.VoiceEncoder("cpu", verbose=False)
        self._embed = lambda sound: encoder.embed_utterance(resemblyzer.preprocess_wav(sound.numpy()))
        self._mos = distillmos.ConvTransformerSQAModel().eval()
        self._whisper = Whisper("openai/whisper-base", "the judge", torch.device("cpu"))

    @torch.no_grad()
    def __call__(self, clips: Sequence[Clip], sounds: Sequence[Tensor]) -> dict[str, float]:
        """A take's similarity is the mean of its cosines with the recordings of the other five sentences."""
        ours, theirs = map(self._embed, sounds), (self._embed(clip.audio.read(SAMPLE_RATE)) for clip in clips)
        pairs = product(enumerate(ours), enumerate(theirs))
        heard = [each.text for each in self._whisper.transcribe(sounds, "en")]
        return {
            "similarity": fmean(float(take @ other) for (i, take), (j, other) in pairs if i != j),
            "word errors": word_error_rate([clip.text for clip in clips], heard),
            "naturalness": fmean(self._mos(sound[None]).item() for sound in sounds),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("datasets", nargs="+", type=lambda name: Path(name).absolute())
    parser.add_argument("--arms", action="store_true")
    parser.add_argument("--cache", help="a data.cache that several runs share")
    options = parser.parse_args()
    folder, judges, results = options.folder, Judges(), options.folder / "results.json"
    held_out = _split(options.datasets, folder)
    scores = json.loads(results.read_text()) if results.exists() else {}

    def judge(title: str, model: str | Path | None) -> None:
        synthesizer = dstts.load(model) if model else None
        for speaker, clips in held_out.items():
            sounds = [_say(synthesizer, clip, speaker) for clip in clips]
            scores.setdefault(title, {})[speaker] = figures = judges(clips, sounds)
            print(
                f"{title}, {speaker}:", ", ".join(f"{name} {value:.3f}" for name, value in figures.items()), flush=True
            )
        results.write_text(json.dumps(scores, indent=2))

    def judge_step(title: str, run: Path, step: int) -> None:
        _dstts(folder, "export", run, "--step", step, "--out", folder / title)
        judge(title, folder / title)

    config, run = folder / "run.yaml", folder / "checkpoints/run"
    cache = f"data.cache={options.cache or run / 'cache'}"
    if "tune" not in scores:
        config.unlink(missing_ok=True)
        _dstts(folder, "init", "--base", BASE, "--data", folder / "training.csv")
        started = time.monotonic()
        _dstts(folder, "train", "--config", config, "--ranks", 2, cache)
        scores["seconds"] = time.monotonic() - started
        print(f"trained in {scores['seconds']:.0f} s", flush=True)
        judge("recordings", None)
        judge_step("tune", run, saved_steps(run)[-1])
    if not options.arms:
        return
    phases = yaml.safe_load(config.read_text())["phases"]
    if "voice" not in scores:
        judge("base", BASE)
        judge_step("voice", run, phases[0]["steps"])
    for title, phase in ARMS.items():
        if title not in scores:
            arm = folder / f"checkpoints/{title}"
            shutil.rmtree(arm, ignore_errors=True)
            shutil.copytree(run, arm)
            changes = [
                f"run_dir={arm}",
                f"phases={json.dumps([*phases, phase])}",
                "evaluate.speak=false",
                "trial=false",
            ]
            _dstts(folder, "train", "--config", config, "--ranks", 2, cache, *changes)
            judge_step(title, arm, saved_steps(arm)[-1])


def _split(datasets: Sequence[Path], folder: Path) -> dict[str, list[Clip]]:
    """Writes the list to train on. Each dataset is a speaker."""
    held_out, rows = {}, ["audio_file|text|speaker_name"]
    for dataset in datasets:
        clips = list(read_dataset(dataset, "en").clips)
        held_out[dataset.name] = [clips[index] for index in HELD_OUT]
        rows += [f"{clip.audio.path}|{clip.text}|{dataset.name}" for n, clip in enumerate(clips) if n not in HELD_OUT]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "training.csv").write_text("\n".join(rows) + "\n")
    return held_out


def _say(synthesizer: dstts.Synthesizer | None, clip: Clip, speaker: str) -> Tensor:
    if synthesizer is None:
        return clip.audio.read(SAMPLE_RATE)
    speech = synthesizer.speak(clip.text, voice=speaker if speaker in synthesizer.voices else None)
    return resample(torch.from_numpy(speech.audio), speech.sample_rate, SAMPLE_RATE)


def _dstts(folder: Path, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "dstts", *map(str, arguments)], cwd=folder, check=True)


if __name__ == "__main__":
    main()

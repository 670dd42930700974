"""How near Kokoro comes to real voices: python benchmarks/voices.py FOLDER DATASET [DATASET ...]

Of each dataset, every fifth clip is held out, six in all. The others train together, with the config that `dstts init`
writes, on 2 ranks. The judges are the makers' own packages of Resemblyzer and Distill-MOS, and Whisper.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import torch
from torch import Tensor

import dstts
from dstts.audio.files import resample
from dstts.data.clips import Clip
from dstts.data.listing import read_dataset
from dstts.nn.whisper import SAMPLE_RATE, Whisper
from dstts.tools.demo.digits import word_error_rate
from dstts.tools.demo.kokoro import BASE

HELD_OUT = range(4, 30, 5)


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
    def show(self, title: str, model: str | Path | None, clips: Sequence[Clip], speaker: str) -> None:
        """None stands for the recordings. A take's similarity is its mean cosine with those of the other sentences."""
        synthesizer = dstts.load(model) if model else None
        sounds = [_say(synthesizer, clip, speaker) for clip in clips]
        ours = map(self._embed, sounds)
        theirs = (self._embed(clip.audio.read(SAMPLE_RATE)) for clip in clips)
        pairs = product(enumerate(ours), enumerate(theirs))
        similarity = fmean(float(take @ other) for (i, take), (j, other) in pairs if i != j)
        heard = [each.text for each in self._whisper.transcribe(sounds, "en")]
        errors = word_error_rate([clip.text for clip in clips], heard)
        naturalness = fmean(self._mos(sound[None]).item() for sound in sounds)
        scores = f"similarity {similarity:.3f}, word errors {errors:.1%}, naturalness {naturalness:.2f}"
        print(f"{title}, {speaker}: {scores}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("datasets", nargs="+", type=lambda name: Path(name).absolute())
    parser.add_argument("--cache", default="cache", help="a data.cache that several runs share")
    options = parser.parse_args()
    folder = options.folder
    held_out = _split(options.datasets, folder)
    run_dstts(folder, "init", "--base", BASE, "--data", "training.csv")
    started = time.monotonic()
    run_dstts(folder, "train", "--config", "run.yaml", "--ranks", 2, f"data.cache={options.cache}")
    print(f"trained in {time.monotonic() - started:.0f} s", flush=True)
    run_dstts(folder, "export", "checkpoints/run", "--out", "voice")
    judges = Judges()
    for speaker, clips in held_out.items():
        for title, model in {"tuned": folder / "voice", "base": BASE, "recordings": None}.items():
            judges.show(title, model, clips, speaker)


def _split(datasets: Sequence[Path], folder: Path) -> dict[str, list[Clip]]:
    """Writes the list to train on. Each dataset is a speaker."""
    held_out = {}
    rows = ["audio_file|text|speaker_name"]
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


def run_dstts(folder: Path, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "dstts", *map(str, arguments)], cwd=folder, check=True)


if __name__ == "__main__":
    main()

"""Fine-tune Kokoro on real speakers, and score the result: python benchmarks/voices.py FOLDER DATASET...

Six clips of each dataset, namely every fifth of the first 30, are held out for scoring. The other clips train together
on 2 ranks, with the config that `dstts init` writes. The scores come from whisper-base and from the original packages
of Resemblyzer and Distill-MOS.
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


class Scorer:
    def __init__(self) -> None:
        # Resemblyzer's voice activity detector imports pkg_resources, which setuptools no longer provides.
        sys.modules["pkg_resources"] = SimpleNamespace(get_distribution=lambda name: SimpleNamespace(version=""))
        import distillmos
        import resemblyzer

        encoder = resemblyzer.VoiceEncoder("cpu", verbose=False)
        self._embed = lambda sound: encoder.embed_utterance(resemblyzer.preprocess_wav(sound.numpy()))
        self._mos = distillmos.ConvTransformerSQAModel().eval()
        self._whisper = Whisper("openai/whisper-base", "the recogniser", torch.device("cpu"))

    @torch.no_grad()
    def show(self, title: str, model: str | Path | None, clips: Sequence[Clip], speaker: str) -> None:
        """Print the scores of a model's speech for the clips' texts, or of the recordings if `model` is None.

        A sample's similarity is its mean cosine similarity with the recordings of the other sentences.
        """
        synthesizer = dstts.load(model) if model else None
        sounds = [_say(synthesizer, clip, speaker) for clip in clips]
        generated = map(self._embed, sounds)
        recorded = (self._embed(clip.audio.read(SAMPLE_RATE)) for clip in clips)
        pairs = product(enumerate(generated), enumerate(recorded))
        similarity = fmean(float(sample @ other) for (i, sample), (j, other) in pairs if i != j)
        heard = [each.text for each in self._whisper.transcribe(sounds, "en")]
        errors = word_error_rate([clip.text for clip in clips], heard)
        naturalness = fmean(self._mos(sound[None]).item() for sound in sounds)
        scores = f"similarity {similarity:.3f}, word errors {errors:.1%}, naturalness {naturalness:.2f}"
        print(f"{title}, {speaker}: {scores}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("datasets", nargs="+", type=lambda name: Path(name).absolute())
    parser.add_argument("--cache", default="cache", help="A feature cache folder that several runs can share.")
    options = parser.parse_args()
    folder = options.folder
    held_out = _split(options.datasets, folder)
    run_dstts(folder, "init", "--base", BASE, "--data", "training.csv")
    started = time.monotonic()
    run_dstts(folder, "train", "--config", "run.yaml", "--ranks", 2, f"data.cache={options.cache}")
    print(f"trained in {time.monotonic() - started:.0f} s", flush=True)
    run_dstts(folder, "export", "checkpoints/run", "--out", "voice")
    scorer = Scorer()
    for speaker, clips in held_out.items():
        for title, model in {"tuned": folder / "voice", "base": BASE, "recordings": None}.items():
            scorer.show(title, model, clips, speaker)


def _split(datasets: Sequence[Path], folder: Path) -> dict[str, list[Clip]]:
    """Write the training list with each dataset as one speaker, and return each speaker's held-out clips."""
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

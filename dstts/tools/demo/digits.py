"""From nothing to a scored voice: corpus, all phases, export, speech, word error rate."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from dstts import files
from dstts.audio.files import resample
from dstts.data.clips import Clip
from dstts.data.listing import read_dataset
from dstts.errors import UserError, suggest
from dstts.evaluation.report import REPORT
from dstts.evaluation.scores import count_errors, error_rates
from dstts.nn.whisper import SAMPLE_RATE, Whisper
from dstts.storage.tensors import choose_device
from dstts.synthesis import load
from dstts.text.words import spoken_words
from dstts.tools.demo.corpus import digit_strings, write_corpus
from dstts.tools.demo.espeak import Espeak
from dstts.tools.demo.training import say, train
from dstts.tools.export import export_run

CONFIGS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}  # by family


def run_demo(
    family: str, out: Path, seed: int, ranks: int | None, clips: int, strings: int, overrides: Sequence[str]
) -> int:
    if family not in CONFIGS:
        raise UserError(f"unknown family '{family}'. {suggest(family, ['kokoro', *CONFIGS])}")
    path, started = CONFIGS[family], time.monotonic()
    say("1/4 making a corpus of spoken digits")
    espeak = Espeak(words_per_minute=150, word_gap=8)
    for name, texts in zip(("corpus", "unseen"), digit_strings(seed, clips, strings), strict=True):
        if not (out / name).exists():  # espeak-ng varies a little, and a resumed run must find the same clips.
            write_corpus(out / name, texts, espeak)
        elif [clip.text for clip in read_dataset(out / name, "en").clips] != texts:
            raise UserError(f"{out} holds a demo with another seed or size. Delete it, or choose another --out.")

    say("2/4 training")
    # As JSON, which is YAML too, so that any folder name survives.
    places = [f"run_dir={json.dumps(str(out))}", f"data.train={json.dumps(str(out / 'corpus'))}"]
    status, config = train(path, [*places, f"seed={seed}", *overrides], ranks)
    if status:
        return status

    say(f"3/4 exporting to {out / 'export'}, and speaking {strings} unseen strings into {out / 'speech'}")
    export_run(config.run_dir, out / "export")
    synthesizer, unseen = load(out / "export"), read_dataset(out / "unseen", "en").clips
    spoken = []
    for clip in unseen:
        speech = synthesizer.speak(clip.text, voice=clip.speaker)
        speech.save(out / "speech" / clip.audio.path.name, overwrite=True)
        spoken.append(resample(torch.from_numpy(speech.audio), speech.sample_rate, SAMPLE_RATE))

    if recogniser := config.evaluate.recogniser:
        say(f"4/4 scoring with {recogniser}, limited to digits")
        _score(recogniser, unseen, spoken, out / "scores.json")
    if config.report:
        say(f"Curves, scores and samples: {config.run_dir / REPORT}")
    say(f"done in {time.monotonic() - started:.0f} s. Try: dstts speak {out / 'export'} --text '3 1 4' --out pi.wav")
    return 0


def _score(recogniser: str, unseen: Sequence[Clip], spoken: Sequence[torch.Tensor], report: Path) -> None:
    whisper = Whisper(recogniser, "evaluate.recogniser", choose_device(None), digits_only=True)
    texts, sounds = [clip.text for clip in unseen], [clip.audio.read(SAMPLE_RATE) for clip in unseen]
    heard = {
        name: [" ".join(spoken_words(each.text, "en", digit_by_digit=True)) for each in whisper.transcribe(own, "en")]
        for name, own in {"model": spoken, "recordings": sounds}.items()
    }
    rates = {name: word_error_rate(texts, transcripts) for name, transcripts in heard.items()}
    files.write_bytes(report, files.to_json({"word_error_rate": rates, "texts": texts, "heard": heard}))
    say(f"word error rate: {rates['model']:.1%} for the model, {rates['recordings']:.1%} for the recordings")


def word_error_rate(texts: Sequence[str], transcripts: Sequence[str]) -> float:
    pairs = zip(texts, transcripts, strict=True)
    return error_rates([errors for text, heard in pairs if (errors := count_errors(text, heard, "en"))])["wer"]

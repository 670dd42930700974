"""Train a tiny model from scratch on digits spoken by espeak-ng, then export it and measure its word error rate."""

import ctypes
import random
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from dstts import files
from dstts.audio.files import resample
from dstts.config.writing import quoted
from dstts.data.clips import Clip
from dstts.data.listing import read_dataset
from dstts.data.readers import LIST_NAME
from dstts.devices import choose_device
from dstts.errors import UserError, suggest
from dstts.evaluation.report import REPORT
from dstts.evaluation.scores import count_errors, error_rates
from dstts.nn.whisper import SAMPLE_RATE, Whisper
from dstts.run.config import resolve_config
from dstts.run.launch import launch_ranks
from dstts.synthesis import load
from dstts.text.espeak import UTF8, Library, require
from dstts.text.sentences import DIGITS, spoken_words
from dstts.tools.demo.training import default_ranks, say, with_what_is_available
from dstts.tools.export import export_run

CONFIGS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}  # The keys are family names.
VOICES = {"high": "en-us+f2", "low": "en-us+m3"}  # Whisper often mishears the default British voice.
LEAD_IN = torch.zeros(SAMPLE_RATE // 10)  # espeak-ng starts at the first sample, unlike a real recording.
MIMI_RATE = 24_000
MIMI_FRAME = 1920
# These three are constants of espeak-ng's C interface.
_RATE = 1
_WORD_GAP = 7
_BY_CHARACTER = 1
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)


class Espeak:
    """Synthesise speech with the espeak-ng library."""

    def __init__(self, words_per_minute: int, word_gap: int) -> None:
        self._library = Library("the demo makes its corpus", "demo")
        self.sample_rate = self._library.sample_rate
        self._settings = {_RATE: words_per_minute, _WORD_GAP: word_gap}
        self._chunks: list[bytes] = []
        self._callback = _Callback(self._collect)  # This reference keeps the C callback alive.

    def say(self, text: str, voice: str) -> NDArray[np.float32]:
        self._chunks.clear()
        encoded = text.encode()
        size = ctypes.c_size_t(len(encoded) + 1)
        with self._library.voiced(voice, self._settings) as calls:
            calls.espeak_SetSynthCallback(self._callback)
            require(calls.espeak_Synth(encoded, size, 0, _BY_CHARACTER, 0, UTF8, None, None), "speak")
        return np.frombuffer(b"".join(self._chunks), np.int16).astype(np.float32) / np.float32(32768)

    def _collect(self, samples: Any, count: int, events: Any) -> int:
        if count > 0:
            self._chunks.append(ctypes.string_at(samples, 2 * count))
        return 0


def run_demo(
    family: str, out: Path, seed: int, ranks: int | None, clips: int, strings: int, overrides: Sequence[str]
) -> int:
    """Make a corpus of digits, train on it, generate unseen digit strings and score them. Return the exit status."""
    if family not in CONFIGS:
        raise UserError(f"unknown family '{family}'. {suggest(family, ['kokoro', *CONFIGS])}")
    started = time.monotonic()
    say("1/4 making a corpus of spoken digits")
    espeak = Espeak(words_per_minute=150, word_gap=8)
    for name, texts in zip(("corpus", "unseen"), digit_strings(seed, clips, strings), strict=True):
        if not (out / name).exists():  # espeak-ng varies a little, and a resumed run must find the same clips.
            write_corpus(out / name, texts, espeak, spliced=family == "llm")
        elif [clip.text for clip in read_dataset(out / name, "en").clips] != texts:
            raise UserError(f"{out} holds a demo with another seed or size. Delete it, or choose another --out.")

    say("2/4 training")
    paths = [f"run_dir={quoted(str(out))}", f"data.train={quoted(str(out / 'corpus'))}"]
    overrides = with_what_is_available(CONFIGS[family], [*paths, f"seed={seed}", *overrides])
    status = launch_ranks(CONFIGS[family], overrides, ranks or default_ranks())
    if status:
        return status

    say(f"3/4 exporting to {out / 'export'}, and speaking {strings} unseen strings into {out / 'speech'}")
    config = resolve_config(CONFIGS[family], overrides)
    export_run(config.run_dir, out / "export")
    synthesizer = load(out / "export")
    unseen = read_dataset(out / "unseen", "en").clips
    generated = []
    for clip in unseen:
        speech = synthesizer.speak(clip.text, voice=clip.speaker)
        speech.save(out / "speech" / clip.audio.path.name, overwrite=True)
        generated.append(resample(torch.from_numpy(speech.audio), speech.sample_rate, SAMPLE_RATE))

    if recogniser := config.evaluate.recogniser:
        say(f"4/4 scoring with {recogniser}, limited to digits")
        _score(recogniser, unseen, generated, out / "scores.json")
    if config.report:
        say(f"Curves, scores and samples: {config.run_dir / REPORT}")
    say(f"done in {time.monotonic() - started:.0f} s. Try: dstts speak {out / 'export'} --text '3 1 4' --out pi.wav")
    return 0


def _score(recogniser: str, unseen: Sequence[Clip], generated: Sequence[torch.Tensor], report: Path) -> None:
    """Transcribe the generated speech and the real clips with Whisper, and report the word error rate of each."""
    whisper = Whisper(recogniser, "evaluate.recogniser", choose_device(None), digits_only=True)
    texts = [clip.text for clip in unseen]
    sounds = [clip.audio.read(SAMPLE_RATE) for clip in unseen]
    heard = {
        name: [" ".join(spoken_words(each.text, "en", digit_by_digit=True)) for each in whisper.transcribe(audio, "en")]
        for name, audio in {"model": generated, "recordings": sounds}.items()
    }
    rates = {name: word_error_rate(texts, transcripts) for name, transcripts in heard.items()}
    files.write_bytes(report, files.to_json({"word_error_rate": rates, "texts": texts, "heard": heard}))
    say(f"word error rate: {rates['model']:.1%} for the model, {rates['recordings']:.1%} for the recordings")


def word_error_rate(texts: Sequence[str], transcripts: Sequence[str]) -> float:
    counts = [count_errors(text, heard, "en") for text, heard in zip(texts, transcripts, strict=True)]
    return error_rates([errors for errors in counts if errors])["wer"]


def digit_strings(seed: int, clips: int, unseen: int) -> tuple[list[str], list[str]]:
    """Return random strings of 2 to 5 digit words for training, and other strings of 3 to 5 for testing."""
    rng = random.Random(seed)

    def string(shortest: int) -> str:
        return " ".join(rng.choices(DIGITS, k=rng.randint(shortest, 5)))

    training = [string(2) for _ in range(clips)]
    seen = set(training)
    test: list[str] = []
    while len(test) < unseen:
        candidate = string(3)
        if candidate not in seen:
            seen.add(candidate)
            test.append(candidate)
    return training, test


def write_corpus(folder: Path, texts: Sequence[str], espeak: Espeak, spliced: bool = False) -> None:
    """Write a dataset in the LJSpeech layout, with the texts spoken by two espeak-ng voices in turn.

    With `spliced`, each word always has the same audio, and starts on a frame boundary of the Mimi codec. Otherwise the
    word would have different audio tokens in every clip, and a codec language model would need hours of data.
    """
    rate = MIMI_RATE if spliced else SAMPLE_RATE

    def sound(text: str, speaker: str) -> torch.Tensor:
        return resample(torch.from_numpy(espeak.say(text, VOICES[speaker])), espeak.sample_rate, rate)

    @cache
    def word(text: str, speaker: str) -> torch.Tensor:
        audio = sound(text, speaker)
        return F.pad(audio, (0, -len(audio) % MIMI_FRAME))

    speakers = list(VOICES)
    rows = [(f"wavs/{n + 1:04}.wav", text, speakers[n % len(speakers)]) for n, text in enumerate(texts)]
    with files.drafting(folder) as draft:
        (draft / "wavs").mkdir(parents=True)
        for name, text, speaker in sorted(rows, key=lambda row: row[2]):  # Changing the voice is slow.
            if spliced:
                pieces = [torch.zeros(MIMI_FRAME), *(word(each, speaker) for each in text.split())]
            else:
                pieces = [LEAD_IN, sound(text, speaker)]
            soundfile.write(draft / name, torch.cat(pieces).clamp(-1, 1).numpy(), rate)
        lines = ["audio_file|text|speaker_name", *("|".join(row) for row in rows)]
        (draft / LIST_NAME).write_text("\n".join(lines) + "\n")

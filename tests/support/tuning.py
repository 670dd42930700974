"""Provide synthetic recordings and fake models for the tests of `dstts tune`.

Utterance N is low-pitched noise from the seed N, plus a whistle whose pitch identifies N.
"""

import csv
import io
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import torch

from dstts import files
from dstts.console import Console
from dstts.data.listing import read_dataset
from dstts.nn.whisper import SAMPLE_RATE, Transcript
from dstts.tools import tune
from dstts.tools.screening.profile import Profile, Profiler
from dstts.tools.segment.cuts import FRAME_SECONDS, Activity
from dstts.tools.tune import clips
from dstts.tools.tune.dataset import Options

RATE = 8000
SECONDS = 2  # of an utterance
SLOT = 4  # the seconds from one utterance of a talk to the next
GUESTS = range(80, 90)  # the utterances of a second person
CHIMES = range(90, 92)
OVER_MUSIC = range(92, 95)
NOISY = range(95, 100)
# Hz
_LOWEST = 1500
_APART = 20


@cache
def utterance(number):
    spectrum = np.fft.rfft(np.random.default_rng(number).normal(0, 0.2, SECONDS * RATE))
    spectrum[800 * SECONDS :] = 0
    whistle = 0.1 * np.sin(2 * np.pi * (_LOWEST + _APART * number) * np.arange(SECONDS * RATE) / RATE)
    return np.fft.irfft(spectrum) + whistle


def number_of(samples, rate):
    frequency = np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)
    return round((frequency - _LOWEST) / _APART)


def number_in(path):
    return number_of(*soundfile.read(path))


def record(path, numbers, gain=1.0, delay=0.0):
    """Write a recording of one utterance, or of several, of which the first starts after 0.5 s plus the delay."""
    samples = utterance(numbers[0])
    if len(numbers) > 1:
        slots = [np.pad(utterance(number), (0, (SLOT - SECONDS) * RATE)) for number in numbers]
        samples = np.roll(np.concatenate(slots), round((0.5 + delay) * RATE))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, gain * samples, RATE)


def retag(path, title):
    samples, rate = soundfile.read(path, dtype="int16")
    with soundfile.SoundFile(path, "w", rate, 1) as file:
        file.title = title
        file.write(samples)


def write_subtitles(path, cues):
    """Write (start, end, text) triples as an SRT subtitle file."""

    def clock(seconds):
        return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}".replace(".", ",")

    blocks = [f"{n}\n{clock(start)} --> {clock(end)}\n{text}\n" for n, (start, end, text) in enumerate(cues, start=1)]
    Path(path).write_text("\n".join(blocks))


def heard(number, whisper="small"):
    return f"Heard {whisper} number {number} here."


class Ear:
    """Stand in for Whisper, by identifying each synthetic utterance from the pitch of its whistle."""

    def __init__(self, name, *arguments, **options):
        self.name = name

    def require(self, language):
        pass

    def detect_language(self, sounds):
        return "en"

    def transcribe(self, sounds, language):
        return (Transcript(heard(number_of(sound.numpy(), SAMPLE_RATE), self.name), True) for sound in sounds)


def detect(recording, advance):
    frame = round(FRAME_SECONDS * recording.rate)
    samples = recording.piece(0, recording.seconds) / 32768
    power = np.square(np.pad(samples, (0, -len(samples) % frame))).reshape(-1, frame).mean(axis=1)
    return Activity((power > 1e-5).astype(np.float32), power.astype(np.float32), recording.seconds)


def profile(self, samples, rate):
    number = number_of(samples, rate)
    seconds = len(samples) / rate
    if number in CHIMES:
        return Profile(seconds, snr=60, reverb=None, tonal=1, music=1)
    voice = np.repeat([number in GUESTS, number not in GUESTS], 128) / np.sqrt(128)
    snr = 12 if number in NOISY else 60
    plain = Profile(seconds, snr=snr, reverb=None, tonal=0, music=float(number in OVER_MUSIC), speech=1)
    return plain.with_voice(np.tile(voice, (3, 1)), np.zeros((1, len(voice))))


def use_stand_ins(monkeypatch):
    monkeypatch.setattr(clips, "Whisper", Ear)
    monkeypatch.setattr(clips, "Detector", lambda: detect)
    monkeypatch.setattr(clips, "choose_device", lambda name: torch.device("cpu"))
    monkeypatch.setattr(Profiler, "profile_samples", profile)
    monkeypatch.setattr(files, "sync", lambda path: None)
    monkeypatch.setattr("dstts.files.atomic.sync", lambda path: None)


def prepare(*paths, out="voice", console=None, **options):
    options = Options(**{"whisper": "small"} | options)
    return tune.prepare(list(map(Path, paths)), Path(out).absolute(), options, console or Console(True))


def listed(out="voice"):
    """Return (utterance, text, speaker) for each row of a list, using the same reader as training."""
    listing = read_dataset(Path(out, "dataset/metadata.csv").absolute(), "en")
    assert not listing.rejected
    return [(number_in(clip.audio.path), clip.text, clip.speaker) for clip in listing.clips]


class Table:
    """Open, edit and save a list of clips as a spreadsheet program would."""

    def __init__(self, path):
        self.path = Path(path)
        text = self.path.read_text("utf-8-sig") if self.path.exists() else "audio_file,text,speaker_name,language"
        self.separator = text[len("audio_file")]
        self.header, *self.rows = csv.reader(io.StringIO(text), delimiter=self.separator)

    def numbers(self):
        return [number_in(self.path.parent / row[0]) for row in self.rows]

    def row(self, number):
        return self.rows[self.numbers().index(number)]

    def save(self, encoding="utf-8"):
        with self.path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=self.separator).writerows([self.header, *self.rows])

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.save()

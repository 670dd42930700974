"""Provide a speaker whose words are beeps, so that a test can find each word and pause in the audio."""

import numpy as np
import torch

from dstts import Synthesizer
from dstts.api import Utterance
from dstts.text import spoken

RATE = 16000
LETTER = 0.05  # seconds, also of a space
# seconds of silence, as Kokoro has them
LEAD = 0.4
TAIL = 0.6


class Beeper:
    """Beep once for each word, and report each letter of the normalised text as a phoneme."""

    sample_rate = RATE
    languages = ("en", "de")
    voices = {"ann": 0.1, "bo": 0.2}
    longest_sentence = 250
    imitates = runs_away = False

    def __init__(self):
        self.said = []

    def knows(self, language):
        return language in self.languages

    def phonemize(self, text, language):
        return " ".join("".join(filter(str.isalpha, word)) for word in spoken(text, language).split()).strip()

    reading = phonemize

    def clone(self, recordings):
        raise NotImplementedError

    def say(self, sentence, language, voice, temperature, generator, most_seconds=None):
        self.said.append(sentence)
        letters = self.phonemize(sentence, language)
        if not letters:
            return Utterance(torch.zeros(0), True)
        step = round(LETTER * RATE)
        gate = torch.tensor([each != " " for each in letters]).repeat_interleave(step)
        audio = voice * gate * (torch.arange(len(gate)) * 2 * torch.pi * 500 / RATE).cos()
        lead = round(LEAD * RATE)
        starts = [(letter, lead + index * step) for index, letter in enumerate(letters + " ")]
        return Utterance(torch.nn.functional.pad(audio, (lead, round(TAIL * RATE))), True, starts)


def beeper():
    return Synthesizer(Beeper())


def beeps(audio, shortest_gap=0.03):
    """Return the start and end of each stretch of sound, in seconds."""
    loud = np.flatnonzero(np.abs(audio) > 0.01)
    parts = np.split(loud, np.flatnonzero(np.diff(loud) > shortest_gap * RATE) + 1)
    return np.array([(part[0], part[-1] + 1) for part in parts]) / RATE


def gaps(audio):
    """Return the pauses that are longer than a space, to the nearest 10 ms."""
    spans = beeps(audio, 0.12)
    return (spans[1:, 0] - spans[:-1, 1]).round(2).tolist()

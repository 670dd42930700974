"""Having a model, or the real speaker, say the lines of a script."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from dstts.api.family import Speaker
from dstts.api.spec import derive_seed
from dstts.audio.files import window
from dstts.audio.pacing import join_sentences, most_seconds
from dstts.errors import UserError
from dstts.evaluation.script import Line
from dstts.text.sentences import split_sentences

SHORTEST = 0.5  # seconds. Less is padded, since the judges' windows would not fit.


class Performance(NamedTuple):
    line: Line
    audio: Tensor
    rate: int
    runaway: bool = False
    recorded: bool = False


def perform(speaker: Speaker, lines: Sequence[Line], seed: int, stored_voices: bool = False) -> Iterator[Performance]:
    """Lines in a language that the model lacks are left out. A take does not depend on the other lines."""
    clone = cache(speaker.clone)
    for line in lines:
        prompt = line.prompt
        if not speaker.knows(prompt.language):
            continue
        stored = stored_voices and prompt.trained if speaker.imitates else prompt.speaker in speaker.voices
        voice = speaker.voices[prompt.speaker] if stored else clone(line.references)
        generator = torch.Generator().manual_seed(derive_seed(seed, "evaluation", prompt.key))
        # The long one is there to be said in one breath.
        sentences = (
            [prompt.text]
            if prompt.kind == "long"
            else split_sentences(prompt.text, speaker.longest_sentence, prompt.language)
        )
        said = [
            speaker.say(each, prompt.language, voice, None, generator, most_seconds(each, prompt.language, line.pace))
            for each in sentences
        ]
        audio = join_sentences([each.audio for each in said], speaker.sample_rate)
        if not audio.isfinite().all():
            raise UserError(f"the audio for {prompt.text!r} is not finite.")
        runaway = not all(each.finished for each in said)
        yield Performance(line, _long_enough(audio, speaker.sample_rate), speaker.sample_rate, runaway)


def play_back(lines: Sequence[Line]) -> Iterator[Performance]:
    for line in lines:
        if recording := line.recording:
            audio = _long_enough(recording.read(recording.rate), recording.rate)
            yield Performance(line, audio, recording.rate, recorded=True)


def _long_enough(audio: Tensor, rate: int) -> Tensor:
    return window(audio, 0, max(len(audio), round(SHORTEST * rate)))

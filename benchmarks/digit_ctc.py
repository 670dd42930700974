"""A second judge for spoken digits: wav2vec2, whose CTC output is decoded over a loop of the ten words."""

import numpy as np
import torch
from torch import Tensor
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

from dstts.speech.words import DIGITS

NAME = "facebook/wav2vec2-base-960h"


class DigitCtc:
    def __init__(self) -> None:
        self._processor, self._model = Wav2Vec2Processor.from_pretrained(NAME), Wav2Vec2ForCTC.from_pretrained(NAME)
        tokenizer = self._processor.tokenizer
        ids, blank = tokenizer.get_vocab(), tokenizer.pad_token_id
        # State 0 is the silence before the first word. Each word has a state for each letter and for a blank after it.
        self._labels, self._starts, self._ends = [blank], {}, [0]
        moves = [(0, 0)]
        for word in DIGITS:
            self._starts[len(self._labels)] = word
            for place, letter in enumerate(word.upper() + tokenizer.word_delimiter_token):
                state = len(self._labels)
                self._labels += [ids[letter], blank]
                moves += [(state, state), (state, state + 1), (state + 1, state + 1)]
                if place:
                    moves += [(state - 1, state)] + [(state - 2, state)] * (ids[letter] != self._labels[state - 2])
            self._ends += [state - 2, state - 1, state, state + 1]  # The delimiter may be missing.
        moves += [(end, start) for end in self._ends for start in self._starts]
        self._allowed = np.full((len(self._labels),) * 2, -np.inf)
        self._allowed[tuple(zip(*moves, strict=True))] = 0

    @torch.no_grad()
    def transcribe(self, audio: Tensor) -> str:
        inputs = self._processor(audio.numpy(), sampling_rate=16_000, return_tensors="pt").input_values
        frames = self._model(inputs).logits[0].log_softmax(-1).numpy()[:, self._labels]
        best, origins = np.where(np.arange(len(self._labels)) == 0, 0.0, -np.inf), []
        for frame in frames:
            arriving = best[:, None] + self._allowed
            origins.append(arriving.argmax(0))
            best = arriving.max(0) + frame
        state, words = max(self._ends, key=best.__getitem__), []
        for origin in reversed(origins):
            if state in self._starts and origin[state] != state:
                words.append(self._starts[state])
            state = origin[state]
        return " ".join(reversed(words))

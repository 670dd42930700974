"""From a text, a speaker and codes to the tokens of a row. Training and synthesis both go through here."""

import re

import torch
from tokenizers import Tokenizer
from torch import Tensor

from dstts import api
from dstts.api.text import punctuated_ipa, spoken
from dstts.families.llm.config import Layout
from dstts.families.llm.vocabulary import Facts, id_of


class RowMaker:
    def __init__(self, layout: Layout, facts: Facts, tokenizer: bytes) -> None:
        self.layout, self.geometry, self._tokenizer = layout, facts.geometry, Tokenizer.from_buffer(tokenizer)
        self._prompt, ending = facts.row.split("{speech}")
        self.ending = self._encode(ending)
        self.first_code = id_of(self._tokenizer, layout.code_token(0))
        self._offsets = self.first_code + self.geometry.codes * torch.arange(self.geometry.slots)

        added, rows = self._tokenizer.get_added_tokens_decoder(), facts.vocab_size
        self._reserved = {index for index, token in added.items() if token.special or index >= rows}
        self._reserved.update(id_of(self._tokenizer, marker) for marker in layout.markers)
        self._reserved.update(range(self.first_code, self.first_code + self.geometry.slots * self.geometry.codes))

    @property
    def stop(self) -> int:
        return self.ending[0]

    def reading(self, text: str, language: str) -> str:
        """Empty if it holds nothing to pronounce."""
        if self.layout.text == "spoken":
            text = spoken(text, language)
        elif self.layout.text == "phonemes":
            text = punctuated_ipa(text, language)
            text = text.replace("-", "") if language.startswith("fr") else text  # as NeuTTS has learnt it
        return text if any(map(str.isalnum, text)) else ""

    def prompt(self, reading: str, speaker: str) -> list[int]:
        """Up to the token that starts the speech."""
        values = {"{text}": reading, "{speaker}": speaker if "{speaker}" in self._prompt else ""}
        for value in values.values():
            reserved = [self._tokenizer.id_to_token(each) for each in self._encode(value) if each in self._reserved]
            if reserved:
                raise api.UserError(f"the model would read {value!r:.80} as its own token {reserved[0]}.")
        return self._encode(re.sub(r"\{text}|\{speaker}", lambda found: values[found[0]], self._prompt))

    def kept(self, codes: Tensor) -> Tensor:
        """The frames that go into a row."""
        if not self.layout.drops_repeats:
            return codes
        return codes[codes[:, 0].diff(prepend=codes.new_full((1,), -1)) != 0]

    def speech(self, codes: Tensor) -> Tensor:
        """(frames, slots) -> (tokens,)"""
        return (codes + self._offsets).flatten()

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

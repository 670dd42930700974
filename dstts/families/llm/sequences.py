"""From a text, a speaker and codes to the tokens of a row. Training and synthesis both go through here."""

import re
import unicodedata

import torch
from tokenizers import Tokenizer
from torch import Tensor

from dstts import api
from dstts.api.text import punctuated_ipa, spoken
from dstts.families.llm.config import SequenceLayout
from dstts.families.llm.vocabulary import ModelMetadata, id_of

_TAG = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


class SequenceBuilder:
    def __init__(self, layout: SequenceLayout, facts: ModelMetadata, tokenizer: bytes) -> None:
        self.layout = layout
        self.geometry = facts.geometry
        self._tokenizer = Tokenizer.from_buffer(tokenizer)
        self._prompt, ending = facts.row.split("{speech}")
        self.ending = self._encode(ending)
        self.first_code = id_of(self._tokenizer, layout.code_token(0))
        self._offsets = self.first_code + self.geometry.codebook_size * torch.arange(self.geometry.codebooks)

        # A text must not hold a control token. Any other added token, special or not, may be a tag such as <laugh>.
        added = self._tokenizer.get_added_tokens_decoder()
        controls = facts.control_ids | {*self._encode(self._prompt), *self.ending}
        self._vocab_size = facts.vocab_size
        self._reserved = {
            index
            for index, token in added.items()
            if index >= self._vocab_size
            or (token.special and (index in controls or token.content in facts.control_tokens))
        }
        self._reserved.update(id_of(self._tokenizer, marker) for marker in layout.markers)
        self._reserved.update(
            range(self.first_code, self.first_code + self.geometry.codebooks * self.geometry.codebook_size)
        )
        self._tags = {token.content for index, token in added.items() if index not in self._reserved}

    @property
    def stop_token(self) -> int:
        return self.ending[0]

    def reading(self, text: str, language: str) -> str:
        """Return the text as the model reads it, or "" if it holds nothing to pronounce. Tags stay as they are."""
        if self.layout.text == "normalised":
            text = unicodedata.normalize("NFKC", text.translate(_STRAIGHT_QUOTES))
        elif self.layout.text != "written":
            text = self._around_tags(text, language)
        return text if any(map(str.isalnum, text)) else ""

    def _around_tags(self, text: str, language: str) -> str:
        """Spell out or phonemize the text between the model's tags."""
        tags = [tag for tag in _TAG.finditer(text) if tag[0] in self._tags]
        starts = [tag.start() for tag in tags] + [len(text)]
        reading = self._pronounced(text[: starts[0]], language)
        for tag, end in zip(tags, starts[1:], strict=True):
            after = text[tag.end() : end]
            space = " " if after[:1].isspace() else ""
            reading = f"{reading} {tag[0]}{space}{self._pronounced(after, language)}".strip()
        return reading

    def _pronounced(self, text: str, language: str) -> str:
        if self.layout.text == "spoken":
            return spoken(text, language)
        phonemes = punctuated_ipa(text, language)
        return phonemes.replace("-", "") if language.startswith("fr") else phonemes  # as NeuTTS has learnt it

    def prompt(self, reading: str, speaker: str) -> list[int]:
        """Up to the token that starts the speech."""
        values = {"{text}": reading, "{speaker}": speaker if "{speaker}" in self._prompt else ""}
        for value in values.values():
            for index in filter(self._reserved.__contains__, self._encode(value)):
                token = self._tokenizer.id_to_token(index)
                if index >= self._vocab_size:
                    raise api.UserError(f"the model has no embedding for a token of {value!r:.80}, namely {token}.")
                raise api.UserError(f"the model would read {value!r:.80} as its own token {token}.")
        return self._encode(re.sub(r"\{text}|\{speaker}", lambda found: values[found[0]], self._prompt))

    def drop_repeats(self, codes: Tensor) -> Tensor:
        """The frames that go into a row."""
        if not self.layout.drops_repeats:
            return codes
        return codes[codes[:, 0].diff(prepend=codes.new_full((1,), -1)) != 0]

    def speech_tokens(self, codes: Tensor) -> Tensor:
        """(frames, slots) -> (tokens,)"""
        return (codes + self._offsets).flatten()

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

"""Turn a text, a speaker and audio codes into a token sequence, in the same way for training and for generation."""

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
    """Tokenize the prompt and the audio codes of a sequence, following a model's sequence layout."""

    def __init__(self, layout: SequenceLayout, metadata: ModelMetadata, tokenizer: bytes) -> None:
        self.layout = layout
        self.geometry = metadata.geometry
        self._tokenizer = Tokenizer.from_buffer(tokenizer)
        self._prompt, ending = metadata.row.split("{speech}")
        self.ending = self._encode(ending)
        self.first_code = id_of(self._tokenizer, layout.code_token(0))
        self._offsets = self.first_code + self.geometry.codebook_size * torch.arange(self.geometry.codebooks)

        # A text must not hold a control token. Any other added token, special or not, may be a tag such as <laugh>.
        added = self._tokenizer.get_added_tokens_decoder()
        controls = metadata.control_ids | {*self._encode(self._prompt), *self.ending}
        self._vocab_size = metadata.vocab_size
        self._reserved = {
            index
            for index, token in added.items()
            if index >= self._vocab_size
            or (token.special and (index in controls or token.content in metadata.control_tokens))
        }
        self._reserved.update(id_of(self._tokenizer, marker) for marker in layout.markers)
        self._reserved.update(
            range(self.first_code, self.first_code + self.geometry.codebooks * self.geometry.codebook_size)
        )
        self._tags = {token.content for index, token in added.items() if index not in self._reserved}

    @property
    def stop_token(self) -> int:
        """Return the id of the token that ends the speech."""
        return self.ending[0]

    def reading(self, text: str, language: str) -> str:
        """Normalise or phonemize a text for the model, keeping tags such as <laugh>.

        The result is empty if the text holds nothing to pronounce.
        """
        if self.layout.text == "normalised":
            text = unicodedata.normalize("NFKC", text.translate(_STRAIGHT_QUOTES))
        elif self.layout.text != "written":
            text = self._around_tags(text, language)
        return text if any(map(str.isalnum, text)) else ""

    def _around_tags(self, text: str, language: str) -> str:
        """Spell out or phonemize a text, but leave the tags that the model knows, such as <laugh>, unchanged."""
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
        return phonemes.replace("-", "") if language.startswith("fr") else phonemes  # NeuTTS was trained that way.

    def prompt(self, reading: str, speaker: str) -> list[int]:
        """Tokenize the prompt, up to the token that starts the speech. Refuse a text that contains a control token."""
        values = {"{text}": reading, "{speaker}": speaker if "{speaker}" in self._prompt else ""}
        for value in values.values():
            for index in filter(self._reserved.__contains__, self._encode(value)):
                token = self._tokenizer.id_to_token(index)
                if index >= self._vocab_size:
                    raise api.UserError(f"the model has no embedding for a token of {value!r:.80}, namely {token}.")
                raise api.UserError(f"the model would read {value!r:.80} as its own token {token}.")
        return self._encode(re.sub(r"\{text}|\{speaker}", lambda found: values[found[0]], self._prompt))

    def drop_repeats(self, codes: Tensor) -> Tensor:
        """Drop each frame that repeats the previous frame's first code, if the sequence layout asks for that."""
        is_new = codes[:, 0].diff(prepend=codes.new_full((1,), -1)) != 0
        return codes[is_new] if self.layout.drops_repeats else codes

    def speech_tokens(self, codes: Tensor) -> Tensor:
        """Convert (frames, codebooks) audio codes to a flat tensor of token ids, frame by frame."""
        return (codes + self._offsets).flatten()

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

"""Whether the model can read a text. Normalising a million takes minutes, so the verdicts are cached."""

import warnings

import numpy as np

from dstts.config.schema import Config
from dstts.data.cache import ABSENT, FeatureCache, as_keys
from dstts.errors import UserError, some
from dstts.families.xtts.normalisation import language_tag, normalise
from dstts.families.xtts.text import TextTokenizer, text_key

# Nothing says when the last text has been checked. Fewer than these are left over, and checked again at each start.
TEXTS_PER_FILE = 2048


class TextCheck:
    def __init__(self, config: Config, tokenizer: TextTokenizer, most_tokens: int) -> None:
        self._tokenizer, self._most_tokens = tokenizer, most_tokens
        self._cache = FeatureCache.of(config, "verdicts", f"{tokenizer.version} {most_tokens}")
        for warning in self._cache.repair():
            warnings.warn(warning, stacklevel=1)
        self._stored = self._cache.open()
        self._index = self._stored.index()
        self._new: dict[bytes, str] = {}
        self._writable = True

    def __call__(self, text: str, language: str) -> str | None:
        """Why the model cannot use the text."""
        key = text_key(text, language)
        if (row := self._index.row(key)) != ABSENT:
            return self._stored[row].tobytes().decode() or None
        verdict = self._new[key] = self._verdict(text, language)
        if len(self._new) == TEXTS_PER_FILE:
            self._store()
        return verdict or None

    def _verdict(self, text: str, language: str) -> str:
        tokenizer, most = self._tokenizer, self._most_tokens
        if language_tag(language) not in tokenizer.languages:
            return f"the model has no tag for its language, {language}."
        normalised = normalise(text, language)
        if unknown := tokenizer.lacks(normalised):
            return f"the model has no token for {some([repr(character) for character in unknown])}."
        # A character is at most one token, so most texts need not be encoded here, on one rank.
        if 0 < len(normalised) < most or 1 < (tokens := len(tokenizer.encode(text, language))) <= most:
            return ""
        return f"its text has {tokens - 1} tokens, and the model takes 1 to {most - 1}."

    def _store(self) -> None:
        new, self._new = self._new, {}
        if not self._writable:
            return
        try:
            self._cache.add(as_keys(new), [np.frombuffer(verdict.encode(), np.uint8) for verdict in new.values()])
        except UserError as error:  # A config may be checked on another machine than the one that it is for.
            self._writable = False
            warnings.warn(f"the texts will have to be checked again next time: {error}", stacklevel=1)

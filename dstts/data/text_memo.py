"""What a slow function makes of each text, cached, since a million texts take minutes."""

import warnings
from collections.abc import Callable

import numpy as np

from dstts.config.schema import Config
from dstts.data.cache import ABSENT, FeatureCache, as_keys
from dstts.data.clip_index import text_key
from dstts.errors import UserError

# Nothing says when the last text has been checked. Fewer than these are left over, and checked again at each start.
TEXTS_PER_FILE = 2048


class TextMemo:
    def __init__(self, config: Config, name: str, version: str, work: Callable[[str, str], str]) -> None:
        """`work` takes a text and its language. `version` is all else that its result depends on."""
        self._work = work
        self._cache = FeatureCache.of(config, name, version)
        self._cache.repair_and_warn()
        self._stored = self._cache.open()
        self._index = self._stored.index()
        self._new: dict[bytes, str] = {}
        self._writable = True

    def __call__(self, text: str, language: str) -> str:
        key = text_key(text, language)
        row = self._index.row(key)
        if row != ABSENT:
            return self._stored[row].tobytes().decode()
        result = self._new[key] = self._work(text, language)
        if len(self._new) == TEXTS_PER_FILE:
            self._store()
        return result

    def _store(self) -> None:
        new, self._new = self._new, {}
        if not self._writable:
            return
        try:
            self._cache.add(as_keys(new), [np.frombuffer(result.encode(), np.uint8) for result in new.values()])
        except UserError as error:  # A config may be checked on another machine than the one that it is for.
            self._writable = False
            warnings.warn(f"the texts will have to be checked again next time: {error}", stacklevel=1)

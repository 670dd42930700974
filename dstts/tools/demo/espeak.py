"""Speech from the espeak-ng library."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dstts.text.espeak import UTF8, Library, require

_RATE, _WORD_GAP, _BY_CHARACTER = 1, 7, 1
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)


class Espeak:
    def __init__(self, words_per_minute: int, word_gap: int) -> None:
        self._library = Library("the demo makes its corpus", "demo")
        self.sample_rate = self._library.sample_rate
        self._settings = {_RATE: words_per_minute, _WORD_GAP: word_gap}
        self._chunks: list[bytes] = []
        self._callback = _Callback(self._collect)  # The library holds no reference to it.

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

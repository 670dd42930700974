"""Speech from the espeak-ng library."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dstts.errors import UserError

_SYNCHRONOUS, _RATE, _WORD_GAP, _BY_CHARACTER, _UTF8 = 2, 1, 7, 1, 1
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)


class Espeak:
    def __init__(self, words_per_minute: int, word_gap: int) -> None:
        try:
            import espeakng_loader
        except ImportError as error:
            raise UserError(
                "the demo makes its corpus with espeak-ng, which is GPL and therefore not installed unasked. "
                "Run `pip install espeakng-loader`, or install dstts with its `demo` extra."
            ) from error
        self._library = ctypes.CDLL(espeakng_loader.get_library_path())
        self.sample_rate = self._library.espeak_Initialize(_SYNCHRONOUS, 0, espeakng_loader.get_data_path().encode(), 0)
        self._settings = {_RATE: words_per_minute, _WORD_GAP: word_gap}
        self._chunks: list[bytes] = []
        self._callback = _Callback(self._collect)  # The library holds no reference to it.
        self._library.espeak_SetSynthCallback(self._callback)
        self._voice = ""

    def say(self, text: str, voice: str) -> NDArray[np.float32]:
        if voice != self._voice:
            self._require(self._library.espeak_SetVoiceByName(voice.encode()), f"select the voice {voice}")
            self._voice = voice
            for parameter, value in self._settings.items():
                self._require(self._library.espeak_SetParameter(parameter, value, 0), "set its pace")
        self._chunks.clear()
        encoded = text.encode()
        size = ctypes.c_size_t(len(encoded) + 1)
        self._require(self._library.espeak_Synth(encoded, size, 0, _BY_CHARACTER, 0, _UTF8, None, None), "speak")
        return np.frombuffer(b"".join(self._chunks), np.int16).astype(np.float32) / np.float32(32768)

    def _collect(self, samples: Any, count: int, events: Any) -> int:
        if count > 0:
            self._chunks.append(ctypes.string_at(samples, 2 * count))
        return 0

    @staticmethod
    def _require(status: int, action: str) -> None:
        if status != 0:
            raise UserError(f"espeak-ng could not {action} (status {status}). Reinstall espeakng-loader.")

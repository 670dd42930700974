"""The espeak-ng library, which is GPL and therefore an extra."""

import ctypes
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar

from dstts.errors import UserError

UTF8 = 1
_SYNCHRONOUS, _IPA, _TIED = 2, 2, 0x80


class _Voice(ctypes.Structure):
    """espeak_VOICE, of which only the languages are set."""

    _fields_ = [("name", ctypes.c_char_p), ("languages", ctypes.c_char_p), ("others", ctypes.c_byte * 32)]


class Library:
    # The library has one voice for the whole process.
    _lock: ClassVar[threading.Lock] = threading.Lock()
    _selected: ClassVar[object] = None

    def __init__(self, purpose: str, extra: str) -> None:
        """The arguments tell a user who lacks the library why it is needed, and where to get it."""
        try:
            import espeakng_loader
        except ImportError as error:
            raise UserError(
                f"{purpose} with espeak-ng, which is GPL and therefore not installed unasked. "
                f"Run `pip install espeakng-loader`, or install dstts with its `{extra}` extra."
            ) from error
        self._calls = ctypes.CDLL(espeakng_loader.get_library_path())
        self._calls.espeak_TextToPhonemes.restype = ctypes.c_char_p
        with Library._lock:
            data = espeakng_loader.get_data_path().encode()
            self.sample_rate, Library._selected = self._calls.espeak_Initialize(_SYNCHRONOUS, 0, data, 0), None

    @contextmanager
    def voiced(self, voice: str, parameters: Mapping[int, int]) -> Iterator[ctypes.CDLL]:
        """The library's functions, with this voice."""
        with Library._lock:
            if Library._selected != (voice, parameters):
                Library._selected = None
                require(self._calls.espeak_SetVoiceByName(voice.encode()), f"select the voice {voice}")
                for parameter, value in parameters.items():
                    require(self._calls.espeak_SetParameter(parameter, value, 0), "set its pace")
                Library._selected = voice, parameters
            yield self._calls

    def speaks(self, language: str) -> bool:
        with Library._lock:
            return self._select(language)

    def ipa(self, text: str, language: str, tie: str = "") -> str:
        """With stress marks, and without punctuation. `tie` joins the letters of one phoneme."""
        mode = _IPA | (_TIED | ord(tie) << 8 if tie else 0)
        encoded, clauses = text.replace("\0", " ").encode(errors="replace"), []
        rest = ctypes.c_char_p(encoded)
        with Library._lock:
            if not self._select(language):
                raise UserError(f"espeak-ng has no voice for the language '{language}'. Give phonemes, not plain text.")
            while rest.value is not None:
                clauses.append(self._calls.espeak_TextToPhonemes(ctypes.byref(rest), UTF8, mode) or b"")
        return b" ".join(clauses).decode(errors="replace")

    def _select(self, language: str) -> bool:
        if language != Library._selected:
            failed = self._calls.espeak_SetVoiceByProperties(ctypes.byref(_Voice(languages=language.encode())))
            Library._selected = None if failed else language
        return language == Library._selected


def require(status: int, action: str) -> None:
    if status != 0:
        raise UserError(f"espeak-ng could not {action} (status {status}). Reinstall espeakng-loader.")

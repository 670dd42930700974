"""Call the espeak-ng library through ctypes. It has a GPL licence, so it is an optional dependency."""

import ctypes
import re
import threading
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar

import regex
from anyascii import anyascii

from dstts.errors import UserError
from dstts.text.markup import normalise_unicode

VERSION = 1  # Raise this when `Library.ipa` changes the phonemes of any text, so that caches are rebuilt.
UTF8 = 1
_SYNCHRONOUS = 2
_IPA = 2
_TIED = 0x80
# espeak-ng silently drops what overflows its fixed buffers: 160 bytes or 200 phonemes of a word, and about 700 bytes,
# 300 words or 1,000 phonemes of a clause. These limits keep well below those, and above any ordinary word or clause.
# A long chain of 's even aborts the process, so apostrophes count as letters.
_LONG_WORD = regex.compile(
    r"(?:\p{N}{24}|[\p{Latin}\p{M}'\u2019]{64}|[[\p{L}\p{M}]--\p{Latin}]{36}\p{M}{0,4}+)(?=\w)", regex.V1
)
_MAX_BYTES = 600
_MAX_PHONEMES = 560  # This counts IPA characters.
_MAX_LETTER_NAME_LENGTH = 10
# A voice may read these letters by their code point: rare accented Latin ones, and styled ones such as bold.
_RARE_LETTER = regex.compile(r"[[\p{Latin}\p{Common}]&&[\p{Lu}\p{Ll}]&&[^\x00-\u017f]]", regex.V1)


class _Voice(ctypes.Structure):
    """Mirror the C struct espeak_VOICE. Only its `languages` field is used."""

    _fields_ = [("name", ctypes.c_char_p), ("languages", ctypes.c_char_p), ("others", ctypes.c_byte * 32)]


class Library:
    """Load espeak-ng, and serialise the calls to it, since it has one current voice for the whole process."""

    _lock: ClassVar[threading.Lock] = threading.Lock()
    _selected: ClassVar[object] = None

    def __init__(self, purpose: str, extra: str) -> None:
        """Load the library. If it is not installed, the error names its `purpose` and the `extra` that provides it."""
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
            self.sample_rate = self._calls.espeak_Initialize(_SYNCHRONOUS, 0, data, 0)
            Library._selected = None

    @contextmanager
    def voiced(self, voice: str, parameters: Mapping[int, int]) -> Iterator[ctypes.CDLL]:
        """Lock espeak-ng, select a voice and its speech parameters, and yield the library's C functions."""
        with Library._lock:
            if Library._selected != (voice, parameters):
                Library._selected = None
                require(self._calls.espeak_SetVoiceByName(voice.encode()), f"select the voice {voice}")
                for parameter, value in parameters.items():
                    require(self._calls.espeak_SetParameter(parameter, value, 0), "set its pace")
                Library._selected = voice, parameters
            yield self._calls

    def speaks(self, language: str) -> bool:
        """Tell whether espeak-ng has a voice for a language."""
        with Library._lock:
            return self._select(language)

    def ipa(self, text: str, language: str, tie: str = "") -> str:
        """Return a text's phonemes in IPA, with stress marks and without punctuation.

        `tie` is put between the letters of a single phoneme, such as a diphthong.
        """
        mode = _IPA | (_TIED | ord(tie) << 8 if tie else 0)
        with Library._lock:
            if not self._select(language):
                raise UserError(f"espeak-ng has no voice for the language '{language}'. Give phonemes, not plain text.")
            text = _RARE_LETTER.sub(lambda letter: self._readable(letter[0]), text.replace("\0", " "))
            return self._whole_ipa(_LONG_WORD.sub(r"\g<0> ", text), mode)

    def _readable(self, letter: str) -> str:
        """Return a rare letter, or an ASCII stand-in if espeak-ng would read out its code point ("letter 1EC7")."""
        plain = normalise_unicode("NFKC", letter)
        is_spelt_out = " " in self._clauses(f"ta{plain.lower()}ta", _IPA)[0].strip()
        has_no_name = len(self._clauses(plain.lower(), _IPA)[0]) > _MAX_LETTER_NAME_LENGTH
        return anyascii(plain) if is_spelt_out and has_no_name and regex.match(r"\p{Latin}", plain) else plain

    def _whole_ipa(self, text: str, mode: int) -> str:
        """Phonemize a text, and split it in halves recursively if it might overflow espeak-ng's fixed buffers."""
        decomposed = unicodedata.normalize("NFD", text[: _MAX_BYTES + 1])  # espeak-ng decomposes Hangul too.
        if len(decomposed.encode(errors="replace")) <= _MAX_BYTES:
            clauses = self._clauses(text, mode)
            if len(text) == 1 or max(map(len, clauses)) <= _MAX_PHONEMES:
                return " ".join(clauses)
        middle = len(text) // 2
        spaces = (space.end() for space in re.finditer(r"\s(?=.)", text))
        cut = min(spaces, key=lambda offset: abs(offset - middle), default=middle)
        return f"{self._whole_ipa(text[:cut], mode)} {self._whole_ipa(text[cut:], mode)}"

    def _clauses(self, text: str, mode: int) -> list[str]:
        encoded = text.encode(errors="replace")
        rest = ctypes.c_char_p(encoded)
        clauses = []
        while rest.value is not None:
            clause = self._calls.espeak_TextToPhonemes(ctypes.byref(rest), UTF8, mode) or b""
            clauses.append(clause.decode(errors="replace"))
        return clauses

    def _select(self, language: str) -> bool:
        if language != Library._selected:
            failed = self._calls.espeak_SetVoiceByProperties(ctypes.byref(_Voice(languages=language.encode())))
            Library._selected = None if failed else language
        return language == Library._selected


def require(status: int, action: str) -> None:
    """Raise a UserError if a call to espeak-ng returned an error status."""
    if status != 0:
        raise UserError(f"espeak-ng could not {action} (status {status}). Reinstall espeakng-loader.")

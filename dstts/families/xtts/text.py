"""From text to tokens. Training and synthesis both go through here."""

import re
import unicodedata
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path

import xxhash
from tokenizers import Tokenizer

from dstts import text as front_end
from dstts.errors import UserError, first_line
from dstts.families.xtts.normalisation import language_tag, normalise

STOP, UNKNOWN, SPACE, START = SPECIAL = "[STOP]", "[UNK]", "[SPACE]", "[START]"
_PLAINER = {"\u2019": "'", "\u2018": "'", "\u2013": ",", "\u2014": ",", "\u2026": ".", ";": ",", ":": ",", "!": "."}
_LIBRARIES = ("tokenizers", "pypinyin", "cutlet", "fugashi", "unidic-lite", "ko-speech-tools")


class TextTokenizer:
    def __init__(self, serialised: str) -> None:
        self._serialised = serialised
        try:
            self._tokenizer = Tokenizer.from_str(serialised)
        except Exception as error:  # tokenizers raises nothing more specific
            raise UserError(f"the model's vocabulary is damaged: {first_line(error)}.") from error
        self.ids: dict[str, int] = self._tokenizer.get_vocab()
        if missing := [token for token in SPECIAL if token not in self.ids]:
            raise UserError(f"the model's vocabulary is not XTTS's: it lacks {missing[0]}.")
        self.start, self.stop, self.unknown_id = self.ids[START], self.ids[STOP], self.ids[UNKNOWN]
        self.size = max(self.ids.values()) + 1  # Some vocabularies skip ids.
        added = (token.content for token in self._tokenizer.get_added_tokens_decoder().values())
        self.languages = [tag[1:-1] for tag in added if tag not in SPECIAL and tag[0] + tag[-1] == "[]"]

    @cached_property
    def version(self) -> str:
        """Changes whenever the tokens of a text might."""
        return xxhash.xxh3_128_hexdigest(f"{self._serialised} {_normalisation_version()}".encode())

    def read(self, text: str, language: str) -> str:
        """Normalised. A mark without a token gives way to a plainer one, or is dropped."""

        def known(character: str) -> str:
            if character in self.ids or unicodedata.category(character)[0] in "LMN":
                return character
            plainer = _PLAINER.get(character, " ")
            return plainer if plainer in self.ids else "" if "'" in (character, plainer) else " "

        normalised = normalise(text, language)
        if set(normalised) - {" "} <= self.ids.keys():
            return normalised
        return re.sub(" (?=[.,;:!?])", "", " ".join("".join(map(known, normalised)).split()))

    def unknown(self, text: str, language: str) -> list[str]:
        """The letters and digits that have no token."""
        return self.lacks(self.read(text, language))

    def lacks(self, normalised: str) -> list[str]:
        return sorted(character for character in set(normalised) - {" "} if character not in self.ids)

    def encode(self, text: str, language: str) -> list[int]:
        """The language's tag, then the text. No start or stop token."""
        return self._tagged(self.read(text, language), language)

    def encode_known(self, text: str, language: str) -> list[int]:
        """The same without the unknown characters, which the model has never seen. Empty if no sound is left."""
        normalised = self.read(text, language)
        if not self.has_sound(normalised):
            return []
        return [token for token in self._tagged(normalised, language) if token != self.unknown_id]

    def has_sound(self, normalised: str) -> bool:
        return any(each.isalnum() and each in self.ids for each in normalised)

    def _tagged(self, normalised: str, language: str) -> list[int]:
        return self.pieces(f"[{language_tag(language)}]{normalised.replace(' ', SPACE)}")

    def pieces(self, text: str) -> list[int]:
        """The ids of text as it stands."""
        return list(self._tokenizer.encode(text).ids)


@cache
def _normalisation_version() -> str:
    """Taken from the code itself and from its libraries' versions, so that nobody can forget to raise it."""
    here = Path(__file__)
    code = b"".join(
        path.read_bytes() for path in map(here.with_name, ("text.py", "normalisation.py", "romanisation.py"))
    )
    libraries = [next((found.version for found in metadata.distributions(name=name)), None) for name in _LIBRARIES]
    return f"{xxhash.xxh3_128_hexdigest(code)} {libraries} {front_end.version()}"

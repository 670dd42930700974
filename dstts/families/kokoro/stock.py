"""The names of Kokoro's published voices, which begin with a letter for the language and one for the sex."""

import re

LANGUAGE_BY_LETTER = dict(zip("abefhijpz", ["en", "en-gb", "es", "fr", "hi", "it", "ja", "pt-br", "zh"], strict=True))
_NAME = re.compile("([a-z])[fm]_")


def stock_language(voice: str) -> str | None:
    """Return the language that a voice's name stands for, or None if it is not named like a published voice."""
    found = _NAME.match(voice)
    return LANGUAGE_BY_LETTER.get(found[1]) if found else None

"""Interpret the names of Kokoro's published voices, which begin with a letter for the language and one for the sex."""

import re
from collections.abc import Iterable

LANGUAGE_BY_LETTER = dict(zip("abefhijpz", ["en", "en-gb", "es", "fr", "hi", "it", "ja", "pt-br", "zh"], strict=True))
_NAME = re.compile(f"[{''.join(LANGUAGE_BY_LETTER)}][fm]_")


def stock_languages(voices: Iterable[str]) -> dict[str, str]:
    """Map each voice that is named like a published Kokoro voice, such as `af_heart`, to its language."""
    return {name: LANGUAGE_BY_LETTER[name[0]] for name in voices if _NAME.match(name)}

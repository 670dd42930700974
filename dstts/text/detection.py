"""Detect which language a set of texts is written in."""

from collections.abc import Sequence
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

_MAX_TEXTS = 200


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def rank_languages(texts: Sequence[str]) -> list[tuple[str, float]]:
    """Detect the language of some texts, and return each language code with its probability, the likeliest first."""
    sample = " ".join(text[:500] for text in texts[:: 1 + len(texts) // _MAX_TEXTS])
    return _identifier().rank(sample)

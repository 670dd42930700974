"""Detecting the language of texts."""

from collections.abc import Sequence
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

_SAMPLES = 200


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def rank_languages(texts: Sequence[str]) -> list[tuple[str, float]]:
    """Return the language codes with their probabilities for all the texts together, the likeliest first."""
    sample = " ".join(text[:500] for text in texts[:: 1 + len(texts) // _SAMPLES])
    return _identifier().rank(sample)

"""Detecting the language of the transcripts that came with the recordings."""

from collections.abc import Sequence

from dstts.errors import UserError
from dstts.text.detection import rank_languages

_SURE = 0.7  # a probability
_ODDS_AGAINST_ENGLISH = 100  # A few names or numbers fit any language a little, and stay English.


def language_of_texts(texts: Sequence[str]) -> str:
    """Return the texts' language code, or ask for --language if they are not English and it is unclear."""
    ranking = rank_languages(texts)
    likeliest, probability = ranking[0]
    if probability < _ODDS_AGAINST_ENGLISH * dict(ranking)["en"]:
        return "en"
    if probability < _SURE or len(likeliest) > 2:  # Its three-letter codes are mostly dialects.
        raise UserError(f"the transcripts may be in '{likeliest}' or '{ranking[1][0]}'. Give --language.")
    return str(likeliest)

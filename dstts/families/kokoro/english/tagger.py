"""Tag English words with their Penn Treebank part of speech, using gruut's conditional random field (CRF)."""

import base64
import re
import string
import threading
from collections.abc import Sequence
from functools import cache, lru_cache

import pycrfsuite

from dstts.api.files import PackageRelease

GRUUT = PackageRelease(
    "gruut-lang-en",
    "2.0.1",
    "https://files.pythonhosted.org/packages/a4/e3/22748996c573c6a7d5326ef0292956afac089c73f14e3dfee0a94661e631/"
    "gruut_lang_en-2.0.1.tar.gz",
    "a3d748bca5b31bf89d26b00ba76809532187696ce3ddf76b35889fe25f94ea30",
)
_CLITIC = re.compile(r"(?<=\w)(?=(?:n't|'s|'d|'m|'ll|'re|'ve)$)", re.IGNORECASE)
_NEIGHBOURS = {-2: "-2:", -1: "-1:", 0: "", 1: "+1:", 2: "+2:"}  # Each neighbour's features get this prefix.
_lock = threading.Lock()  # The tagger keeps the current sentence as state, so it is not thread-safe.


def tag(words: Sequence[str]) -> list[str]:
    """Return a part-of-speech tag for each word or punctuation mark. A contraction gets the tag of its first part."""
    tokens: list[str] = []
    starts = []
    for word in words:
        starts.append(len(tokens))
        tokens += _CLITIC.split(word)
    features = [_features_at(tokens, index) for index in range(len(tokens))]
    with _lock:
        tags = _tagger().tag(features)
    return [tags[start] for start in starts]


@cache
def _tagger() -> pycrfsuite.Tagger:
    tagger = pycrfsuite.Tagger()
    tagger.open(str(GRUUT.file("gruut_lang_en/pos/model.crf", "the English part-of-speech tagger")))
    return tagger


def _features_at(tokens: Sequence[str], index: int) -> dict[str, str | float]:
    """Compute the CRF's input features for one token. Importing gruut for this would add many pinned dependencies."""
    features: dict[str, str | float] = {"BOS": index == 0, "EOS": index == len(tokens) - 1}
    for offset, prefix in _NEIGHBOURS.items():
        if 0 <= index + offset < len(tokens):
            features |= _features_of(tokens[index + offset], prefix)
    return features


@lru_cache(maxsize=4096)
def _features_of(token: str, prefix: str) -> dict[str, str | float]:
    features: dict[str, str | float] = {
        "bias": 1,
        "word": base64.b64encode(token.encode()).decode(),
        "len(word)": len(token),
        "word.ispunctuation": token in string.punctuation,
        "word.isdigit()": token.isdigit(),
        "word[:2]": token[:2],
        "word[:3]": token[:3],
        "word[-2:]": token[-2:],
        "word[-3:]": token[-3:],
    }
    return {prefix + name: value for name, value in features.items()}

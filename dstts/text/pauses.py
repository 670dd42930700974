"""Define the lengths of the pauses between parts of a text, and parse pause tags such as `[pause:1s]`."""

import re
from typing import NamedTuple

from dstts.errors import UserError

MAX_TAG_SECONDS = 60


class Pause(NamedTuple):
    """Describe a silence, measured from the end of one word to the start of the next."""

    seconds: float
    tagged: bool = False  # A pause from a tag overrides the automatic one, and does not scale with the speed.


CLAUSE = Pause(0.2)  # within a sentence, and between a quotation and its attribution
SENTENCE = Pause(0.45)
LINE = Pause(0.6)  # after a list item, a table row or a line of verse
PARAGRAPH = Pause(0.85)
HEADING = Pause(1.25)  # after a heading
SECTION = Pause(1.6)  # before a heading, and at a scene break

TAG = re.compile(
    r"\[\s*pause(?P<length>\s*[:=][^\[\]\n]{0,40}|\s+[0-9.][^\[\]\n]{0,40})?\s*\](?!\()"
    r"|<break\b(?P<attributes>[^<>]{0,100})>(?:\s*</break>)?",
    re.IGNORECASE,
)
_QUOTES = "\"'\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}"
_ATTRIBUTE = re.compile(rf"(\w+)\s*=\s*[{_QUOTES}]?([^{_QUOTES}/>]*)[{_QUOTES}]?")
_LENGTH = re.compile(r"([0-9]+(?:[.,][0-9]*)?|\.[0-9]+)\s*(ms|s|secs?|seconds?)")
_STRENGTHS = {
    "none": Pause(0),
    "x-weak": Pause(0.1),
    "weak": CLAUSE,
    "medium": SENTENCE,
    "strong": PARAGRAPH,
    "x-strong": HEADING,
}
_SSML_ROOT = re.compile(r"<\?xml[^<>]{0,200}>|</?speak\b[^<>]{0,500}>", re.IGNORECASE)
_OTHER_SSML = re.compile(
    r"<(prosody|say-as|phoneme|voice|audio|lang|mstts:[\w-]+|amazon:[\w-]+|sub(?=\s+alias))\s[^<>]{0,500}>|</(emphasis)>",
    re.IGNORECASE,
)


def without_ssml_root(text: str) -> str:
    """Remove SSML's `<speak>` wrapper. Reject its other tags except `<break>`, since they would be read aloud."""
    if other := _OTHER_SSML.search(text):
        raise UserError(
            f"the SSML tag <{other[1] or other[2]}> is not supported. Of SSML, only <break> is. Remove the tag, or "
            "give a pronunciation as [word](/phonemes/)."
        )
    return _SSML_ROOT.sub("", text)


def split_at_tags(text: str) -> list[str | Pause]:
    """Split a text at its pause tags, and return the pieces of text with a `Pause` in place of each tag."""
    parts: list[str | Pause] = []
    start = 0
    for tag in TAG.finditer(text):
        parts += [text[start : tag.start()], Pause(_seconds(tag), tagged=True)]
        start = tag.end()
    return [*parts, text[start:]]


def tagged_seconds(text: str) -> float:
    """Return the total duration in seconds of all the pause tags in a text."""
    return sum(map(_seconds, TAG.finditer(text)))


def _seconds(tag: re.Match[str]) -> float:
    attributes = dict(_ATTRIBUTE.findall((tag["attributes"] or "").lower()))
    length = tag["length"] or attributes.get("time")
    strength = attributes.get("strength", "medium")
    has_other_words = bool((tag["attributes"] or "").strip(" /")) and not {"time", "strength"} & attributes.keys()
    if length is None and strength in _STRENGTHS and not has_other_words:
        return _STRENGTHS[strength].seconds
    found = _LENGTH.fullmatch((length or "").lower().strip(":= \t"))
    if not found:
        raise UserError(f'the pause {tag[0]} needs a length in s or ms, as in [pause:1.5s] or <break time="500ms"/>.')
    seconds = float(found[1].replace(",", "."))
    if found[2] == "ms":
        seconds /= 1000
    if seconds > MAX_TAG_SECONDS:
        raise UserError(f"the pause {tag[0]} is longer than {MAX_TAG_SECONDS} s, which is the limit for one tag.")
    return seconds

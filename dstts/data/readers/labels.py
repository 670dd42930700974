"""Speakers' names in front of a text, as in `ann: Good day.` or `[SPEAKER_00]: Good day.`"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

NUMBERED = r"(?:speaker|spk)[ _]?(?:\d+|[a-z]|\?)"
_COLON = r"(?::(?:\s+|$)|\uff1a\s*)"
_NAME = r"\w[\w.'\u2019-]{0,39}(?: [\w№#][\w.'\u2019-]{0,39}){0,3}"
_MANNER = r"(?: ?(?:\([^()]{0,40}\)|\[[^\[\]]{0,40}\]))?"  # as in `MARA (whispering):`
_MARKED = re.compile(
    rf"\[([^\[\]]{{1,80}})\] ?{_COLON}|[\[(]({NUMBERED})[\])]:?\s*|({NUMBERED}) ?{_COLON}", re.IGNORECASE
)
_PLAIN = re.compile(rf"({_NAME}){_MANNER} ?{_COLON}")
_HEADING = re.compile(
    r"(note|n\.?b\.?|p\.?s\.?|warning|caution|attention|important|error|tip|hint|example|remember|reminder|update|"
    r"question|answer|step|chapter|part|section|lesson|rule|fact|summary|subject|title|breaking|look|listen|ok|okay|"
    r"first|second|third|hinweis|achtung|beispiel|remarque|nota|uwaga|внимание|примечание|注意|注)( \w+)?",
    re.IGNORECASE,
)
_NEARLY_ALL = 0.9


def is_numbered(label: str) -> bool:
    """Tell whether a diarisation tool made up this label. It then holds only within one recording."""
    return bool(re.fullmatch(NUMBERED, label, re.IGNORECASE))


def split_label(text: str) -> tuple[str, str]:
    """Split a text into what could be a speaker's name, which may be empty, and the rest."""
    if found := _MARKED.match(text):
        return next(filter(None, found.groups())), text[found.end() :]
    found = _PLAIN.match(text)
    if not found or _HEADING.fullmatch(found[1]):
        return "", text
    words = found[1].split()
    if len(words) > 1 and (words[-1][0].islower() and (len(words) > 2 or not words[0].islower())):  # `She said: ...`
        return "", text
    return found[1], text[found.end() :]


@dataclass(frozen=True)
class Labels:
    """Which names in front of a colon are speakers. One text alone cannot tell, but a whole list can."""

    names: frozenset[str] = frozenset()  # in lower case
    any_name: bool = False  # Nearly every text has one.

    @classmethod
    def of_list(cls, texts: Sequence[str]) -> "Labels":
        """Learn from a list's texts. Most must begin with a name, and half with one that recurs or cannot be a word."""
        counts = _count_labels(texts)
        names = {name for name, count in counts.items() if count > 1}
        for text in texts:
            label, words = split_label(text)
            if _MARKED.match(text) or (label.islower() and words[:1].isupper()):
                names.add(label.lower())
        if 2 * counts.total() <= len(texts) or 2 * sum(counts[name] for name in names) < len(texts):
            return cls()
        return cls(frozenset(names), any_name=counts.total() >= _NEARLY_ALL * len(texts))

    @classmethod
    def of_subtitles(cls, cues: Sequence[Sequence[str]]) -> "Labels":
        """Learn from the lines of subtitles, which often name a speaker only when the turn changes."""
        lines = [line for cue in cues for line in cue]
        counts = _count_labels(lines)
        names = {name for name, count in counts.items() if count > 1}
        openings = _count_labels([cue[0] for cue in cues])
        if lines and (first := split_label(lines[0])[0]) and names:
            names.add(first.lower())
        elif 2 * openings.total() <= len(cues):
            names.clear()

        all_capitals = "".join(lines).isupper()
        for line in lines:
            label, _ = split_label(line)
            if _MARKED.match(line) or (label.isupper() and not (all_capitals and " " in label)):
                names.add(label.lower())
        if len(cues) > 1 and openings.total() >= _NEARLY_ALL * len(cues):
            names.update(openings)
        return cls(frozenset(names))

    def split(self, text: str) -> tuple[str, str]:
        """Split a text into its speaker, who may be empty, and the spoken words."""
        label, rest = split_label(text)
        if self.any_name or label.lower() in self.names:
            return label, rest
        return "", text

    def changes_speaker(self, words: str) -> bool:
        """Tell whether a later sentence of these words begins with a speaker's name."""
        starts = (found.end() for found in re.finditer(r"[.!?…\"”] +", words))
        return any(split_label(words[start : start + 200])[0].lower() in self.names for start in starts)


def _count_labels(texts: Sequence[str]) -> Counter[str]:
    return Counter(label.lower() for label, _ in map(split_label, texts) if label)

"""Recognise a speaker's name at the start of a transcript, as in `ann: Good day.` or `[SPEAKER_00]: Good day.`."""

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
    """Tell whether a speaker label is a diarisation tool's, such as SPEAKER_00, and so valid in one recording only."""
    return bool(re.fullmatch(NUMBERED, label, re.IGNORECASE))


def split_label(text: str) -> tuple[str, str]:
    """Split a text into the possible speaker name at its start, which is empty if there is none, and the rest."""
    if found := _MARKED.match(text):
        return next(filter(None, found.groups())), text[found.end() :]
    found = _PLAIN.match(text)
    if not found or _HEADING.fullmatch(found[1]):
        return "", text
    words = found[1].split()
    if len(words) > 1 and words[-1][0].islower() and (len(words) > 2 or not words[0].islower()):  # `She said: ...`
        return "", text
    return found[1], text[found.end() :]


@dataclass(frozen=True)
class Labels:
    """Hold the names that count as speakers when they start a transcript, as `Ann` does in `Ann: Good day.`.

    One text alone cannot show whether a word before a colon is a name, so the names are learnt from a whole list.
    """

    names: frozenset[str] = frozenset()  # in lower case
    any_name: bool = False  # If true, nearly every text starts with a name, so unseen names count too.

    @classmethod
    def of_list(cls, texts: Sequence[str]) -> "Labels":
        """Learn which speaker names start the transcripts of a list.

        None count unless most texts start with a name, and half with a name that recurs or cannot be an ordinary word.
        """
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
        """Learn which speaker names start the lines of subtitles, which may name a speaker only at a change of turn."""
        lines = [line for cue in cues for line in cue]
        names = {name for name, count in _count_labels(lines).items() if count > 1}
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
        """Split a transcript into the speaker's name at its start, which may be empty, and the spoken words."""
        label, rest = split_label(text)
        if self.any_name or label.lower() in self.names:
            return label, rest
        return "", text

    def changes_speaker(self, words: str) -> bool:
        """Tell whether any sentence after a transcript's first one begins with a known speaker's name."""
        starts = (found.end() for found in re.finditer(r"[.!?…\"”] +", words))
        return any(split_label(words[start : start + 200])[0].lower() in self.names for start in starts)


def _count_labels(texts: Sequence[str]) -> Counter[str]:
    return Counter(label.lower() for label, _ in map(split_label, texts) if label)

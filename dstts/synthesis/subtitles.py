"""Write subtitles as SRT, WebVTT or JSON, one sentence at a time."""

import html
import json
import math
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

from dstts import files
from dstts.errors import UserError
from dstts.synthesis.timing import Sentence

ENDINGS = (".srt", ".vtt", ".json")
_LINE = 42  # characters. Broadcasters allow two such lines in a cue.
_CLAUSE_ENDS = tuple(',;:—?!"”、\N{FULLWIDTH COMMA}')
_USUAL_CUE = 70  # characters
_CLAUSE_BONUS = 25  # A cue may be this many characters off its even length, in order to end with a clause.


def require_subtitle_file(path: Path, overwrite: bool) -> None:
    """Check that subtitles can be written to a path. An existing file needs `overwrite`, as it may hold edits."""
    if path.suffix.lower() not in ENDINGS:
        raise UserError(f"cannot write {path}: the name of subtitles must end in .srt, .vtt or .json.")
    files.require_writable_path(path)
    if path.exists() and path.stat().st_size and not overwrite:
        raise UserError(f"{path} already exists. Choose another name, or replace it with --overwrite.")


def write_subtitles(path: Path, sentences: Iterable[Sentence]) -> None:
    """Write subtitles in the format that the path's extension names."""
    writer = {".srt": _srt, ".vtt": _vtt, ".json": _json}[path.suffix.lower()]
    with files.drafting(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(writer(sentences))


def _srt(sentences: Iterable[Sentence]) -> Iterator[str]:
    for number, cue in enumerate(_cues(sentences), start=1):
        yield f"{number}\n{_times(cue).replace('.', ',')}\n{_wrapped(cue.text)}\n\n"


def _vtt(sentences: Iterable[Sentence]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for cue in _cues(sentences):
        yield f"{_times(cue)}\n{html.escape(_wrapped(cue.text), quote=False)}\n\n"


def _json(sentences: Iterable[Sentence]) -> Iterator[str]:
    """Yield the subtitles as JSON text in Whisper's format, which many tools read."""
    yield '{"segments": ['
    separator = "\n"
    for sentence in sentences:
        words = [
            {"word": word.text, "start": round(word.start, 3), "end": round(word.end, 3)} for word in sentence.words
        ]
        segment = {"text": sentence.text, "start": round(sentence.start, 3), "end": round(sentence.end, 3)}
        yield separator + json.dumps(segment | {"words": words}, ensure_ascii=False)
        separator = ",\n"
    yield "\n]}\n"


def _cues(sentences: Iterable[Sentence]) -> Iterator[Sentence]:
    """Split each long sentence into subtitle cues of about equal length, if the times of its words are known."""
    for sentence in sentences:
        while len(sentence.words) > 1 and len(textwrap.wrap(sentence.text, _LINE)) > 2:
            text, _, _, words = sentence
            offsets = _word_offsets(sentence)
            even = len(text) / max(2, math.ceil(len(text) / _USUAL_CUE))
            fitting = [n for n in range(1, len(words)) if len(textwrap.wrap(text[: offsets[n]], _LINE)) <= 2] or [1]
            costs = {
                n: abs(offsets[n] - even) - _CLAUSE_BONUS * words[n - 1].text.endswith(_CLAUSE_ENDS) for n in fitting
            }
            count = min(costs, key=costs.__getitem__)
            yield Sentence(text[: offsets[count]].rstrip(), sentence.start, words[count - 1].end)
            sentence = Sentence(text[offsets[count] :], words[count].start, sentence.end, words[count:])
        if sentence.text:
            yield sentence


def _word_offsets(sentence: Sentence) -> list[int]:
    offsets = []
    position = 0
    for word in sentence.words:
        position = max(position, sentence.text.find(word.text, position))
        offsets.append(position)
        position += len(word.text)
    return offsets


def _wrapped(text: str) -> str:
    return "\n".join(textwrap.wrap(text, _LINE, break_long_words=False, break_on_hyphens=False))


def _times(cue: Sentence) -> str:
    return f"{_timestamp(cue.start)} --> {_timestamp(cue.end)}"


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"

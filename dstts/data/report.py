"""What `dstts check` says about datasets, as text and as JSON."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dstts.data.clips import Rejected
from dstts.data.findings import Finding
from dstts.data.listing import Listing
from dstts.data.table import Clips

JSON_VERSION = 1
_MOST_GROUPS = 20
_MOST_EXAMPLES = 5
_BOUNDS = (0, 1, 2, 4, 6, 8, 10, 12, 15, 20, 30, 60, 300)
_BAR_WIDTH = 40


@dataclass(frozen=True)
class Report:
    listings: Sequence[Listing]
    clips: Clips  # of all listings
    findings: list[Finding]
    limits: Mapping[str, str] = field(default_factory=dict)  # the model's
    unknown: Mapping[str, list[Rejected]] = field(default_factory=dict)  # by character: the rows that have it
    warnings: Sequence[str] = ()  # about the run
    split: tuple[int, int] | None = None  # the numbers of training and held-out clips

    @property
    def rejected(self) -> list[Rejected]:
        return [row for listing in self.listings for row in listing.rejected]

    @property
    def notes(self) -> list[str]:
        return [*(note for listing in self.listings for note in listing.notes), *self.warnings]


def reading_of(listing: Listing) -> list[str]:
    """How a dataset was understood, with its first clip as proof."""
    roles = "; ".join(f"{role}: {column}" for role, column in listing.mapping.items())
    lines = [f"{listing.source} is read as {listing.format} ({roles})"]
    for clip in listing.clips[:1]:
        lines.append(f"  first clip: {clip.name} | speaker {clip.speaker} | {clip.language} | {clip.text[:200]}")
    return lines


def as_text(report: Report) -> Iterator[str]:
    for listing in report.listings:
        yield from reading_of(listing)
    if report.clips:
        for column in ("speaker", "language"):
            groups = _hours(report.clips, column)
            yield f"\n{column.capitalize():<26}{'clips':>9}{'hours':>10}"
            for name, total in list(groups.items())[:_MOST_GROUPS]:
                yield f"  {name[:23]:<24}{total['clips']:>9}{total['hours']:>10.3f}"
            if len(groups) > _MOST_GROUPS:
                yield f"  and {len(groups) - _MOST_GROUPS} more, which --json lists"
        yield "\nLengths"
        bins = _histogram(report.clips)
        for low, high, count in bins:
            bar = "#" * -(-_BAR_WIDTH * count // max(count for *_, count in bins))
            yield f"  {f'{low} to {high} s':>12}{count:>9}  {bar}".rstrip()
    if report.limits:
        yield "\nThe model's limits"
        yield from (f"  {name}: {value}" for name, value in report.limits.items())
    if report.unknown:
        yield f"\n{'Unknown characters':<53}{'rows':>6}  first in"
        for character, rows in report.unknown.items():
            name = f"U+{ord(character):04X} {unicodedata.name(character, '')}"
            yield f"  {character!r:<9} {name[:40]:<41}{len(rows):>6}  line {rows[0].line} ({rows[0].audio})"
    rejected = report.rejected
    if rejected:
        yield "\nRejected rows"
        yield from (f"  {row}" for row in rejected)
    if report.notes or report.findings:
        yield ""
    yield from (f"warning: {note}" for note in report.notes)
    for finding in report.findings:
        yield f"warning: {finding.summary}"
        yield from (f"  {finding.example(index)}" for index in range(min(_MOST_EXAMPLES, len(finding.clips))))
        if len(finding.clips) > _MOST_EXAMPLES:
            yield f"  and {len(finding.clips) - _MOST_EXAMPLES} more, which --json lists"
    kept, minutes = len(report.clips), report.clips.seconds().sum() / 60
    yield (
        f"\n{kept + len(rejected)} rows: {kept} kept ({minutes:.1f} minutes), "
        f"{len(rejected)} rejected ({minutes_lost(rejected):.1f} minutes lost)"
    )
    if report.split:
        yield f"{report.split[0]} clips to train on, {report.split[1]} held out"


def as_json(report: Report) -> Iterator[str]:
    """In pieces, so that a million clips are never in memory as objects."""
    rejected = report.rejected
    head = {
        "format": report.listings[0].format,
        "format_version": JSON_VERSION,
        "datasets": [
            {"source": str(listing.source), "format": listing.format, "columns": listing.mapping, "rows": listing.rows}
            for listing in report.listings
        ],
        "minutes": float(report.clips.seconds().sum() / 60),
        "minutes_lost": minutes_lost(rejected),
        "speakers": _hours(report.clips, "speaker"),
        "languages": _hours(report.clips, "language"),
        "lengths": [{"from": low, "to": high, "clips": count} for low, high, count in _histogram(report.clips)],
        "limits": report.limits,
        "unknown_characters": {character: len(rows) for character, rows in report.unknown.items()},
        "notes": report.notes,
    }
    clips = (
        {"audio": str(clip.audio.file), "text": clip.text, "speaker": clip.speaker, "language": clip.language}
        | {"seconds": clip.audio.seconds, "line": clip.line, "name": clip.name, "offset": clip.audio.offset}
        for clip in report.clips
    )
    warnings = (
        {"kind": finding.kind} | _row(finding.example(index))
        for finding in report.findings
        for index in range(len(finding.clips))
    )
    yield json.dumps(head).removesuffix("}")
    for key, items in (("clips", clips), ("rejected", map(_row, rejected)), ("warnings", warnings)):
        yield f',\n"{key}": ['
        yield from (f"{',' if number else ''}\n{json.dumps(item)}" for number, item in enumerate(items))
        yield "]"
    yield "}\n"


def minutes_lost(rejected: Iterable[Rejected]) -> float:
    return sum(row.seconds for row in rejected) / 60


def _row(row: Rejected) -> dict[str, Any]:
    return {key: getattr(row, key) for key in ("line", "audio", "reason", "seconds")} | {"source": str(row.source)}


def _hours(clips: Clips, column: str) -> dict[str, dict[str, float]]:
    """Each speaker's or language's clips and hours, the largest first."""
    names, places = clips.groups(column)
    counts, seconds = np.bincount(places), np.bincount(places, clips.seconds())
    order = np.argsort(-seconds, kind="stable")
    return {names[n]: {"clips": int(counts[n]), "hours": float(seconds[n] / 3600)} for n in order if counts[n]}


def _histogram(clips: Clips) -> list[tuple[int, int, int]]:
    counts, _ = np.histogram(clips.seconds(), _BOUNDS)
    filled = np.flatnonzero(counts)
    return [(_BOUNDS[n], _BOUNDS[n + 1], int(counts[n])) for n in range(filled[0], filled[-1] + 1)] if clips else []

"""What `dstts check` says about datasets, as text and as JSON, with the clips that a person should listen to first."""

import json
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dstts.data.clips import Clips, Rejected, position
from dstts.data.listing import Listing

USUAL_RATE = 22_050
_FULL_BAND_RATE = 32_000  # Speech has nothing audible above half of this.
_AUDIBLY_LOWER = 0.9
MOST_CLIPPED = 0.001
MOST_SILENT = 0.6
LONGEST_PAUSE = 2.0
# characters a second
SLOWEST = 3
FASTEST = 30
_FEWEST_FOR_A_MEDIAN = 8
_SPARE_LETTERS = 5  # Very short clips vary more.

# By kind: what the clips are, and how one clip's value reads.
_KINDS = {
    "clipping": ("are clipped", "{:.1%} of its samples are at full scale"),
    "silence": ("are mostly silent or have a long pause", "{:.0%} of it is silent"),
    "low_rate": ("have a sample rate far below {rate} Hz, and will sound dull", "{:.0f} Hz"),
    "duplicate": ("repeat the audio of an earlier row", "the same as {}"),
    "speaking_rate": ("have a speaking rate that suggests a wrong transcript", "{:.1f} characters a second"),
    # Screening gives each clip's reason in words.
    "other_speaker": ("seem to have another speaker than the one that they are listed under", "{}"),
    "no_speech": ("hold no speech", "{}"),
    "music": ("have music behind the speech", "{}"),
    "noise": ("are noisy, and a model would learn that noise", "{}"),
    "reverb": ("are reverberant, and a model would learn that room", "{}"),
}
JSON_VERSION = 1
_MOST_GROUPS = 20
_MOST_EXAMPLES = 5
_BOUNDS = (0, 1, 2, 4, 6, 8, 10, 12, 15, 20, 30, 60, 300)
_BAR_WIDTH = 40


@dataclass(frozen=True)
class Finding:
    kind: str
    summary: str
    clips: Clips
    values: NDArray[Any] | Clips  # for duplicates, the earlier clips

    @classmethod
    def of(cls, kind: str, clips: Clips, values: NDArray[Any] | Clips, rate: int = USUAL_RATE) -> "Finding":
        return cls(kind, f"{len(clips)} clip(s) {_KINDS[kind][0].format(rate=rate)}.", clips, values)

    def example(self, index: int) -> Rejected:
        if isinstance(self.values, Clips):
            earlier = self.values.rejection(index, "")
            same_list = earlier.source == self.clips.rejection(index, "").source
            value = earlier.audio if same_list else position(earlier.source, earlier.line, earlier.audio)
        else:
            value = self.values[index]
        return self.clips.rejection(index, _KINDS[self.kind][1].format(value) + ".")


def examine(clips: Clips, rate: int = USUAL_RATE) -> list[Finding]:
    """`rate` is the model's."""
    findings = []

    def add(kind: str, hit: NDArray[np.bool_], values: NDArray[Any] | Clips) -> None:
        if hit.any():
            chosen = values.select(hit) if isinstance(values, Clips) else values[hit]
            findings.append(Finding.of(kind, clips.select(hit), chosen, rate))

    clipped, silent, pauses, rates, letters = map(clips.column, ("clipped", "silent", "pause", "rate", "letters"))
    add("clipping", clipped > MOST_CLIPPED, clipped)
    add("silence", (silent > MOST_SILENT) | (pauses >= LONGEST_PAUSE), silent)
    add("low_rate", rates < _AUDIBLY_LOWER * min(rate, _FULL_BAND_RATE), rates)
    first = _first_with_the_same_audio(clips)
    add("duplicate", first != np.arange(len(clips), dtype=np.uint32), clips.select(first))
    speech = np.maximum(clips.seconds().astype(np.float32) - pauses, 0.1)
    add("speaking_rate", _odd_pace(clips, letters, speech) & (silent < 1), letters / speech)
    return findings


def _first_with_the_same_audio(clips: Clips) -> NDArray[np.uint32]:
    hashes = clips.column("digest").view(np.uint64)[::2].copy()
    order = np.argsort(hashes, kind="stable").astype(np.uint32)
    hashes.sort()
    starts = np.arange(len(order), dtype=np.uint32)
    starts[1:][hashes[1:] == hashes[:-1]] = 0
    first = np.empty_like(order)
    first[order] = order[np.maximum.accumulate(starts, out=starts)]
    return first


def _odd_pace(clips: Clips, letters: NDArray[Any], seconds: NDArray[Any]) -> NDArray[np.bool_]:
    """Beyond what anyone speaks, or over twice or under half of what is usual in the clip's language."""
    slowest = np.full(len(clips), SLOWEST, np.float32)
    fastest = np.full(len(clips), FASTEST, np.float32)
    names, languages = clips.groups("language")
    for language in range(len(names)):
        own = languages == language
        if np.count_nonzero(own) >= _FEWEST_FOR_A_MEDIAN:
            usual = float(np.median(letters[own] / seconds[own]))
            slowest[own] = max(SLOWEST, min(usual, FASTEST / 2) / 2)
            fastest[own] = min(FASTEST, 2 * max(usual, SLOWEST))
    return (letters < slowest * seconds - _SPARE_LETTERS) | (letters > fastest * seconds + _SPARE_LETTERS)


@dataclass(frozen=True)
class Screening:
    """What the search for other speakers, music and noise covered and measured."""

    clips: int
    snr: NDArray[np.float32]  # in dB, for each clip of the report. NaN if it was not screened, or is not speech.
    reverb: NDArray[np.float32]  # in seconds, likewise
    skipped: Sequence[str]  # what could not be looked for, and why


@dataclass(frozen=True)
class Report:
    listings: Sequence[Listing]
    clips: Clips  # of all listings
    findings: list[Finding]
    limits: Mapping[str, str] = field(default_factory=dict)  # the model's
    unknown: Mapping[str, list[Rejected]] = field(default_factory=dict)  # by character: the rows that have it
    warnings: Sequence[str] = ()  # about the run
    split: tuple[int, int] | None = None  # the numbers of training and held-out clips
    screening: Screening | None = None

    @property
    def rejected(self) -> list[Rejected]:
        return [row for listing in self.listings for row in listing.rejected]

    @property
    def notes(self) -> list[str]:
        skipped = self.screening.skipped if self.screening else ()
        return [*(note for listing in self.listings for note in listing.notes), *self.warnings, *skipped]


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
    if report.screening:
        yield from _screening_text(report.screening, len(report.clips))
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
    kept = len(report.clips)
    minutes = report.clips.seconds().sum() / 60
    yield (
        f"\n{kept + len(rejected)} rows: {kept} kept ({minutes:.1f} minutes), "
        f"{len(rejected)} rejected ({minutes_lost(rejected):.1f} minutes lost)"
    )
    if report.split:
        yield f"{report.split[0]} clips to train on, {report.split[1]} held out"


def _screening_text(screening: Screening, total: int) -> Iterator[str]:
    if screening.clips == total:
        yield "\nScreening of all clips"
    else:
        yield f"\nScreening of a sample: {screening.clips} of the {total} clips"
        yield "  Other speakers, music and noise are looked for only in these. --screen all takes every clip."
    snr = screening.snr[~np.isnan(screening.snr)]
    if len(snr):
        yield f"  signal-to-noise ratio: median {np.median(snr):.0f} dB, lowest {snr.min():.0f} dB"
    reverb = screening.reverb[~np.isnan(screening.reverb)]
    if len(reverb):
        yield f"  reverberation: median {np.median(reverb):.2f} s, longest {reverb.max():.2f} s"


def _screening_json(screening: Screening | None, clip: int) -> dict[str, float | None]:
    snr = screening.snr.item(clip) if screening else math.nan
    reverb = screening.reverb.item(clip) if screening else math.nan
    return {
        "snr": None if math.isnan(snr) else round(snr, 1),
        "reverb": None if math.isnan(reverb) else round(reverb, 2),
    }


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
        "screened": report.screening.clips if report.screening else 0,
    }
    clips = (
        {"audio": str(clip.audio.file), "text": clip.text, "speaker": clip.speaker, "language": clip.language}
        | {"seconds": clip.audio.seconds, "line": clip.line, "name": clip.name, "offset": clip.audio.offset}
        | _screening_json(report.screening, index)
        for index, clip in enumerate(report.clips)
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
    counts = np.bincount(places)
    seconds = np.bincount(places, clips.seconds())
    order = np.argsort(-seconds, kind="stable")
    return {names[n]: {"clips": int(counts[n]), "hours": float(seconds[n] / 3600)} for n in order if counts[n]}


def _histogram(clips: Clips) -> list[tuple[int, int, int]]:
    counts, _ = np.histogram(clips.seconds(), _BOUNDS)
    filled = np.flatnonzero(counts)
    return [(_BOUNDS[n], _BOUNDS[n + 1], int(counts[n])) for n in range(filled[0], filled[-1] + 1)] if clips else []

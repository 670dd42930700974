"""Format the report of `dstts check` as text and as JSON, and flag the clips that a person should listen to."""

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
_MAX_CLIPPED = 0.001
_MAX_SILENT = 0.6
LONGEST_PAUSE = 2.0
# Speaking rates are in characters per second.
_MIN_SPEAKING_RATE = 3
_MAX_SPEAKING_RATE = 30
_MIN_CLIPS_FOR_MEDIAN = 8
_SPARE_LETTERS = 5  # Very short clips vary more.

# Each kind of finding has a summary for all its clips, and a format for one clip's value.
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
_MAX_GROUPS = 20
_MAX_EXAMPLES = 5
_HISTOGRAM_EDGES = (0, 1, 2, 4, 6, 8, 10, 12, 15, 20, 30, 60, 300)
_BAR_WIDTH = 40


@dataclass(frozen=True)
class Finding:
    """Hold the clips that share one suspected problem, such as clipping, with each clip's measured value."""

    kind: str
    summary: str
    clips: Clips
    values: NDArray[Any] | Clips  # for duplicates, the earlier clips

    @classmethod
    def of(cls, kind: str, clips: Clips, values: NDArray[Any] | Clips, rate: int = USUAL_RATE) -> "Finding":
        return cls(kind, f"{len(clips)} clip(s) {_KINDS[kind][0].format(rate=rate)}.", clips, values)

    def example(self, index: int) -> Rejected:
        """Describe the problem of the finding's clip at `index`, together with that clip's place in its dataset."""
        value: Any = self.values[index]
        if isinstance(self.values, Clips):
            earlier = self.values.rejection(index, "")
            same_list = earlier.source == self.clips.rejection(index, "").source
            value = earlier.audio if same_list else position(earlier.source, earlier.line, earlier.audio)
        return self.clips.rejection(index, _KINDS[self.kind][1].format(value) + ".")


def examine(clips: Clips, rate: int = USUAL_RATE) -> list[Finding]:
    """Find the clips with clipping, long silences, a low sample rate, duplicate audio or an odd speaking rate.

    `rate` is the model's sample rate.
    """
    findings = []

    def add(kind: str, hit: NDArray[np.bool_], values: NDArray[Any] | Clips) -> None:
        if hit.any():
            chosen = values.select(hit) if isinstance(values, Clips) else values[hit]
            findings.append(Finding.of(kind, clips.select(hit), chosen, rate))

    clipped, silent, pauses, rates, letters = map(clips.column, ("clipped", "silent", "pause", "rate", "letters"))
    add("clipping", clipped > _MAX_CLIPPED, clipped)
    add("silence", (silent > _MAX_SILENT) | (pauses >= LONGEST_PAUSE), silent)
    add("low_rate", rates < _AUDIBLY_LOWER * min(rate, _FULL_BAND_RATE), rates)
    first = _first_with_the_same_audio(clips)
    add("duplicate", first != np.arange(len(clips), dtype=np.uint32), clips.select(first))
    speech = np.maximum(clips.seconds().astype(np.float32) - pauses, 0.1)
    add("speaking_rate", _has_odd_speaking_rate(clips, letters, speech) & (silent < 1), letters / speech)
    return findings


def _first_with_the_same_audio(clips: Clips) -> NDArray[np.uint32]:
    """Return, for each clip, the index of the first clip that has identical audio."""
    hashes = clips.column("digest").view(np.uint64)[::2].copy()
    order = np.argsort(hashes, kind="stable").astype(np.uint32)
    hashes.sort()
    starts = np.arange(len(order), dtype=np.uint32)
    starts[1:][hashes[1:] == hashes[:-1]] = 0
    first = np.empty_like(order)
    first[order] = order[np.maximum.accumulate(starts, out=starts)]
    return first


def _has_odd_speaking_rate(clips: Clips, letters: NDArray[Any], seconds: NDArray[Any]) -> NDArray[np.bool_]:
    """Flag the clips whose speaking rate is implausible, or is over twice or under half their language's median."""
    slowest = np.full(len(clips), _MIN_SPEAKING_RATE, np.float32)
    fastest = np.full(len(clips), _MAX_SPEAKING_RATE, np.float32)
    names, languages = clips.groups("language")
    for language in range(len(names)):
        in_language = languages == language
        if np.count_nonzero(in_language) >= _MIN_CLIPS_FOR_MEDIAN:
            median = float(np.median(letters[in_language] / seconds[in_language]))
            slowest[in_language] = max(_MIN_SPEAKING_RATE, min(median, _MAX_SPEAKING_RATE / 2) / 2)
            fastest[in_language] = min(_MAX_SPEAKING_RATE, 2 * max(median, _MIN_SPEAKING_RATE))
    return (letters < slowest * seconds - _SPARE_LETTERS) | (letters > fastest * seconds + _SPARE_LETTERS)


@dataclass(frozen=True)
class Screening:
    """Hold the noise and reverberation that screening measured, and say how many clips it covered."""

    clips: int
    snr: NDArray[np.float32]  # in dB, for each clip of the report. NaN if it was not screened, or is not speech.
    reverb: NDArray[np.float32]  # the reverberation time in seconds, with NaN for the same clips
    skipped: Sequence[str]  # what could not be looked for, and why


@dataclass(frozen=True)
class Report:
    """Hold everything that `dstts check` reports about a run's datasets."""

    listings: Sequence[Listing]
    clips: Clips  # the clips of all datasets
    findings: list[Finding]
    limits: Mapping[str, str] = field(default_factory=dict)  # the model's limits on clips, in words
    unknown: Mapping[str, list[Rejected]] = field(default_factory=dict)  # the rows with each unknown character
    warnings: Sequence[str] = ()  # about the run
    split: tuple[int, int] | None = None  # the numbers of training and validation clips
    screening: Screening | None = None

    @property
    def rejected(self) -> list[Rejected]:
        return [row for listing in self.listings for row in listing.rejected]

    @property
    def notes(self) -> list[str]:
        skipped = self.screening.skipped if self.screening else ()
        return [*(note for listing in self.listings for note in listing.notes), *self.warnings, *skipped]


def describe_dataset(listing: Listing) -> list[str]:
    """Return lines that say which format and columns a dataset was read with, and that show its first clip."""
    roles = "; ".join(f"{role}: {column}" for role, column in listing.mapping.items())
    return [
        f"{listing.source} is read as {listing.format} ({roles})",
        *(
            f"  first clip: {clip.name} | speaker {clip.speaker} | {clip.language} | {clip.text[:200]}"
            for clip in listing.clips[:1]
        ),
    ]


def as_text(report: Report) -> Iterator[str]:
    """Yield the lines of the human-readable report."""
    for listing in report.listings:
        yield from describe_dataset(listing)
    if report.clips:
        for column in ("speaker", "language"):
            groups = _hours(report.clips, column)
            yield f"\n{column.capitalize():<26}{'clips':>9}{'hours':>10}"
            for name, total in list(groups.items())[:_MAX_GROUPS]:
                yield f"  {name[:23]:<24}{total['clips']:>9}{total['hours']:>10.3f}"
            if len(groups) > _MAX_GROUPS:
                yield f"  and {len(groups) - _MAX_GROUPS} more, which --json lists"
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
        yield from (f"  {finding.example(index)}" for index in range(min(_MAX_EXAMPLES, len(finding.clips))))
        if len(finding.clips) > _MAX_EXAMPLES:
            yield f"  and {len(finding.clips) - _MAX_EXAMPLES} more, which --json lists"
    yield (
        f"\n{len(report.clips) + len(rejected)} rows: "
        f"{len(report.clips)} kept ({report.clips.seconds().sum() / 60:.1f} minutes), "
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
    """Yield the JSON report in pieces, so that a million clips are never in memory as objects at once."""
    head = {
        "format": report.listings[0].format,
        "format_version": JSON_VERSION,
        "datasets": [
            {"source": str(listing.source), "format": listing.format, "columns": listing.mapping, "rows": listing.rows}
            for listing in report.listings
        ],
        "minutes": float(report.clips.seconds().sum() / 60),
        "minutes_lost": minutes_lost(report.rejected),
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
        {"kind": finding.kind} | _rejection_json(finding.example(index))
        for finding in report.findings
        for index in range(len(finding.clips))
    )
    yield json.dumps(head).removesuffix("}")
    for key, items in (("clips", clips), ("rejected", map(_rejection_json, report.rejected)), ("warnings", warnings)):
        yield f',\n"{key}": ['
        yield from (f"{',' if number else ''}\n{json.dumps(item)}" for number, item in enumerate(items))
        yield "]"
    yield "}\n"


def minutes_lost(rejected: Iterable[Rejected]) -> float:
    return sum(row.seconds for row in rejected) / 60


def _rejection_json(row: Rejected) -> dict[str, Any]:
    return {key: getattr(row, key) for key in ("line", "audio", "reason", "seconds")} | {"source": str(row.source)}


def _hours(clips: Clips, column: str) -> dict[str, dict[str, float]]:
    """Return the number of clips and the hours of audio for each speaker or language, with the most hours first."""
    names, indices = clips.groups(column)
    counts = np.bincount(indices)
    seconds = np.bincount(indices, clips.seconds())
    order = np.argsort(-seconds, kind="stable")
    return {names[n]: {"clips": int(counts[n]), "hours": float(seconds[n] / 3600)} for n in order if counts[n]}


def _histogram(clips: Clips) -> list[tuple[int, int, int]]:
    """Return the lower edge, the upper edge and the clip count of each bin in a histogram of the clips' durations."""
    counts, _ = np.histogram(clips.seconds(), _HISTOGRAM_EDGES)
    filled = np.flatnonzero(counts)
    bins = range(filled[0], filled[-1] + 1) if clips else ()
    return [(_HISTOGRAM_EDGES[n], _HISTOGRAM_EDGES[n + 1], int(counts[n])) for n in bins]

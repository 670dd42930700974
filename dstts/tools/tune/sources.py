"""Matching the recordings that are given with those in the ledger."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from dstts import files
from dstts.audio.decoding import NoFfmpeg
from dstts.audio.files import AudioFile
from dstts.config.relocation import TUNED_DATASET
from dstts.console import Console
from dstts.data.readers.locator import audio_ending
from dstts.errors import UserError
from dstts.tools.tune.ledger import Clip, Cue, Gap, Ledger, Recording
from dstts.tools.tune.recordings import Findings, Found, printable
from dstts.tools.tune.sounds import Signal, hash_sound, have_same_start, locate, low_band

_PADDING = 0.25  # the most seconds that an encoder adds
_DISTINCTIVE_SECONDS = 15  # Shorter recordings often have the same length by chance.
_MOST_COMPARED = 3  # of the recordings of one length, since some tools cut all files to the same
MOST_SEARCHED = 500_000  # clips of missing recordings, times the seconds of new recordings


@dataclass(eq=False)
class Given:
    """A recording that the command was given, with its transcripts."""

    audio: AudioFile
    parts: list[Found]  # those that have a text
    record: Recording
    is_known: bool = False
    located: dict[str, float] = field(default_factory=dict)  # where clips of missing recordings start in it
    replaces: list[Recording] = field(default_factory=list)  # the missing recordings that it is an edit of

    @property
    def cues(self) -> list[Cue]:
        return [part.cue for part in self.parts]

    @property
    def labels(self) -> list[tuple[str, str]]:
        return [(part.speaker, part.language) for part in self.parts]

    @cached_property
    def stem(self) -> str:
        return _stem(self.audio.path.name)


def identify(findings: Findings, ledger: Ledger, out: Path, console: Console) -> list[Given]:
    """Return one `Given` for each distinct sound. Copies and unreadable files join `findings.unusable`."""
    by_file: dict[tuple[Path, object], list[Found]] = defaultdict(list)
    for found in findings.recordings:
        by_file[found.whole.path, found.whole.embedded].append(found)
    by_checksum = {record.checksum: record for record in ledger.recordings}
    checksum_of = cache(files.checksum)
    by_sound: dict[str, list[Given]] = defaultdict(list)
    with console.progress("identifying recording", len(by_file)) as bar:
        for parts in by_file.values():
            audio = parts[0].whole
            row = f", row {audio.embedded.row + 1}" if audio.embedded else ""
            try:
                with files.reading(audio.path):
                    checksum = checksum_of(audio.path) + row
                known = by_checksum.get(checksum)
                sound, seconds = (known.sound, known.seconds) if known and known.sound else hash_sound(audio)
            except NoFfmpeg:
                raise
            except UserError as error:
                findings.unusable.append(Gap(str(error), audio.seconds))
                continue
            if known:
                known.sound = sound
            place = printable(os.path.relpath(audio.path, out)) + row
            record = Recording(place=place, checksum=checksum, sound=sound, seconds=seconds)
            transcribed = {part.cue[1:]: part for part in reversed(parts) if part.text}
            by_sound[sound].append(Given(audio, sorted(transcribed.values(), key=lambda part: part.cue.start), record))
            bar.advance(1)

    records = _merge_twins(ledger)
    distinct = [_choose(copies, records.get(sound), findings) for sound, copies in by_sound.items()]
    return _without_conversions(distinct, findings)


def _without_conversions(given: Sequence[Given], findings: Findings) -> list[Given]:
    """Leave out a new talk.mp3 if talk.wav is the same recording. Lossy encoding changes the samples.

    A long recording is also recognised under another name, by its length.
    """
    by_length: dict[int, list[Given]] = defaultdict(list)
    namesakes: dict[str, list[Given]] = defaultdict(list)
    copies = set()
    for each in sorted(given, key=lambda each: (not each.is_known, not each.parts, not _is_lossless(each))):
        length = round(each.audio.seconds)
        as_long = [other for near in (length - 1, length, length + 1) for other in by_length[near][:_MOST_COMPARED]]
        others = [] if each.is_known or each.audio.embedded else namesakes[each.stem] + as_long
        if original := next((other for other in others if _is_conversion(each.audio, other.audio)), None):
            findings.unusable.append(_copy(each, original))
            copies.add(each)
        else:
            namesakes[each.stem].append(each)
            if length > _DISTINCTIVE_SECONDS:
                by_length[length].append(each)
    return [each for each in given if each not in copies]


def _is_lossless(given: Given) -> bool:
    return given.audio.path.suffix.lower() in (".wav", ".flac")


def _is_conversion(audio: AudioFile, original: AudioFile) -> bool:
    if audio.path.suffix == original.path.suffix or abs(audio.seconds - original.seconds) > _PADDING:
        return False
    return have_same_start(audio, original)


def _copy(copy: Given, original: Given) -> Gap:
    return Gap(f"{copy.audio.path}: it is a copy of {original.audio.path}.", copy.audio.seconds)


def _merge_twins(ledger: Ledger) -> dict[str, Recording]:
    """Return the records by their sound. Version 1 may have taken one sound in twice, from different bytes."""
    records: dict[str, Recording] = {}
    for record in ledger.recordings:
        first = records.setdefault(record.sound or record.checksum, record)
        if first is not record:
            first.clips += record.clips
            first.recipe = None
    ledger.recordings = list(records.values())
    return records


def _choose(copies: Sequence[Given], known: Recording | None, findings: Findings) -> Given:
    """Among files with one sound, prefer one with a transcript, and then the one that was used before."""
    chosen = max(copies, key=lambda copy: (bool(copy.parts), bool(known and known.place == copy.record.place)))
    findings.unusable += [_copy(copy, chosen) for copy in copies if copy is not chosen]
    if known is None:
        return chosen
    known.place = chosen.record.place
    known.checksum = chosen.record.checksum
    known.seconds = chosen.record.seconds
    return replace(chosen, record=known, is_known=True)


def missing_records(ledger: Ledger, given: Iterable[Given]) -> list[Recording]:
    present = {id(each.record) for each in given}
    return [record for record in ledger.recordings if id(record) not in present]


def trace_edits(given: Sequence[Given], ledger: Ledger, out: Path) -> None:
    """Look for the clips of missing recordings in the new ones, which may be edited or converted versions."""
    missing = missing_records(ledger, given)
    new = [each for each in given if not each.is_known]
    namesakes = defaultdict(list)
    for record in missing:
        namesakes[_name(record)].append(record)
    search = _Search(out / TUNED_DATASET)
    for each in new:
        search.look_in(each, namesakes[_name(each.record)])
    rest = [each for each in new if not each.located]
    lost = sum(clip.file not in search.found for record in missing for clip in record.clips)
    if lost * sum(each.record.seconds for each in rest) <= MOST_SEARCHED:
        for each in rest:
            search.look_in(each, missing)

    finders = {file: each for each in new for file in each.located}
    places = {each.record.place: each for each in new}
    for record in missing:
        found = [finders[clip.file] for clip in record.clips if clip.file in finders]
        if 2 * len(found) > len(record.clips):
            found[0].replaces.append(record)
        elif record.place in places:
            places[record.place].replaces.append(record)


class _Search:
    def __init__(self, dataset: Path) -> None:
        self.found: set[str] = set()
        self._dataset = dataset
        self._signals: dict[str, Signal] = {}

    def look_in(self, given: Given, records: Sequence[Recording]) -> None:
        clips = [clip for record in records for clip in record.clips if clip.file not in self.found]
        clips = [clip for clip in clips if (self._dataset / clip.file).exists()]
        if not clips:
            return
        signals = [(self._signal(clip), clip.start) for clip in clips]
        try:
            recording = low_band(given.audio)
        except UserError:  # Cutting it fails in the same way, and reports that.
            return
        for clip, start in zip(clips, locate(signals, recording), strict=True):
            if start is not None:
                given.located[clip.file] = start
                self.found.add(clip.file)

    def _signal(self, clip: Clip) -> Signal:
        if clip.file not in self._signals:
            self._signals[clip.file] = low_band(AudioFile.open(self._dataset / clip.file))
        return self._signals[clip.file]


def _name(record: Recording) -> str:
    return _stem(Path(record.place).name).casefold()


def _stem(name: str) -> str:
    return name[: len(name) - len(audio_ending(name))]

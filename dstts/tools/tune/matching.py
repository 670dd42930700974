"""Match the input recordings with those of earlier runs, even if they were renamed, converted or edited."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from dstts import files
from dstts.audio.files import AudioFile
from dstts.console import Console
from dstts.data.readers.locator import audio_ending
from dstts.errors import UserError
from dstts.tools.tune.audio_search import hash_sound, have_same_start, locate, low_band
from dstts.tools.tune.recordings import Excerpt, Scan, UnreadableRecording, decoding
from dstts.tools.tune.state import Cue, Gap, Record, State

_MAX_PADDING_SECONDS = 0.25  # A lossy encoder adds at most this much silence.
_DISTINCTIVE_SECONDS = 15  # Shorter recordings often have the same length by chance.
_MAX_COMPARED = 3  # This limits the comparisons per duration, since some tools cut all files to one length.
_MAX_SEARCH_SIZE = 500_000  # This limits the number of missing clips times the seconds of new recordings.


@dataclass(eq=False)
class InputRecording:
    """Hold one recording from the command's input, with its transcripts and its record in the saved state."""

    audio: AudioFile
    parts: list[Excerpt]  # These are the recording's excerpts that have a transcript.
    record: Record
    is_known: bool = False
    located: dict[str, float] = field(default_factory=dict)  # Earlier clips were found in it at these times.
    replaces: list[Record] = field(default_factory=list)  # It is an edited version of these recordings.

    @property
    def cues(self) -> list[Cue]:
        return [part.cue for part in self.parts]

    @property
    def labels(self) -> list[tuple[str, str]]:
        return [(part.speaker, part.language) for part in self.parts]

    @cached_property
    def stem(self) -> str:
        return _stem(self.audio.path.name)


def identify(scan: Scan, state: State, console: Console) -> list[InputRecording]:
    """Hash the input audio to find the distinct recordings, and match each with its record from earlier runs, if any.

    Duplicates and unreadable files are added to `scan.unusable`.
    """
    by_file: dict[tuple[Path, object], list[Excerpt]] = defaultdict(list)
    for excerpt in scan.excerpts:
        by_file[excerpt.whole.path, excerpt.whole.embedded].append(excerpt)
    by_checksum = {record.checksum: record for record in state.recordings}
    checksum_of = cache(files.checksum)
    by_sound: dict[str, list[InputRecording]] = defaultdict(list)
    with console.progress("identifying recording", len(by_file)) as bar:
        for parts in by_file.values():
            audio = parts[0].whole
            row = f", row {audio.embedded.row + 1}" if audio.embedded else ""
            try:
                with decoding():
                    with files.reading(audio.path):
                        checksum = checksum_of(audio.path) + row
                    known = by_checksum.get(checksum)
                    sound, seconds = (known.sound, known.seconds) if known and known.sound else hash_sound(audio)
            except UnreadableRecording as error:
                scan.unusable.append(Gap(str(error), audio.seconds))
                continue
            if known:
                known.sound = sound
            # The state is stored as UTF-8, which a file's name need not be.
            place = os.fsencode(os.path.relpath(audio.path, state.out)).decode(errors="replace") + row
            record = Record(place=place, checksum=checksum, sound=sound, seconds=seconds)
            transcribed = {part.cue[1:]: part for part in reversed(parts) if part.cue.text}
            by_sound[sound].append(
                InputRecording(audio, sorted(transcribed.values(), key=lambda part: part.cue.start), record)
            )
            bar.advance(1)

    records = _merge_duplicate_records(state)
    distinct = [_choose_copy(copies, records.get(sound), scan) for sound, copies in by_sound.items()]
    return _without_conversions(distinct, scan)


def _without_conversions(inputs: Sequence[InputRecording], scan: Scan) -> list[InputRecording]:
    """Leave out a new file that is a lossy conversion of another input, such as talk.mp3 beside talk.wav.

    Lossy encoding changes the samples, so hashes cannot find such copies. Files are compared by cross-correlation if
    they have the same name, or if they are long and have the same duration.
    """
    by_length: dict[int, list[InputRecording]] = defaultdict(list)
    by_name: dict[str, list[InputRecording]] = defaultdict(list)
    copies = set()

    def preference(recording: InputRecording) -> tuple[bool, bool, bool]:
        is_lossy = recording.audio.path.suffix.lower() not in (".wav", ".flac")
        return not recording.is_known, not recording.parts, is_lossy

    for recording in sorted(inputs, key=preference):
        length = round(recording.audio.seconds)
        same_length = [other for near in (length - 1, length, length + 1) for other in by_length[near][:_MAX_COMPARED]]
        others = [] if recording.is_known or recording.audio.embedded else by_name[recording.stem] + same_length
        if original := next((other for other in others if _is_conversion(recording.audio, other.audio)), None):
            scan.unusable.append(_copy_gap(recording, original))
            copies.add(recording)
        else:
            by_name[recording.stem].append(recording)
            if length > _DISTINCTIVE_SECONDS:
                by_length[length].append(recording)
    return [recording for recording in inputs if recording not in copies]


def _is_conversion(audio: AudioFile, original: AudioFile) -> bool:
    has_same_length = abs(audio.seconds - original.seconds) <= _MAX_PADDING_SECONDS
    return audio.path.suffix != original.path.suffix and has_same_length and have_same_start(audio, original)


def _copy_gap(copy: InputRecording, original: InputRecording) -> Gap:
    return Gap(f"{copy.audio.path}: it is a copy of {original.audio.path}.", copy.audio.seconds)


def _merge_duplicate_records(state: State) -> dict[str, Record]:
    """Merge the records that have the same audio hash, and return all records by that hash.

    Version 1 of the state could hold the same audio twice, from files with different bytes.
    """
    records: dict[str, Record] = {}
    for record in state.recordings:
        first = records.setdefault(record.sound or record.checksum, record)
        if first is not record:
            first.clips += record.clips
            first.recipe = None
    state.recordings = list(records.values())
    return records


def _choose_copy(copies: Sequence[InputRecording], known: Record | None, scan: Scan) -> InputRecording:
    """Choose one of several files with identical audio: one with a transcript first, then the one used before."""
    chosen = max(copies, key=lambda copy: (bool(copy.parts), bool(known and known.place == copy.record.place)))
    scan.unusable += [_copy_gap(copy, chosen) for copy in copies if copy is not chosen]
    if known is None:
        return chosen
    known.place = chosen.record.place
    known.checksum = chosen.record.checksum
    known.seconds = chosen.record.seconds
    return replace(chosen, record=known, is_known=True)


def missing_records(state: State, inputs: Iterable[InputRecording]) -> list[Record]:
    """Return the records of the earlier recordings that are no longer among the inputs."""
    present = {id(recording.record) for recording in inputs}
    return [record for record in state.recordings if id(record) not in present]


def trace_edits(inputs: Sequence[InputRecording], state: State) -> None:
    """Find out which new recordings are edited or converted versions of earlier ones that are no longer in the input.

    The audio of each new recording is searched for the clips that were cut from those earlier recordings.
    """
    missing = missing_records(state, inputs)
    new = [recording for recording in inputs if not recording.is_known]
    by_name = defaultdict(list)
    for record in missing:
        by_name[_name(record)].append(record)
    read_clip = cache(lambda file: low_band(AudioFile.open(state.folder / file)))
    finders: dict[str, InputRecording] = {}  # This maps each clip that was found to the recording that has it.

    def search(recording: InputRecording, records: Sequence[Record]) -> None:
        unfound = (clip for record in records for clip in record.clips if clip.file not in finders)
        clips = [clip for clip in unfound if (state.folder / clip.file).exists()]
        if not clips:
            return
        clip_signals = [(read_clip(clip.file), clip.start) for clip in clips]
        try:
            signal = low_band(recording.audio)
        except UserError:  # Cutting the recording will fail in the same way, and report the error.
            return
        for clip, start in zip(clips, locate(clip_signals, signal), strict=True):
            if start is not None:
                recording.located[clip.file] = start
                finders[clip.file] = recording

    for recording in new:
        search(recording, by_name[_name(recording.record)])
    rest = [recording for recording in new if not recording.located]
    lost = sum(clip.file not in finders for record in missing for clip in record.clips)
    if lost * sum(recording.record.seconds for recording in rest) <= _MAX_SEARCH_SIZE:
        for recording in rest:
            search(recording, missing)

    places = {recording.record.place: recording for recording in new}
    for record in missing:
        found = [finders[clip.file] for clip in record.clips if clip.file in finders]
        if 2 * len(found) > len(record.clips):
            found[0].replaces.append(record)
        elif record.place in places:
            places[record.place].replaces.append(record)


def _name(record: Record) -> str:
    return _stem(Path(record.place).name).casefold()


def _stem(name: str) -> str:
    return name[: len(name) - len(audio_ending(name))]

"""Assign a speaker to each new clip, and leave out the clips that have another voice or music."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from dstts import files
from dstts.audio.files import AudioFile
from dstts.console import Console
from dstts.data.readers.sidecar import speakers_by_folder
from dstts.errors import UserError
from dstts.tools.screening.problems import screen
from dstts.tools.screening.profile import VERSION, Profile, Profiler
from dstts.tools.screening.speakers import Speaker, main_speaker
from dstts.tools.tune.csv_list import plain_text
from dstts.tools.tune.lists import Lists
from dstts.tools.tune.state import Clip, ClipProblem, Record

_MAX_REFERENCES = 100  # At most this many listed clips are measured to characterise a known speaker.
_MIN_FRACTION = 0.1  # A subfolder needs this fraction of the largest one's duration to become a second voice.


class Profiles:
    """Compute the acoustic profiles that screening needs, and cache them on disk by each audio file's checksum."""

    def __init__(self, cache_folder: Path) -> None:
        self.profiler = Profiler()
        self.of = cache(self._load_or_measure)
        self._folder = cache_folder / f"profiles-{VERSION}"

    def _load_or_measure(self, path: Path) -> Profile:
        stored = self._folder / f"{files.checksum(path)}.json"
        if stored.exists():
            return Profile.from_json(files.read_json(stored))
        profile = self.profiler(AudioFile.open(path))
        if not self.profiler.skipped:
            files.write_bytes(stored, json.dumps(profile.to_json()).encode())
        return profile


def rename_speaker(name: str, lists: Lists) -> None:
    """Rename the dataset's only speaker to the --speaker name, in a run that adds no new recordings."""
    written = {clip.cells.speaker for clip in lists.state.clips}
    listed = {entry.cells.speaker for entry in lists.main.rows.values()}
    is_known = name.casefold() in map(str.casefold, written | listed)
    if listed == {name} or (name in written | listed and name in lists.state.asked_speakers):
        return
    names = f"--speaker is '{name}', but {lists.main.path} names {', '.join(sorted(listed))}."
    if is_known and {speaker.casefold() for speaker in listed} != {name.casefold()}:
        raise UserError(f"{names} For that speaker alone, edit the rows there, or choose another --out.")
    if len(listed) > 1 or not listed <= written:
        raise UserError(f"{names} Rename them there.")
    for clip in lists.state.clips:
        if clip.cells.speaker in listed:
            lists.update_cells(clip, clip.cells._replace(speaker=name))
    lists.state.speaker = name


class Voices:
    """Compare the voices in new clips with the speakers that the dataset already has."""

    def __init__(self, lists: Lists, profiles: Profiles, console: Console) -> None:
        self._state = state = lists.state
        self._lists = lists
        self._profiles = profiles
        self._console = console
        self._subfolders = speakers_by_folder({self._folder(record) for record in state.recordings})
        self._listed: dict[str, list[Path]] = defaultdict(list)
        guests = {clip.file: lists.current_name(clip.cells.speaker) for clip in state.clips if clip.brought_back}
        for file, entry in lists.main.rows.items():
            # Another person's clip that the user restored under this name must not define the speaker's voice.
            if (state.folder / file).is_file() and guests.get(file) != entry.cells.speaker:
                self._listed[entry.cells.speaker or lists.current_name(state.speaker)].append(state.folder / file)

    def assign_speakers(self, new: Sequence[tuple[Record, Clip]]) -> None:
        """Give each unlabelled clip the known speaker that its folder sounds like, or else the default speaker."""
        unnamed: dict[str, list[Clip]] = defaultdict(list)
        labelled: dict[str, list[Clip]] = defaultdict(list)
        for record, clip in new:
            if clip.cells.speaker:
                labelled[clip.cells.speaker].append(clip)
            else:
                unnamed[self._subfolders.get(self._folder(record), "")].append(clip)
        if not unnamed:
            return
        if self._listed or labelled:
            known = {name: self._speaker(clips) for name, clips in labelled.items()}
            known |= {name: main_speaker(self._references(name)) for name in self._listed}
            names = {folder: self._recognise(self._speaker(clips), known) for folder, clips in unnamed.items()}
        else:
            names = self._people_by_folder(unnamed)
        for folder, clips in unnamed.items():
            for clip in clips:
                clip.cells = clip.cells._replace(speaker=names.get(folder) or self._state.speaker)

    def _people_by_folder(self, folders: dict[str, list[Clip]]) -> dict[str, str]:
        """Map each subfolder of a new dataset to a speaker name, or return nothing if all hold the same person."""
        largest = max(map(_seconds, folders.values()))
        people: dict[str, Speaker | None] = {}
        names = {}
        for folder, clips in sorted(folders.items(), key=lambda item: -_seconds(item[1])):
            speaker = self._speaker(clips)
            names[folder] = self._recognise(speaker, people)
            if speaker and not names[folder] and _seconds(clips) >= _MIN_FRACTION * largest:
                names[folder] = plain_text(folder.strip(".")) or self._state.speaker
                people[names[folder]] = speaker
        if len(people) < 2:
            return {}
        self._state.speaker = next(iter(people))
        self._console.say("the subfolders hold different people, so each becomes a voice with its folder's name")
        return names

    def screen(self, new: Sequence[tuple[Record, Clip]], keep_all: bool) -> None:
        """Mark the new clips that hold music, no speech or another person's voice as left out, or as flawed."""
        groups: dict[str, list[Clip]] = defaultdict(list)
        in_own_folder: dict[str, list[Clip]] = defaultdict(list)
        for record, clip in new:
            name = self._lists.current_name(clip.cells.speaker)
            groups[name].append(clip)
            if self._subfolders.get(self._folder(record), "").casefold() == name.casefold():
                in_own_folder[name].append(clip)
        for name, clips in groups.items():
            references = self._references(name)
            established = main_speaker(references) or self._speaker(in_own_folder[name])
            problems = screen([self._profile(clip) for clip in clips], established)
            kinds = Counter(problem.kind for problem in problems + screen(references, established) if problem)
            # A problem that most clips have is tolerated, since little would be left to train on otherwise.
            tolerated = [kind for kind in ("music", "no_speech") if 2 * kinds[kind] > len(clips) + len(references)]
            for clip, problem in zip(clips, problems, strict=True):
                if problem is None or clip.left_out:
                    continue
                if problem.kind == "no_speech" and clip.by_whisper:
                    clip.cells = clip.cells._replace(text="")  # Whisper has invented this text.
                    clip.left_out = ClipProblem(*problem)
                elif keep_all or problem.kind in tolerated:
                    clip.flaws.append(ClipProblem(*problem))
                else:
                    clip.left_out = ClipProblem(*problem)

    def _recognise(self, speaker: Speaker | None, known: dict[str, Speaker | None]) -> str:
        """Return the name of the known speaker who sounds most like `speaker`, or "" if none is close enough."""
        if speaker is None:
            return ""
        alike = {name: other.voice for name, other in known.items() if other and other.voice.resembles(speaker.voice)}
        name = max(alike, key=lambda name: alike[name].similarity(speaker.voice), default="")
        return self._state.speaker if name == self._lists.current_name(self._state.speaker) else name

    def _speaker(self, clips: Sequence[Clip]) -> Speaker | None:
        return main_speaker([self._profile(clip) for clip in clips])

    def _profile(self, clip: Clip) -> Profile:
        return self._profiles.of(self._state.work / clip.file)

    def _references(self, name: str) -> list[Profile]:
        """Return the acoustic measurements of an evenly spaced sample of a speaker's clips in metadata.csv."""
        paths = self._listed.get(name, [])
        return [self._profiles.of(path) for path in paths[:: 1 + len(paths) // _MAX_REFERENCES]]

    def _folder(self, record: Record) -> str:
        return str(Path(self._state.path_of(record)).parent)


def _seconds(clips: Sequence[Clip]) -> float:
    return sum(clip.seconds for clip in clips)

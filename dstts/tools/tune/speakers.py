"""Deciding whose voice each new clip is, and leaving out other voices and music."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from dstts import files
from dstts.audio.files import AudioFile
from dstts.console import Console
from dstts.data.readers.sidecar import speakers_by_folder
from dstts.errors import UserError
from dstts.tools.screening.problems import screen
from dstts.tools.screening.profile import VERSION, Profile, Profiler
from dstts.tools.screening.speakers import Speaker, main_speaker
from dstts.tools.tune.accounts import place_of
from dstts.tools.tune.ledger import Clip, Finding, Ledger, Recording
from dstts.tools.tune.lists import Lists
from dstts.tools.tune.sheet import plain_text

_MOST_REFERENCES = 100  # listed clips that stand for an established speaker
_LEAST_FRACTION = 0.1  # of the main speaker's time. With less, a subfolder's person is no second voice.


class Profiles:
    """Measures clips, and caches the results by the files' bytes."""

    def __init__(self, cache: Path) -> None:
        self.profiler = Profiler()
        self._folder = cache / f"profiles-{VERSION}"
        self._known: dict[Path, Profile] = {}

    def __call__(self, path: Path) -> Profile:
        if path not in self._known:
            self._known[path] = self._load_or_measure(path)
        return self._known[path]

    def _load_or_measure(self, path: Path) -> Profile:
        stored = self._folder / f"{files.checksum(path)}.json"
        if stored.exists():
            return Profile.from_json(files.read_json(stored))
        profile = self.profiler(AudioFile.open(path))
        if not self.profiler.skipped:
            files.write_bytes(stored, json.dumps(profile.to_json()).encode())
        return profile


def rename_speaker(name: str, ledger: Ledger, lists: Lists) -> None:
    """Apply --speaker to a dataset that gets no new clips."""
    offered = {clip.cells.speaker for clip in ledger.clips}
    listed = {entry.cells.speaker for entry in lists.main.rows.values()}
    is_known = name.casefold() in map(str.casefold, offered | listed)
    if listed == {name} or (name in offered | listed and name in ledger.asked_speakers):
        return
    names = f"--speaker is '{name}', but {lists.main.path} names {', '.join(sorted(listed))}."
    if is_known and {speaker.casefold() for speaker in listed} != {name.casefold()}:
        raise UserError(f"{names} For that speaker alone, edit the rows there, or choose another --out.")
    if len(listed) > 1 or not listed <= offered:
        raise UserError(f"{names} Rename them there.")
    for clip in ledger.clips:
        if clip.cells.speaker in listed:
            lists.offer(clip, clip.cells._replace(speaker=name))
    ledger.speaker = name


class Voices:
    """The speakers of the list, and of the clips that are about to join it."""

    def __init__(self, ledger: Ledger, lists: Lists, profiles: Profiles, console: Console) -> None:
        self._ledger = ledger
        self._lists = lists
        self._profiles = profiles
        self._console = console
        self._subfolders = speakers_by_folder({self._folder(record) for record in ledger.recordings})
        self._listed: dict[str, list[Path]] = defaultdict(list)
        guests = {clip.file: lists.current_name(clip.cells.speaker) for clip in ledger.clips if clip.brought_back}
        for file, entry in lists.main.rows.items():
            # A guest who was brought back under the speaker's name must not become the speaker.
            if (lists.folder / file).is_file() and guests.get(file) != entry.cells.speaker:
                self._listed[entry.cells.speaker or lists.current_name(ledger.speaker)].append(lists.folder / file)

    def name(self, new: Sequence[tuple[Recording, Clip]]) -> None:
        """Give a speaker to each clip that has no label: a known one whom it sounds like, or else the usual one."""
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
                clip.cells = clip.cells._replace(speaker=names.get(folder) or self._ledger.speaker)

    def _people_by_folder(self, folders: dict[str, list[Clip]]) -> dict[str, str]:
        """Name the speakers of a new dataset after its subfolders, if those hold different people."""
        largest = max(map(_seconds, folders.values()))
        people: dict[str, Speaker | None] = {}
        names = {}
        for folder, clips in sorted(folders.items(), key=lambda item: -_seconds(item[1])):
            speaker = self._speaker(clips)
            names[folder] = self._recognise(speaker, people)
            if speaker and not names[folder] and _seconds(clips) >= _LEAST_FRACTION * largest:
                names[folder] = plain_text(folder.strip(".")) or self._ledger.speaker
                people[names[folder]] = speaker
        if len(people) < 2:
            return {}
        self._ledger.speaker = next(iter(people))
        self._console.say("the subfolders hold different people, so each becomes a voice with its folder's name")
        return names

    def screen(self, new: Sequence[tuple[Recording, Clip]], keep_all: bool) -> None:
        """Mark the clips that are not their speaker's speech."""
        groups: dict[str, list[Clip]] = defaultdict(list)
        in_own_folder: dict[str, list[Clip]] = defaultdict(list)
        for record, clip in new:
            name = self._lists.current_name(clip.cells.speaker)
            groups[name].append(clip)
            if self._subfolders.get(self._folder(record), "").casefold() == name.casefold():
                in_own_folder[name].append(clip)
        for name, own in groups.items():
            profiles = [self._profile(clip) for clip in own]
            references = self._references(name)
            established = main_speaker(references) or self._speaker(in_own_folder[name])
            problems = screen(profiles, established)
            kinds = Counter(problem.kind for problem in problems + screen(references, established) if problem)
            # If most clips have music, or an unusual voice that is not taken for speech, little else would be left.
            tolerated = [kind for kind in ("music", "no_speech") if 2 * kinds[kind] > len(profiles + references)]
            for clip, problem in zip(own, problems, strict=True):
                if problem is None or clip.left_out:
                    continue
                if problem.kind == "no_speech" and clip.by_whisper:
                    clip.cells = clip.cells._replace(text="")  # Whisper has invented it.
                    clip.left_out = Finding(*problem)
                elif keep_all or problem.kind in tolerated:
                    clip.flaws.append(Finding(*problem))
                else:
                    clip.left_out = Finding(*problem)

    def _recognise(self, speaker: Speaker | None, known: dict[str, Speaker | None]) -> str:
        """Return the known speaker who sounds most like this one, or nothing if none resembles them."""
        if speaker is None:
            return ""
        alike = {name: other.voice for name, other in known.items() if other and other.voice.resembles(speaker.voice)}
        name = max(alike, key=lambda name: alike[name].similarity(speaker.voice), default="")
        return self._ledger.speaker if name == self._lists.current_name(self._ledger.speaker) else name

    def _speaker(self, clips: Sequence[Clip]) -> Speaker | None:
        return main_speaker([self._profile(clip) for clip in clips])

    def _profile(self, clip: Clip) -> Profile:
        return self._profiles(self._lists.work / clip.file)

    def _references(self, name: str) -> list[Profile]:
        paths = self._listed.get(name, [])
        return [self._profiles(path) for path in paths[:: 1 + len(paths) // _MOST_REFERENCES]]

    def _folder(self, record: Recording) -> str:
        return str(Path(place_of(record, self._lists.folder.parent)).parent)


def _seconds(clips: Sequence[Clip]) -> float:
    return sum(clip.seconds for clip in clips)

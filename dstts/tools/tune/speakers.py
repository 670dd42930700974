"""Deciding whose voice each new clip is, and leaving out other voices and music."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dstts import files
from dstts.audio.files import AudioFile
from dstts.console import Console
from dstts.data.readers.sidecar import speakers_by_folder
from dstts.errors import UserError
from dstts.tools.screening.problems import recording_problems, screen
from dstts.tools.screening.profile import VERSION, Profile, Profiler
from dstts.tools.screening.speakers import main_speaker, same_person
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
    if name in offered | listed:
        return
    if len(listed) > 1 or not listed <= offered:
        raise UserError(
            f"--speaker is '{name}', but {lists.main.path} names {', '.join(sorted(listed))}. Rename them there."
        )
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
        self._listed: dict[str, list[Path]] = defaultdict(list)
        for file, entry in lists.main.rows.items():
            if (lists.folder / file).is_file():
                self._listed[entry.cells.speaker or lists.current_name(ledger.speaker)].append(lists.folder / file)

    def name(self, new: Sequence[tuple[Recording, Clip]]) -> None:
        """Give a speaker to each clip that has no label. Subfolders are different speakers only if they sound so."""
        folders = speakers_by_folder({_folder(record) for record in self._ledger.recordings})
        groups: dict[str, list[Clip]] = defaultdict(list)
        voices = {name: self._references(name) for name in self._listed}
        for record, clip in new:
            if not clip.cells.speaker:
                groups[folders.get(_folder(record), "")].append(clip)
            elif clip.cells.speaker not in self._listed:
                voices.setdefault(clip.cells.speaker, []).append(self._profile(clip))

        is_first = not voices
        by_size = sorted(groups, key=lambda folder: -_seconds(groups[folder]))
        names = {}
        for folder in by_size:
            profiles = [self._profile(clip) for clip in groups[folder]]
            names[folder] = self._recognise(profiles, voices)
            is_large = _seconds(groups[folder]) >= _LEAST_FRACTION * _seconds(groups[by_size[0]])
            if is_first and not names[folder] and is_large and main_speaker(profiles):
                names[folder] = plain_text(folder.strip(".")) or self._ledger.speaker
                voices[names[folder]] = profiles
        if is_first and len(voices) > 1:
            self._ledger.speaker = next(iter(voices))
            self._console.say(f"the subfolders hold different people, so these are the voices: {', '.join(voices)}")
        elif is_first:
            names = {}
        for folder, clips in groups.items():
            for clip in clips:
                clip.cells = clip.cells._replace(speaker=names.get(folder) or self._ledger.speaker)

    def screen(self, clips: Sequence[Clip], keep_all: bool) -> None:
        """Mark the clips that are not their speaker's speech, and note the noise of the others."""
        groups: dict[str, list[Clip]] = defaultdict(list)
        for clip in clips:
            groups[self._lists.current_name(clip.cells.speaker)].append(clip)
        for name, own in groups.items():
            profiles = [self._profile(clip) for clip in own]
            references = self._references(name)
            established = main_speaker(references)
            problems = screen(profiles, established)
            verdicts = problems + screen(references, established)
            wordless = sum(bool(problem and problem.kind == "no_speech") for problem in verdicts)
            # If most of what the user has transcribed is judged not to be speech, then it is meant to sound so.
            trusts_transcripts = keep_all or 2 * wordless > len(verdicts)
            for clip, profile, problem in zip(own, profiles, problems, strict=True):
                clip.flaws = [Finding(*flaw) for flaw in recording_problems(profile)]
                if problem is None or clip.left_out:
                    continue
                if problem.kind == "no_speech" and clip.by_whisper:
                    clip.cells = clip.cells._replace(text="")  # Whisper has invented it.
                    clip.left_out = Finding(*problem)
                elif keep_all or (problem.kind == "no_speech" and trusts_transcripts):
                    clip.flaws.append(Finding(*problem))
                else:
                    clip.left_out = Finding(*problem)

    def _recognise(self, profiles: Sequence[Profile], voices: dict[str, list[Profile]]) -> str:
        usual = self._lists.current_name(self._ledger.speaker)
        for name in sorted(voices, key=lambda name: name != usual):
            if main_speaker(profiles) and main_speaker(voices[name]) and same_person(profiles, voices[name]):
                return self._ledger.speaker if name == usual else name
        return ""

    def _profile(self, clip: Clip) -> Profile:
        return self._profiles(self._lists.work / clip.file)

    def _references(self, name: str) -> list[Profile]:
        paths = self._listed.get(name, [])
        return [self._profiles(path) for path in paths[:: 1 + len(paths) // _MOST_REFERENCES]]


def _folder(record: Recording) -> str:
    return str(Path(record.place).parent)


def _seconds(clips: Sequence[Clip]) -> float:
    return sum(clip.seconds for clip in clips)

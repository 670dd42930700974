"""The dataset that `dstts tune` keeps. A recording enters it once, so people's corrections to its list last."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dstts import files
from dstts.config.segmenting import WHISPER
from dstts.console import Console, format_table
from dstts.data.listing import read_dataset
from dstts.data.readers.locator import TUNED, audio_ending
from dstts.errors import UserError, some
from dstts.tools.segment.dataset import HEADER, LEFT_OUT, LIST
from dstts.tools.segment.pieces import CLIPS, clips_among, free_name, one_cell, speaker_name
from dstts.tools.tune.clips import ClipMaker, needs_whisper
from dstts.tools.tune.recordings import Findings, Found

FOLDER, EARLIER_LIST = "dataset", "metadata.before"
FORMAT, FORMAT_VERSION = "dstts-recordings", 1
_HEADER, _SAVE_SECONDS = f"{HEADER}|language", 10


class Entry(BaseModel):
    """What has become of one recording. The times are in seconds."""

    place: str
    transcript: str  # that it came with
    name: str
    speaker: str
    language: str
    texts: dict[str, str]  # by clip
    left_out: list[tuple[str, float]]
    seconds: float
    in_clips: float
    by_whisper: float


class Ledger(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    speaker: str = ""  # of the recordings that name none
    language: str = ""
    entries: dict[str, Entry] = {}  # by the recording's content
    unlisted: list[str] = []  # the entries that the list does not have yet
    outdated: list[str] = []  # the clips that it still has, of recordings that were taken again


@dataclass(frozen=True)
class Options:
    whisper: str = WHISPER
    language: str | None = None
    speaker: str | None = None


class TunedDataset:
    def __init__(self, out: Path, options: Options, console: Console) -> None:
        self.folder, self._path, self._options, self._console = out / FOLDER, out / TUNED, options, console
        self._make_clips = ClipMaker(self.folder, options.whisper, console)
        try:
            has_begun = self._path.exists() and self.folder.exists()
            stored = files.read_versioned(self._path, FORMAT, FORMAT_VERSION) if has_begun else {}
            self._ledger = Ledger.model_validate(stored)
        except ValidationError as error:
            raise UserError(f"{self._path} is damaged. Choose another --out.") from error
        self._save()

    @property
    def clips(self) -> list[str]:
        return [name for entry in self._ledger.entries.values() for name in entry.texts]

    @property
    def language(self) -> str:
        return self._ledger.language

    def update(self, findings: Findings) -> None:
        """Take in the recordings that are new, or that have another transcript than they had."""
        entries, checksum = self._ledger.entries, cache(files.checksum)
        given, unusable = dict[str, Found](), list(findings.unusable)
        for found in findings.recordings:
            with files.reading(found.audio.path):
                first = given.setdefault(f"{checksum(found.audio.path)}{found.part}", found)
            if first is not found:
                unusable.append((f"{found.place}: it is a copy of {first.place}.", found.audio.seconds))
        gone = {entry.place: key for key, entry in entries.items() if key not in given}
        if gone and len(gone) == len(entries) and not any(found.place in gone for found in given.values()):
            raise UserError(f"{self.folder.parent} was made from other recordings. Give those too, or another --out.")
        due = {key: found for key, found in given.items() if self._is_due(key, found)}
        with files.writing(self.folder):
            (self.folder / CLIPS).mkdir(parents=True, exist_ok=True)
            if due:
                self._listed()  # If the list cannot take more rows, that shows before the work.
                self._settle_language(list(given.values()))
                self._take_in(due, self._speakers(findings.recordings), gone)
            self._write_list()
            self._account(unusable)
        if gone:
            self._console.warn(
                f"{some(list(gone), 3)} is no longer among the recordings, but its clips stay. To drop them, delete "
                f"their lines from {self.folder / LIST}."
            )

    def _is_due(self, key: str, found: Found) -> bool:
        entry = self._ledger.entries.get(key)
        if entry is None or self._options.language not in (None, entry.language):
            return True
        return found.text not in ("", entry.transcript)

    def _settle_language(self, recordings: Sequence[Found]) -> None:
        stated = Counter(found.language for found in recordings if found.language)
        known = self._options.language or self._ledger.language or max(stated, key=stated.__getitem__, default="")
        to_hear = list(filter(needs_whisper, recordings))
        self._ledger.language = known or (self._make_clips.language_of(to_hear) if to_hear else "en")
        if not known:
            self._console.say(f"the recordings are taken to be in '{self.language}'. If they are not, give --language.")

    def _speakers(self, recordings: Sequence[Found]) -> Callable[[Found], str]:
        """They are of one person, unless their lists name several."""
        given, ledger = self._options.speaker, self._ledger
        named = [name for name in dict.fromkeys(one_cell(found.speaker) for found in recordings) if name]
        usual = named[0] if len(named) == 1 else self.folder.parent.name
        ledger.speaker = ledger.speaker or speaker_name(given or usual)
        if len(named) > 1 and not given:
            return lambda found: one_cell(found.speaker) or ledger.speaker
        self._console.say(f"the recordings are taken to be of one speaker, '{given or ledger.speaker}'")
        return lambda found: given or ledger.speaker

    def _take_in(self, due: Mapping[str, Found], speaker_of: Callable[[Found], str], gone: dict[str, str]) -> None:
        """A recording in the place of one that is gone has been edited, and replaces it."""
        ledger, saved_at = self._ledger, time.monotonic()
        taken = {entry.name.casefold() for entry in ledger.entries.values()}
        try:
            for number, (key, found) in enumerate(due.items(), start=1):
                earlier = key if key in ledger.entries else gone.pop(found.place, None)
                name = ledger.entries[earlier].name if earlier else free_name(_stem(found), taken)
                entry = self._entry(found, name, ledger.entries[earlier].speaker if earlier else speaker_of(found))
                ledger.outdated += ledger.entries.pop(earlier).texts if earlier else ()
                ledger.entries[key] = entry
                ledger.unlisted.append(key)
                taken.add(name.casefold())
                if time.monotonic() - saved_at > _SAVE_SECONDS:
                    self._save()
                    self._console.say(f"{number} of {len(due)} recordings are prepared")
                    saved_at = time.monotonic()
        finally:
            self._save()

    def _entry(self, found: Found, name: str, speaker: str) -> Entry:
        language = self._options.language or found.language or self.language
        pieces, by_whisper = self._make_clips(found, name, language)
        clips = clips_among(pieces)
        for clip in clips:  # before the ledger says that it is there
            files.sync(self.folder / clip.name)
        return Entry(
            place=found.place,
            transcript=found.text,
            name=name,
            speaker=speaker,
            language=language,
            texts={clip.name: clip.text for clip in clips},
            left_out=[
                (os.fsencode(str(each)).decode(errors="replace"), each.seconds) for each in pieces if each.span.problem
            ],
            seconds=found.audio.seconds,
            in_clips=sum(clip.seconds for clip in clips),
            by_whisper=by_whisper,
        )

    def _listed(self) -> list[str]:
        """The list's rows in the form that new ones get, also if a spreadsheet has saved it in another."""
        path = self.folder / LIST
        header, *rows = files.read_lines(path) if path.exists() else [_HEADER]
        if header == _HEADER:
            return rows
        listing = read_dataset(path, self.language, self._ledger.speaker, cache=self.folder.parent / "cache")
        if listing.rejected:
            raise UserError(f"to add recordings, first mend or delete this row: {listing.rejected[0]}")
        if listing.mapping.keys() - {"audio", "text", "speaker", "language"}:
            raise UserError(f"recordings cannot be added to {path}, since it has times. Remove those columns.")
        return [_row(clip.name, clip.text, clip.speaker, clip.language) for clip in listing.clips]

    def _write_list(self) -> None:
        """Doing it twice does no harm, so a kill may come at any point."""
        ledger, path = self._ledger, self.folder / LIST
        if not ledger.unlisted:
            return
        entries = [ledger.entries[key] for key in ledger.unlisted if key in ledger.entries]
        new = {
            name: _row(name, text, each.speaker, each.language) for each in entries for name, text in each.texts.items()
        }
        replaced = {*ledger.outdated, *new}
        lines = [_HEADER, *(row for row in self._listed() if row.partition("|")[0] not in replaced), *new.values()]
        if path.exists() and set(files.read_lines(path)) - set(lines):
            files.write_bytes(self.folder / EARLIER_LIST, path.read_bytes())
            self._console.say(f"some lines of {path} are made anew. {EARLIER_LIST} beside it has what they were.")
        files.write_bytes(path, "".join(f"{row}\n" for row in lines).encode())
        for clip in (self.folder / CLIPS).iterdir():
            if f"{CLIPS}/{clip.name}" in replaced and f"{CLIPS}/{clip.name}" not in new:
                clip.unlink()
        ledger.unlisted, ledger.outdated = [], []
        self._save()

    def _account(self, unusable: Sequence[tuple[str, float]]) -> None:
        entries, report = self._ledger.entries.values(), self.folder / LEFT_OUT
        left_out = [*unusable, *(part for entry in entries for part in entry.left_out)]
        total = sum(entry.seconds for entry in entries) + sum(seconds for _, seconds in unusable)
        in_clips, by_whisper = sum(entry.in_clips for entry in entries), sum(entry.by_whisper for entry in entries)
        lost = sum(seconds for _, seconds in left_out)
        parts = {
            "in clips, with your transcripts": in_clips - by_whisper,
            "in clips, with Whisper's": by_whisper,
            "pauses between clips": total - in_clips - lost,
            "left out": lost,
            "all": total,
        }
        rows = [[title, f"{max(0, seconds) / 60:.1f}"] for title, seconds in parts.items()]
        self._console.say(
            format_table([[f"{len(entries)} recording(s) gave {len(self.clips)} clip(s)", "minutes"], *rows])
        )
        files.remove(report)
        if left_out:
            files.write_bytes(report, os.fsencode("".join(f"{what}\n" for what, _ in left_out)))
            self._console.warn(f"{len(left_out)} part(s) are left out, all listed in {report}. {left_out[0][0]}")

    def _save(self) -> None:
        files.write_bytes(self._path, files.to_json(self._ledger.model_dump(mode="json")))


def _row(name: str, text: str, speaker: str, language: str) -> str:
    return "|".join([name, one_cell(text), one_cell(speaker), language])


def _stem(found: Found) -> str:
    name = found.audio.path.name
    return name[: len(name) - len(audio_ending(name))]

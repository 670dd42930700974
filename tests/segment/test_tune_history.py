"""Test that random sequences of edits and reruns of `dstts tune` lose no edit, and count every second of audio."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest
import soundfile
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from dstts.console import Console
from dstts.data.readers.spreadsheets import escape_cell
from dstts.tools.tune import summary
from tests.support import tuning
from tests.support.tuning import GUESTS, SECONDS, SLOT, Table, heard, listed, record

ANY = st.integers(0, 99)
TEXTS = st.sampled_from(['She said "no", Zoë; twice.', "=HYPERLINK(A1)", "- Yes", "007", "'Tis so.", "Plain."])


@dataclass
class Source:
    path: Path
    numbers: list[int]
    delay: float = 0
    version: int = 0  # This is its transcript's version, or 0 if it has none.
    margin: float = 0  # Its subtitles have this margin around each utterance.
    exists: bool = True

    @property
    def seconds(self):
        return SECONDS if len(self.numbers) == 1 else SLOT * len(self.numbers)

    @property
    def transcript(self):
        return self.path.with_suffix(".txt" if len(self.numbers) == 1 else ".srt")

    def text(self, number):
        return f"Written number {number}, version {self.version}." if self.version else heard(number)

    def write_transcript(self):
        if self.version and len(self.numbers) == 1:
            self.transcript.write_text(self.text(self.numbers[0]))
        elif self.version:
            starts = {number: 0.5 + self.delay + SLOT * place for place, number in enumerate(self.numbers)}
            cues = [(start, start + SECONDS + self.margin, self.text(number)) for number, start in starts.items()]
            tuning.write_subtitles(self.transcript, cues)


class Killed(BaseException):
    pass


class History(RuleBasedStateMachine):
    console = None

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.names = count()
        self.recordings = self.root / "recs"
        self.out = self.root / "voice"
        self.sources = []
        self.own = iter(range(80))
        self.guests = iter(GUESTS)
        self.speaker = "voice"
        self.texts = {}  # what the user has typed, by utterance
        self.deleted = set()
        self.brought_back = set()
        self.by_hand = set()
        self.originals = []  # each folder that was copied, with its files' contents

    def teardown(self):
        try:
            if self.sources:
                self.rerun()
        finally:
            shutil.rmtree(self.root)

    def table(self, name="metadata.csv"):
        return Table(self.out / "dataset" / name)

    def source(self, choice):
        present = [source for source in self.sources if source.exists]
        return present[choice % len(present)]

    @initialize(corrected=ANY, deleted=ANY, text=TEXTS)
    def begin(self, corrected, deleted, text):
        self.add(is_talk=True, has_guest=True, has_text=False)
        self.add(is_talk=False, has_guest=False, has_text=True)
        self.rerun()
        self.correct_a_row(corrected, text)
        self.delete_a_row(deleted)

    @rule(is_talk=st.booleans(), has_guest=st.booleans(), has_text=st.booleans())
    def add(self, is_talk, has_guest, has_text):
        numbers = [next(self.own) for _ in range(4 if is_talk else 1)]
        if has_guest:
            numbers[-1] = next(self.guests, numbers[-1])
        source = Source(self.recordings / f"day{next(self.names)}/take.wav", numbers, version=int(has_text))
        record(source.path, numbers)
        source.write_transcript()
        self.sources.append(source)

    @rule(choice=ANY)
    def retag(self, choice):
        tuning.retag(self.source(choice).path, f"Title {next(self.names)}")

    @rule(choice=ANY, gain=st.sampled_from([0.5, 0.8]), delay=st.sampled_from([0, 0.7]))
    def edit_a_recording(self, choice, gain, delay):
        source = self.source(choice)
        source.delay = delay
        record(source.path, source.numbers, gain, delay)
        source.write_transcript()

    @rule(choice=ANY, margin=st.sampled_from([0, 0.6]))
    def edit_a_transcript(self, choice, margin):
        source = self.source(choice)
        source.version += 1
        source.margin = margin
        source.write_transcript()

    @rule(choice=ANY)
    def rename_a_recording(self, choice):
        source = self.source(choice)
        source.transcript.unlink(missing_ok=True)
        source.path = source.path.rename(self.recordings / f"renamed {next(self.names)}.wav")
        source.write_transcript()

    @rule(choice=ANY)
    def delete_a_recording(self, choice):
        source = self.source(choice)
        if source is not self.sources[0]:
            self.rerun()  # so that the model knows which version of it was taken in
            source.path.unlink()
            source.transcript.unlink(missing_ok=True)
            source.exists = False

    @rule(choice=ANY, text=TEXTS)
    def correct_a_row(self, choice, text):
        with self.table() as table:
            place = choice % len(table.rows)
            table.rows[place][1] = escape_cell(text)
            self.texts[table.numbers()[place]] = text

    @rule(choice=ANY)
    def delete_a_row(self, choice):
        with self.table() as table:
            place = choice % len(table.rows)
            if place > 1:  # `tune` needs at least two clips.
                self.deleted.add(table.numbers()[place])
                del table.rows[place]

    @rule()
    def add_a_row_with_the_name_that_tune_would_use_next(self):
        number = next(self.own)
        names = (f"wavs/take-{n}.wav" for n in count(2))
        name = next(name for name in names if not (self.out / "dataset" / name).exists())
        record(self.out / "dataset" / name, [number])
        with self.table() as table:
            table.rows.append([name, "By hand.", self.speaker, "en"])
        self.by_hand.add(number)
        self.texts[number] = "By hand."

    @rule()
    def bring_back_a_guest(self):
        with self.table() as main, self.table("left_out.csv") as left_out:
            absent = set(GUESTS) - self.brought_back
            for number in sorted(absent.intersection(left_out.numbers()))[:1]:
                row = left_out.row(number)
                left_out.rows.remove(row)
                main.rows.append([*row[:2], self.speaker, row[3]])
                self.brought_back.add(number)

    @rule()
    def rename_the_speaker(self):
        self.speaker = f"Zoë {'x' * next(self.names)}"
        with self.table() as table:
            for row in table.rows:
                row[2] = self.speaker

    @rule(separator=st.sampled_from(",;\t"))
    def sort_and_save_in_another_dialect(self, separator):
        with self.table() as table:
            table.separator = separator
            table.rows.sort(key=lambda row: row[1])

    @rule(keep_original=st.booleans())
    def move_or_copy_the_voice(self, keep_original):
        target = self.root / f"place {next(self.names)}/voice"
        shutil.copytree(self.out, target)
        if keep_original:
            self.originals.append((self.out, contents(self.out)))
        else:
            shutil.rmtree(self.out)
        self.out = target

    @rule(renames=st.integers(0, 12))
    def interrupt(self, renames):
        """Kill the command just before one of its file renames, which is the last step of every write."""
        replace = Path.replace
        calls = count()

        def dying(path, target):
            if "cache" not in Path(target).parts and next(calls) == renames:
                raise Killed
            return replace(path, target)

        with pytest.MonkeyPatch.context() as patched, suppress(Killed):
            patched.setattr(Path, "replace", dying)
            self.run()

    def run(self):
        return tuning.prepare(self.recordings, out=self.out, console=self.console)

    @rule()
    def rerun(self):
        before = contents(self.recordings)
        seconds = self.run().seconds
        assert contents(self.recordings) == before
        assert all(contents(folder) == files for folder, files in self.originals)

        expected = {number: source.text(number) for source in self.sources for number in source.numbers} | self.texts
        waiting = set(GUESTS).intersection(expected) - self.brought_back
        wanted = expected.keys() - self.deleted - waiting
        rows = listed(self.out)
        assert sorted(number for number, _, _ in rows) == sorted(wanted)
        assert {speaker for _, _, speaker in rows} == {self.speaker}
        for number, text, _ in rows:
            assert text == expected[number] or (number in self.brought_back and number not in self.texts)
        assert waiting <= set(self.table("left_out.csv").numbers())

        total = sum(source.seconds for source in self.sources) + SECONDS * len(self.by_hand - self.deleted)
        in_clips = sum(soundfile.info(self.out / "dataset" / row[0]).duration for row in self.table().rows)
        assert sum(seconds.values()) == pytest.approx(total, abs=0.01)
        assert seconds[summary.TRANSCRIBED_BY_USER] + seconds[summary.TRANSCRIBED_BY_WHISPER] == pytest.approx(
            in_clips, abs=0.05
        )

        listing = contents(self.out / "dataset")
        self.run()
        assert contents(self.out / "dataset") == listing


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_no_edit_is_lost_and_every_second_is_accounted_for(monkeypatch):
    tuning.use_stand_ins(monkeypatch)
    monkeypatch.setattr(History, "console", Console(False))
    options = settings(
        max_examples=20,
        stateful_step_count=18,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=["generate"],
    )
    run_state_machine_as_test(History, settings=options)

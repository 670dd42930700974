"""Bringing the dataset of `dstts tune` up to date with the recordings. Its list belongs to the user.

The slow work, cutting and transcribing, happens in a work folder. Only then are the lists read, merged with the new
clips, and changed in one journalled step.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dstts import files
from dstts.config.relocation import TUNED_DATASET
from dstts.config.segmenting import WHISPER
from dstts.console import Console
from dstts.errors import UserError, some
from dstts.text.languages import primary_language
from dstts.tools.screening.problems import recording_problems
from dstts.tools.segment.pieces import CLIPS, speaker_name
from dstts.tools.tune import accounts, journal, merging
from dstts.tools.tune.clips import ClipMaker, Made, UnreadableRecording, is_cut_at_pauses, needs_whisper
from dstts.tools.tune.derived import attach_segments, leave_out_synthesised
from dstts.tools.tune.language import language_of_texts
from dstts.tools.tune.ledger import INCOMING, Clip, Finding, Gap, Recipe, Recording
from dstts.tools.tune.lists import Lists
from dstts.tools.tune.migration import open_ledger
from dstts.tools.tune.recordings import Findings
from dstts.tools.tune.sheet import plain_text
from dstts.tools.tune.sources import Given, identify, missing_records, trace_edits
from dstts.tools.tune.speakers import Profiles, Voices, rename_speaker


@dataclass(frozen=True)
class Options:
    whisper: str | None = None  # None: the one that the folder was made with, or else the default
    language: str | None = None
    speaker: str | None = None
    keep_all: bool = False
    keep_noise: bool = False


class TunedDataset:
    def __init__(self, out: Path, options: Options, console: Console) -> None:
        self.folder = out / TUNED_DATASET
        self.clips: list[str] = []  # the files in the list, after `update`
        self.seconds: dict[str, float] = {}  # the table of minutes, after `update`
        self._out = out
        self._options = options
        self._console = console
        with files.writing(out):
            self._ledger = open_ledger(out)
            (self.folder / CLIPS).mkdir(parents=True, exist_ok=True)
            if self._ledger.journal:
                journal.finish(self._ledger, out, console, create_list=False)
        self._whisper = options.whisper or self._ledger.whisper or WHISPER
        self._profiles = Profiles(out / "cache")

    @property
    def language(self) -> str:
        return self._ledger.language

    @property
    def held_out(self) -> float | None:
        return self._ledger.held_out

    def remember_held_out(self, fraction: float) -> None:
        self._ledger.held_out = fraction
        self._ledger.save(self._out)

    def update(self, findings: Findings) -> None:
        """Take in the recordings that are new, or whose sound or transcript has changed."""
        ledger = self._ledger
        if not self._options.keep_all:
            leave_out_synthesised(findings)
        attach_segments(findings)
        with files.writing(self.folder):
            if not Lists(ledger, self._out).main.exists:  # A list that cannot be read shows here, before the work.
                self._forget_lost_clips()
            if self._options.keep_noise and any(clip.is_denoised for clip in ledger.clips):
                raise UserError(f"{self.folder} has denoised clips already. For --keep-noise, choose another --out.")
            ledger.keep_noise |= self._options.keep_noise
            given = identify(findings, ledger, self._out, self._console)
            trace_edits(given, ledger, self._out)
            has_voice = any(not clip.left_out for clip in ledger.clips)
            if has_voice and not any(each.is_known or each.located or each.replaces for each in given):
                raise UserError(f"{self._out} was made from other recordings. Give those too, or another --out.")
            made = self._make_clips(given, findings.unusable)

            lists = Lists(ledger, self._out)
            self._merge(given, made, lists)
            journal.begin(ledger, lists.journal, self._out)
            journal.finish(ledger, self._out, self._console, create_list=True)
            files.remove(self._out / INCOMING)
            self.clips = list(lists.main.rows)
            self.seconds = accounts.report(ledger, lists, findings.unusable, self._console)
        self._warn(given, lists)

    def _forget_lost_clips(self) -> None:
        """Have those recordings cut again whose clips were deleted along with the list."""
        for record in self._ledger.recordings:
            kept = [clip for clip in record.clips if (self.folder / clip.file).exists()]
            if len(kept) < len(record.clips):
                record.clips = kept
                record.recipe = None

    def _make_clips(self, given: Sequence[Given], unusable: list[Gap]) -> dict[Given, tuple[Recipe, Made]]:
        maker = ClipMaker(self._out / INCOMING, self._whisper, self._console)
        self._settle_language(given, maker)
        due = [each for each in given if self._is_due(each)]
        made = {}
        with self._console.progress("preparing recording", len(due)) as bar:
            for each in due:
                recipe = self._recipe(each)
                try:
                    result = maker(each, recipe)
                except UnreadableRecording as error:  # It is not recorded, so the next command tries it again.
                    unusable.append(Gap(str(error), 0 if each.is_known else each.record.seconds))
                else:
                    self._assess_noise(result.clips)
                    made[each] = recipe, result
                bar.advance(1)
        return made

    def _assess_noise(self, clips: Sequence[Clip]) -> None:
        """Note the noise in one recording's clips, and choose those to denoise."""
        for clip in clips:
            profile = self._profiles(self._out / INCOMING / clip.file)
            clip.flaws = [Finding(*flaw) for flaw in recording_problems(profile)]
        # A clip without a pause can hide the noise that is heard in the rest of its recording.
        is_mostly_noisy = 2 * sum(bool(clip.flaws) for clip in clips) > len(clips)
        for clip in clips:
            clip.is_denoised = not self._ledger.keep_noise and (is_mostly_noisy or bool(clip.flaws))

    def _settle_language(self, given: Sequence[Given], maker: ClipMaker) -> None:
        stated = Counter(language for each in given for _, language in each.labels if language)
        language = self._options.language or self.language or max(stated, key=stated.__getitem__, default="")
        if not language and given:
            if to_hear := [each.audio for each in given if needs_whisper(each)]:
                language = maker.language_of(to_hear)
            else:
                language = language_of_texts([cue.text for each in given for cue in each.cues])
            self._console.say(f"the recordings are taken to be in '{language}'. If they are not, give --language.")
        self._ledger.language = language

    def _is_due(self, given: Given) -> bool:
        recipe = given.record.recipe
        if recipe is None:
            return True
        if given.parts and (set(given.cues) != set(recipe.cues) or recipe.labels not in (None, given.labels)):
            return True
        if recipe.cues and not any(clip.by_whisper for clip in given.record.clips):
            return False
        language = self._options.language or recipe.language
        has_other_language = primary_language(language) != primary_language(recipe.language)
        return has_other_language or self._options.whisper not in (None, recipe.whisper)

    def _recipe(self, given: Given) -> Recipe:
        earlier = given.record.recipe
        language = self._options.language or next((code for _, code in given.labels if code), "")
        language = language or (earlier.language if earlier else self.language)
        if earlier and not given.parts:  # A transcript stays in use after its file is gone.
            return earlier.model_copy(update={"whisper": self._whisper, "language": language})
        return Recipe(cues=given.cues, labels=given.labels, whisper=self._whisper, language=language)

    def _merge(self, given: Sequence[Given], made: dict[Given, tuple[Recipe, Made]], lists: Lists) -> None:
        ledger = self._ledger
        ledger.whisper = self._whisper
        for clip in ledger.clips:
            if not lists.main.exists and not lists.entry(clip):
                lists.add(clip)
            elif clip.left_out and clip.file in lists.main.rows:
                clip.brought_back = True
        self._apply_labels(given, [clip for _, result in made.values() for clip in result.clips])

        owners = {clip.file: record for record in ledger.recordings for clip in record.clips}
        for each in made:
            merging.adopt(each, ledger, owners)
        new: list[tuple[Given, Clip]] = []
        for each, (recipe, result) in made.items():
            each.record.recipe = recipe
            each.record.gaps = result.gaps
            earlier = [clip for record in each.replaces for clip in record.clips if clip.file in lists.main.rows]
            new += [(each, clip) for clip in merging.merge(each, result.clips, earlier, lists)]
            for record in each.replaces:
                merging.retire(record, each, lists)
        spent = {id(record) for record in missing_records(ledger, given) if not record.clips}
        ledger.recordings = [record for record in ledger.recordings if id(record) not in spent]
        self._add(new, lists)
        self._apply_options(lists, has_new_speaker=any(not each.is_known and not each.located for each, _ in new))

    def _apply_labels(self, given: Sequence[Given], fresh: Sequence[Clip]) -> None:
        """Keep the transcripts' speaker labels if they tell several people apart, and otherwise clear them."""
        wanted = self._options.speaker
        labels = list(dict.fromkeys(plain_text(name) for each in given for name, _ in each.labels if name))
        usual = labels[0] if len(labels) == 1 else self._out.name
        self._ledger.speaker = self._ledger.speaker or speaker_name(wanted or usual)
        keeps_labels = len(labels) > 1 and (not wanted or wanted.casefold() in map(str.casefold, labels))
        for clip in fresh:
            label = clip.cells.speaker if keeps_labels else ""
            if wanted and label.casefold() == wanted.casefold():
                label = wanted
            if wanted and label not in ("", wanted) and not self._options.keep_all:
                clip.left_out = Finding("other_speaker", f"its speaker is {label}, and --speaker is {wanted}.")
            clip.cells = clip.cells._replace(speaker=label, language=self._options.language or clip.cells.language)

    def _add(self, new: Sequence[tuple[Given, Clip]], lists: Lists) -> None:
        if not new:
            return
        voices = Voices(self._ledger, lists, self._profiles, self._console)
        for each, clip in new:
            speaker = clip.cells.speaker or _speaker_of(each.record) or self._options.speaker or ""
            clip.cells = clip.cells._replace(speaker=speaker)
        with_records = [(each.record, clip) for each, clip in new]
        voices.name(with_records)
        voices.screen(with_records, self._options.keep_all)
        for each, clip in new:
            assert each.record.recipe is not None
            with_time = is_cut_at_pauses(each.record.seconds, each.record.recipe.cues)
            lists.install(clip, lists.free_file(each.stem, clip, with_time))
            lists.add(clip)
            each.record.clips.append(clip)
        names = dict.fromkeys(lists.current_name(clip.cells.speaker) for _, clip in new if not clip.left_out)
        if names:
            self._console.say(f"the new clips' speaker(s): {some(list(names))}")

    def _apply_options(self, lists: Lists, has_new_speaker: bool) -> None:
        options = self._options
        for clip in self._ledger.clips:
            if options.language:
                lists.offer(clip, clip.cells._replace(language=options.language))
            entry = lists.left_out.rows.get(clip.file)
            if options.keep_all and entry and entry.cells.text and _is_screened_out(clip):
                lists.bring_back(clip)
        if options.speaker and not has_new_speaker:
            rename_speaker(options.speaker, self._ledger, lists)
        if options.speaker and options.speaker not in self._ledger.asked_speakers:
            self._ledger.asked_speakers.append(options.speaker)

    def _warn(self, given: Sequence[Given], lists: Lists) -> None:
        for problem in self._profiles.profiler.skipped:
            self._console.warn(problem)
        if lists.conflicts:
            self._console.warn(
                f"{some(lists.conflicts, 3)} now has another transcript, but keeps your text in {lists.main.path}."
            )
        gone = [
            accounts.place_of(record, self._out)
            for record in missing_records(self._ledger, given)
            if not record.is_replaced and any(clip.file in lists.main.rows for clip in record.clips)
        ]
        if gone:
            self._console.warn(
                f"{some(gone, 3)} is no longer among the recordings, but its clips stay. To drop them, delete their "
                f"rows from {lists.main.path}."
            )


def _speaker_of(record: Recording) -> str:
    """Return the speaker of a recording's earlier clips, if they all have the same one."""
    names = {clip.cells.speaker for clip in record.clips}
    return names.pop() if len(names) == 1 else ""


def _is_screened_out(clip: Clip) -> bool:
    return bool(
        clip.left_out and clip.left_out.kind not in (merging.OVERLAP, merging.CUT_OUT) and not clip.brought_back
    )

"""Update the dataset of `dstts tune` from the recordings, without losing the user's edits to its metadata.csv.

The slow work of cutting and transcribing happens in a work folder. Only then are metadata.csv and left_out.csv read and
merged with the new clips. A write-ahead journal makes that last step safe against a kill.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dstts import files
from dstts.config.segmenting import WHISPER
from dstts.console import Console
from dstts.errors import UserError, short_list
from dstts.nn.whisper import BATCH
from dstts.text.languages import primary_language
from dstts.tools.screening.problems import recording_problems
from dstts.tools.segment.pieces import CLIPS, speaker_name
from dstts.tools.tune import csv_list, journal, matching, merging, migration, recordings, speakers, summary, transcripts
from dstts.tools.tune.clips import ClipMaker, is_cut_at_pauses, needs_whisper
from dstts.tools.tune.lists import Lists
from dstts.tools.tune.matching import InputRecording
from dstts.tools.tune.state import Clip, ClipProblem, ClipRecipe, Gap


@dataclass(frozen=True)
class Options:
    """Hold the command-line options of `dstts tune` that affect the dataset."""

    whisper: str | None = None  # None means the model of the last run, or else the default.
    language: str | None = None
    speaker: str | None = None
    keep_all: bool = False
    keep_noise: bool = False


class TunedDataset:
    """Manage the `dataset/` folder that `dstts tune` builds from a user's recordings."""

    def __init__(self, out: Path, options: Options, console: Console) -> None:
        self.clips: list[str] = []  # `update` sets this to the audio files in metadata.csv.
        self.seconds: dict[str, float] = {}  # `update` sets this to the summary table's seconds by category.
        self._options = options
        self._console = console
        with files.writing(out):
            self.state = migration.open_state(out)
            (self.state.folder / CLIPS).mkdir(parents=True, exist_ok=True)
            journal.finish(self.state, console, create_list=False)  # A killed run may have left changes undone.
        self.state.whisper = options.whisper or self.state.whisper or WHISPER
        self._profiles = speakers.Profiles(out / "cache")

    def update(self, scan: recordings.Scan) -> None:
        """Add clips for the recordings that are new, and update those whose audio or transcript has changed."""
        state = self.state
        if not self._options.keep_all:
            recordings.leave_out_synthesised(scan)
        recordings.attach_segments(scan)
        with files.writing(state.folder):
            if not Lists(state).main.exists:  # An unreadable list fails here, before the slow work.
                self._forget_lost_clips()
            if self._options.keep_noise and any(clip.is_denoised for clip in state.clips):
                raise UserError(f"{state.folder} has denoised clips already. For --keep-noise, choose another --out.")
            state.keep_noise |= self._options.keep_noise
            inputs = matching.identify(scan, state, self._console)
            matching.trace_edits(inputs, state)
            has_voice = any(not clip.left_out for clip in state.clips)
            if has_voice and not any(each.is_known or each.located or each.replaces for each in inputs):
                raise UserError(f"{state.out} was made from other recordings. Give those too, or another --out.")
            pending = self._make_clips(inputs, scan.unusable)

            lists = Lists(state)
            self._merge(inputs, pending, lists)
            journal.begin(state, lists.journal)
            journal.finish(state, self._console, create_list=True)
            files.remove(state.work)
            self.clips = list(lists.main.rows)
            self.seconds = summary.report(lists, scan.unusable, self._console)
        self._warn(inputs, lists)

    def _forget_lost_clips(self) -> None:
        """Mark a recording to be cut again if its clips' audio files were deleted along with metadata.csv."""
        for record in self.state.recordings:
            remaining = [clip for clip in record.clips if (self.state.folder / clip.file).exists()]
            if len(remaining) < len(record.clips):
                record.clips = remaining
                record.recipe = None

    def _make_clips(self, inputs: Sequence[InputRecording], unusable: list[Gap]) -> dict[InputRecording, list[Clip]]:
        """Cut and transcribe each new or changed recording. Those that cannot be decoded are added to `unusable`."""
        maker = ClipMaker(self.state.work, self.state.whisper, self._console)
        self._choose_language(inputs, maker)
        outdated = [recording for recording in inputs if self._needs_cutting(recording)]
        pending = {}
        with self._console.progress("preparing recording", len(outdated)) as bar:
            for index, recording in enumerate(outdated):
                if index % BATCH == 0:
                    maker.transcribe_short({each: self._recipe(each) for each in outdated[index : index + BATCH]})
                recipe = self._recipe(recording)
                try:
                    result = maker(recording, recipe)
                except recordings.UnreadableRecording as error:  # It stays out of the state, so the next run retries.
                    unusable.append(Gap(str(error), 0 if recording.is_known else recording.record.seconds))
                else:
                    self._assess_noise(result.clips)
                    recording.record.recipe = recipe
                    recording.record.gaps = result.gaps
                    pending[recording] = result.clips
                bar.advance(1)
        return pending

    def _assess_noise(self, clips: Sequence[Clip]) -> None:
        """Record the noise and reverberation of one recording's clips, and mark the clips to denoise."""
        for clip in clips:
            profile = self._profiles.of(self.state.work / clip.file)
            clip.flaws = [ClipProblem(*flaw) for flaw in recording_problems(profile)]
        # A clip without a pause can hide the noise that is heard in the rest of its recording.
        is_mostly_noisy = 2 * sum(bool(clip.flaws) for clip in clips) > len(clips)
        for clip in clips:
            clip.is_denoised = not self.state.keep_noise and (is_mostly_noisy or bool(clip.flaws))

    def _choose_language(self, inputs: Sequence[InputRecording], maker: ClipMaker) -> None:
        """Take the dataset's language from --language, the last run or the transcripts' labels, or else detect it."""
        stated = Counter(language for recording in inputs for _, language in recording.labels if language)
        language = self._options.language or self.state.language or max(stated, key=stated.__getitem__, default="")
        if not language and inputs:
            if untranscribed := [recording.audio for recording in inputs if needs_whisper(recording)]:
                language = maker.language_of(untranscribed)
            else:
                language = transcripts.language_of_texts([cue.text for recording in inputs for cue in recording.cues])
            self._console.say(f"the recordings are taken to be in '{language}'. If they are not, give --language.")
        self.state.language = language

    def _needs_cutting(self, recording: InputRecording) -> bool:
        """Tell whether a recording is new, or its transcript, language or Whisper model calls for new clips."""
        recipe = recording.record.recipe
        if recipe is None:
            return True
        if recording.parts and (
            set(recording.cues) != set(recipe.cues) or recipe.labels not in (None, recording.labels)
        ):
            return True
        if recipe.cues and not any(clip.by_whisper for clip in recording.record.clips):
            return False
        language = self._options.language or recipe.language
        has_other_language = primary_language(language) != primary_language(recipe.language)
        return has_other_language or self._options.whisper not in (None, recipe.whisper)

    def _recipe(self, recording: InputRecording) -> ClipRecipe:
        earlier = recording.record.recipe
        language = self._options.language or next((code for _, code in recording.labels if code), "")
        language = language or (earlier.language if earlier else self.state.language)
        if earlier and not recording.parts:  # A transcript stays in use after its file is gone.
            return earlier.model_copy(update={"whisper": self.state.whisper, "language": language})
        return ClipRecipe(cues=recording.cues, labels=recording.labels, whisper=self.state.whisper, language=language)

    def _merge(self, inputs: Sequence[InputRecording], pending: dict[InputRecording, list[Clip]], lists: Lists) -> None:
        """Merge the new clips with those of earlier runs, and queue the changes to the dataset's CSV files."""
        for clip in self.state.clips:
            if not lists.main.exists and not lists.entry(clip):
                lists.add(clip)
            elif clip.left_out and clip.file in lists.main.rows:
                clip.brought_back = True
        self._apply_labels(inputs, [clip for clips in pending.values() for clip in clips])

        owners = {clip.file: record for record in self.state.recordings for clip in record.clips}
        for recording in pending:
            merging.adopt_clips(recording, self.state, owners)
        new: list[tuple[InputRecording, Clip]] = []
        for recording, clips in pending.items():
            earlier = [clip for record in recording.replaces for clip in record.clips if clip.file in lists.main.rows]
            new += [(recording, clip) for clip in merging.merge(recording.record, clips, earlier, lists)]
            for record in recording.replaces:
                merging.retire(record, recording, lists)
        empty = {id(record) for record in matching.missing_records(self.state, inputs) if not record.clips}
        self.state.recordings = [record for record in self.state.recordings if id(record) not in empty]
        self._add(new, lists)
        self._apply_options(
            lists, has_new_speaker=any(not recording.is_known and not recording.located for recording, _ in new)
        )

    def _apply_labels(self, inputs: Sequence[InputRecording], new_clips: Sequence[Clip]) -> None:
        """Keep the transcripts' speaker labels on the new clips if they name several people, and else clear them."""
        wanted = self._options.speaker
        labels = list(
            dict.fromkeys(csv_list.plain_text(name) for recording in inputs for name, _ in recording.labels if name)
        )
        usual = labels[0] if len(labels) == 1 else self.state.out.name
        self.state.speaker = self.state.speaker or speaker_name(wanted or usual)
        keeps_labels = len(labels) > 1 and (not wanted or wanted.casefold() in map(str.casefold, labels))
        for clip in new_clips:
            label = clip.cells.speaker if keeps_labels else ""
            if wanted and label.casefold() == wanted.casefold():
                label = wanted
            if wanted and label not in ("", wanted) and not self._options.keep_all:
                clip.left_out = ClipProblem("other_speaker", f"its speaker is {label}, and --speaker is {wanted}.")
            clip.cells = clip.cells._replace(speaker=label, language=self._options.language or clip.cells.language)

    def _add(self, new: Sequence[tuple[InputRecording, Clip]], lists: Lists) -> None:
        """Give each new clip a speaker, a file name and a row in metadata.csv or, if rejected, in left_out.csv."""
        if not new:
            return
        voices = speakers.Voices(lists, self._profiles, self._console)
        for recording, clip in new:
            earlier = {old.cells.speaker for old in recording.record.clips}
            inherited = earlier.pop() if len(earlier) == 1 else ""  # A recording with one speaker so far keeps them.
            speaker = clip.cells.speaker or inherited or self._options.speaker or ""
            clip.cells = clip.cells._replace(speaker=speaker)
        with_records = [(recording.record, clip) for recording, clip in new]
        voices.assign_speakers(with_records)
        voices.screen(with_records, self._options.keep_all)
        for recording, clip in new:
            assert recording.record.recipe is not None
            with_time = is_cut_at_pauses(recording.record.seconds, recording.record.recipe.cues)
            lists.install(clip, lists.unused_file_name(recording.stem, clip, with_time))
            lists.add(clip)
            recording.record.clips.append(clip)
        names = dict.fromkeys(lists.current_name(clip.cells.speaker) for _, clip in new if not clip.left_out)
        if names:
            self._console.say(f"the new clips' speaker(s): {short_list(list(names))}")

    def _apply_options(self, lists: Lists, has_new_speaker: bool) -> None:
        """Apply --language, --keep-all and --speaker to the clips that are already in metadata.csv or left_out.csv."""
        options = self._options
        for clip in self.state.clips:
            if options.language:
                lists.update_cells(clip, clip.cells._replace(language=options.language))
            entry = lists.left_out.rows.get(clip.file)
            is_screened_out = clip.left_out and clip.left_out.kind not in (merging.OVERLAP, merging.CUT_OUT)
            if options.keep_all and entry and entry.cells.text and is_screened_out and not clip.brought_back:
                lists.bring_back(clip)
        if options.speaker and not has_new_speaker:
            speakers.rename_speaker(options.speaker, lists)
        if options.speaker and options.speaker not in self.state.asked_speakers:
            self.state.asked_speakers.append(options.speaker)

    def _warn(self, inputs: Sequence[InputRecording], lists: Lists) -> None:
        for problem in self._profiles.profiler.skipped:
            self._console.warn(problem)
        if lists.conflicts:
            self._console.warn(
                f"{short_list(lists.conflicts, 3)} now has another transcript, "
                f"but keeps your text in {lists.main.path}."
            )
        gone = [
            self.state.path_of(record)
            for record in matching.missing_records(self.state, inputs)
            if not record.is_replaced and any(clip.file in lists.main.rows for clip in record.clips)
        ]
        if gone:
            self._console.warn(
                f"{short_list(gone, 3)} is no longer among the recordings, but its clips stay. "
                "To drop them, delete their "
                f"rows from {lists.main.path}."
            )

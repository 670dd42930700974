"""Turn one recording into clips with texts, cutting it only if it is long and running Whisper only if needed."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash
from pydantic import BaseModel

from dstts import files
from dstts.audio.denoising import denoise
from dstts.audio.files import AudioFile
from dstts.console import Console
from dstts.devices import choose_device
from dstts.nn.whisper import SAMPLE_RATE, Whisper, language_code
from dstts.tools.segment.cuts import WHISPER_WINDOW_SECONDS, Limits, Span, has_speech
from dstts.tools.segment.pieces import CLIPS, Piece, clips_among, cut, transcribe, write_clip
from dstts.tools.segment.recording import Detector, Recording, in_16_bits
from dstts.tools.tune import csv_list, transcripts
from dstts.tools.tune.matching import InputRecording
from dstts.tools.tune.recordings import SLACK_SECONDS, UnreadableRecording, decoding
from dstts.tools.tune.state import Cells, Clip, ClipRecipe, Cue, Gap

MAX_UNCUT_SECONDS = 15  # Every model family can train on a clip of this length.
_LANGUAGE_SAMPLES = 3  # The language is detected from this many windows of audio.
_RESULT = "made.json"


class PendingClips(BaseModel):
    """Hold one recording's new clips while their audio files are still in the work folder.

    A clip's speaker is the label from its transcript, or empty if there is none.
    """

    clips: list[Clip]
    gaps: list[Gap] = []


def is_cut_at_pauses(seconds: float, cues: Sequence[Cue]) -> bool:
    """Tell whether a recording has to be cut at its pauses, because it is long and its transcript has no times."""
    return seconds > MAX_UNCUT_SECONDS and all(cue.end is None for cue in cues)


def needs_whisper(recording: InputRecording) -> bool:
    return not recording.parts or is_cut_at_pauses(recording.record.seconds, recording.cues)


def final_file(pending: Path, suffix: str, denoised: bool) -> Path:
    """Return the audio file that goes into the dataset for a clip, converted to `suffix` and denoised if asked."""
    if pending.suffix == suffix and not denoised:
        return pending
    converted = pending.with_name(f"final-{pending.stem}{suffix}")
    _write(AudioFile.open(pending), converted, denoised)
    files.sync(converted)
    return converted


def _write(audio: AudioFile, path: Path, denoised: bool = False) -> None:
    samples = audio.read(audio.rate)
    if denoised:
        samples = denoise(samples, audio.rate)
    write_clip(path, in_16_bits(samples.numpy()), audio.rate)


def _ignore_progress(count: int) -> None:
    """Ignore the progress reports of a task that is too short for a progress bar."""


@dataclass
class ClipMaker:
    """Cut and transcribe recordings. Whisper and the speech detector are loaded only when a recording needs them."""

    work_folder: Path
    whisper_name: str
    console: Console

    @cached_property
    def _detector(self) -> Detector:
        return Detector()

    @cached_property
    def _whisper(self) -> Whisper:
        assert self._detector  # This reports a missing extra before Whisper is downloaded.
        device = choose_device(None)
        self.console.say(f"loading {self.whisper_name} on the {'GPU' if device.type == 'cuda' else 'CPU'}")
        return Whisper(self.whisper_name, "--whisper", device, in_words=True)

    def language_of(self, recordings: Sequence[AudioFile]) -> str:
        """Detect the spoken language with Whisper, from a few windows spread evenly over all the recordings."""
        ends = np.cumsum([audio.seconds for audio in recordings])
        sounds = []
        for moment in ends[-1] * (np.arange(_LANGUAGE_SAMPLES) + 0.5) / _LANGUAGE_SAMPLES:
            index = int(ends.searchsorted(moment))
            audio = recordings[index]
            start = max(0.0, audio.seconds - (ends[index] - moment) - WHISPER_WINDOW_SECONDS)
            frames = min(audio.frames, WHISPER_WINDOW_SECONDS * audio.rate)
            sounds.append(replace(audio, offset=audio.offset + start, frames=frames).read(SAMPLE_RATE))
        return self._whisper.detect_language(sounds)

    def __call__(self, recording: InputRecording, recipe: ClipRecipe) -> PendingClips:
        """Cut and transcribe a recording, or reuse the clips that were already made with the same settings."""
        folder = self._folder(recording, recipe)
        if pending := self._stored(folder):
            return pending
        if recipe.cues and not is_cut_at_pauses(recording.record.seconds, recipe.cues):
            _make_empty(folder)
            with decoding():
                return self._store(folder, self._from_cues(recording, recipe, folder))
        code = self._language_code(recipe)
        pieces = self._cut(recording, folder)
        is_long = recording.record.seconds > MAX_UNCUT_SECONDS
        with self.console.progress(f"transcribing {recording.audio.path.name}, clip", len(clips_among(pieces))) as bar:
            pieces = transcribe(pieces, self._whisper, code, folder, bar.advance if is_long else _ignore_progress)
        return self._store(folder, self._from_heard(recording, recipe, folder, pieces))

    def transcribe_short(self, recipes: Mapping[InputRecording, ClipRecipe]) -> None:
        """Make the clips of short recordings without transcripts in advance, so that they share Whisper's batches."""
        by_language: dict[str, dict[Path, tuple[InputRecording, Piece]]] = defaultdict(dict)
        for recording, recipe in recipes.items():
            folder = self._folder(recording, recipe)
            if not (recipe.cues or recording.record.seconds > MAX_UNCUT_SECONDS or self._stored(folder)):
                group = by_language[self._language_code(recipe)]
                with suppress(UnreadableRecording):  # `__call__` reports it.
                    group[folder] = recording, self._cut(recording, folder)[0]
        for code, group in by_language.items():
            pieces = [replace(piece, name=f"{folder.name}/{piece.name}") for folder, (_, piece) in group.items()]
            pieces = transcribe(pieces, self._whisper, code, self.work_folder, _ignore_progress)
            for (folder, (recording, piece)), heard in zip(group.items(), pieces, strict=True):
                pending = self._from_heard(recording, recipes[recording], folder, [replace(heard, name=piece.name)])
                self._store(folder, pending)

    def _folder(self, recording: InputRecording, recipe: ClipRecipe) -> Path:
        return self.work_folder / xxhash.xxh3_128_hexdigest(f"{recording.record.sound}{recipe}".encode())

    def _stored(self, folder: Path) -> PendingClips | None:
        if not (folder / _RESULT).exists():
            return None
        pending = PendingClips.model_validate_json((folder / _RESULT).read_bytes())
        return pending if all((self.work_folder / clip.file).exists() for clip in pending.clips) else None

    def _store(self, folder: Path, pending: PendingClips) -> PendingClips:
        for clip in pending.clips:
            files.sync(self.work_folder / clip.file)
        files.write_bytes(folder / _RESULT, pending.model_dump_json().encode())
        return pending

    def _from_cues(self, recording: InputRecording, recipe: ClipRecipe, folder: Path) -> PendingClips:
        """Make one clip for each cue of the transcript, without running Whisper."""
        clips = []
        for number, cue in enumerate(recipe.cues):
            audio = recording.parts[number].audio if recording.parts else _audio_of_cue(recording.audio, cue)
            piece = _copy_audio(audio, cue.end is None, folder, f"{CLIPS}/{number}")
            piece = replace(piece, span=Span(cue.start, cue.end or recording.record.seconds), text=cue.text)
            clips.append(_clip(piece, folder, recipe, number, by_whisper=False))
        rest = recording.record.seconds - sum(clip.seconds for clip in clips)
        gaps = [Gap(f": {rest:.1f} s are in none of its timed lines.", rest)] if rest > SLACK_SECONDS else []
        return PendingClips(clips=clips, gaps=gaps)

    def _language_code(self, recipe: ClipRecipe) -> str:
        code = language_code(recipe.language)
        self._whisper.require(code)
        return code

    def _cut(self, recording: InputRecording, folder: Path) -> list[Piece]:
        """Write a recording's clips into an emptied folder. A short recording gives exactly one piece."""
        _make_empty(folder)
        with decoding():
            if recording.record.seconds > MAX_UNCUT_SECONDS:
                return cut(recording.audio.path, "cut", self._detector, Limits(), folder, self.console)
            return [self._whole_if_speech(recording.audio, folder)]

    def _from_heard(
        self, recording: InputRecording, recipe: ClipRecipe, folder: Path, pieces: Sequence[Piece]
    ) -> PendingClips:
        """Make clips of the pieces that Whisper has transcribed, and prefer the user's transcript where it matches."""
        path = recording.audio.path
        heard = clips_among(pieces)
        transcript = " ".join(cue.text for cue in recipe.cues)
        texts = transcripts.split_transcript(transcript, [piece.text for piece in heard], recipe.language)
        if transcript and not all(texts):
            self.console.warn(
                f"{texts.count(None)} of the {len(heard)} clips of {path} are not found in its transcript, and have "
                f"Whisper's words. The first starts at {heard[texts.index(None)].span.start:.1f} s."
            )
        clips = [
            _clip(replace(piece, text=text or piece.text), folder, recipe, 0, by_whisper=not text)
            for piece, text in zip(heard, texts, strict=True)
        ]
        gaps = [Gap(str(piece).removeprefix(str(path)), piece.seconds) for piece in pieces if piece.span.problem]
        return PendingClips(clips=clips, gaps=gaps)

    def _whole_if_speech(self, audio: AudioFile, folder: Path) -> Piece:
        """Return a short recording as one clip if it has speech. Whisper would invent words for one without."""
        decoded = Recording.decode(audio.path, folder / ".recording")
        activity = self._detector(decoded, _ignore_progress)
        decoded.scratch.unlink()
        if has_speech(activity):
            return _copy_audio(audio, True, folder, f"{CLIPS}/0")
        return Piece(audio.path, Span(0, audio.seconds, "no speech was found in it."), "")


def _make_empty(folder: Path) -> None:
    files.remove(folder)
    (folder / CLIPS).mkdir(parents=True)


def _audio_of_cue(audio: AudioFile, cue: Cue) -> AudioFile:
    if cue.end is None:
        return audio
    return replace(audio, offset=cue.start, frames=round((cue.end - cue.start) * audio.rate))


def _copy_audio(audio: AudioFile, is_whole: bool, folder: Path, name: str) -> Piece:
    """Copy a whole WAV or FLAC file as it is. Write other audio as WAV, which loads faster and needs no FFmpeg."""
    ending = audio.path.suffix.lower()
    if is_whole and ending in (".wav", ".flac"):
        shutil.copyfile(audio.path, folder / f"{name}{ending}")
    else:
        ending = ".wav"
        _write(audio, folder / f"{name}{ending}")
    return Piece(audio.path, Span(0, audio.seconds), f"{name}{ending}")


def _clip(piece: Piece, folder: Path, recipe: ClipRecipe, cue: int, by_whisper: bool) -> Clip:
    speaker, language = recipe.labels[cue] if recipe.labels else ("", "")
    return Clip(
        file=f"{folder.name}/{piece.name}",
        start=piece.span.start,
        end=piece.span.end,
        cells=Cells(csv_list.plain_text(piece.text), csv_list.plain_text(speaker), language or recipe.language),
        by_whisper=by_whisper,
        checksum="",
    )

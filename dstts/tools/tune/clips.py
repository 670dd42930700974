"""From one recording to clips with texts. It is cut only if it is long, and transcribed only if it has to be."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash
from pydantic import BaseModel

from dstts import files
from dstts.audio.decoding import NoFfmpeg
from dstts.audio.denoising import denoise
from dstts.audio.files import AudioFile
from dstts.console import Console
from dstts.devices import choose_device
from dstts.errors import UserError
from dstts.nn.whisper import SAMPLE_RATE, Whisper, language_code
from dstts.tools.segment.cuts import WHISPERS_WINDOW, Limits, Span, has_speech
from dstts.tools.segment.pieces import CLIPS, Piece, clips_among, cut, transcribe, write_clip
from dstts.tools.segment.recording import Detector, Recording, in_16_bits
from dstts.tools.tune.ledger import Cells, Clip, Cue, Gap, Recipe
from dstts.tools.tune.sheet import plain_text
from dstts.tools.tune.sources import Given
from dstts.tools.tune.transcripts import share_out

LONGEST_UNCUT = 15  # seconds, which every family takes
_VOTES = 3  # on the language
_SLACK_SECONDS = 0.1
_RESULT = "made.json"


class Made(BaseModel):
    """A recording's clips, whose files wait in the work folder. Their speaker is the transcript's label, if any."""

    clips: list[Clip]
    gaps: list[Gap] = []


class UnreadableRecording(UserError):
    """One recording cannot be decoded, which does not stop the others."""


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except NoFfmpeg:
        raise
    except UserError as error:
        raise UnreadableRecording(str(error)) from error


def is_cut_at_pauses(seconds: float, cues: Sequence[Cue]) -> bool:
    return seconds > LONGEST_UNCUT and all(cue.end is None for cue in cues)


def needs_whisper(given: Given) -> bool:
    return not given.parts or is_cut_at_pauses(given.record.seconds, given.cues)


def final_file(waiting: Path, suffix: str, denoised: bool) -> Path:
    """Return the file that joins the dataset for a clip. Every clip passes through here, after screening."""
    if waiting.suffix == suffix and not denoised:
        return waiting
    converted = waiting.with_name(f"final-{waiting.stem}{suffix}")
    _write(AudioFile.open(waiting), converted, denoised)
    files.sync(converted)
    return converted


def _write(audio: AudioFile, path: Path, denoised: bool = False) -> None:
    samples = audio.read(audio.rate)
    if denoised:
        samples = denoise(samples, audio.rate)
    write_clip(path, in_16_bits(samples.numpy()), audio.rate)


def _unseen(count: int) -> None:
    """Ignore progress that is too short to show."""


class ClipMaker:
    """Its models are loaded when a recording needs them."""

    def __init__(self, work: Path, whisper: str, console: Console) -> None:
        self._work = work
        self._name = whisper
        self._console = console

    @cached_property
    def _detector(self) -> Detector:
        return Detector()

    @cached_property
    def _whisper(self) -> Whisper:
        assert self._detector  # If its extra is missing, that shows before the download.
        device = choose_device(None)
        self._console.say(f"loading {self._name} on the {'GPU' if device.type == 'cuda' else 'CPU'}")
        return Whisper(self._name, "--whisper", device, in_words=True)

    def language_of(self, recordings: Sequence[AudioFile]) -> str:
        """Detect the language from a few windows, spread evenly over all the recordings."""
        ends = np.cumsum([audio.seconds for audio in recordings])
        sounds = []
        for moment in ends[-1] * (np.arange(_VOTES) + 0.5) / _VOTES:
            index = int(ends.searchsorted(moment))
            audio = recordings[index]
            start = max(0.0, audio.seconds - (ends[index] - moment) - WHISPERS_WINDOW)
            frames = min(audio.frames, WHISPERS_WINDOW * audio.rate)
            sounds.append(replace(audio, offset=audio.offset + start, frames=frames).read(SAMPLE_RATE))
        return self._whisper.detect_language(sounds)

    def __call__(self, given: Given, recipe: Recipe) -> Made:
        """Make a recording's clips, or return those that an interrupted command has made by the same recipe."""
        folder = self._work / xxhash.xxh3_128_hexdigest(f"{given.record.sound}{recipe}".encode())
        if (folder / _RESULT).exists():
            made = Made.model_validate_json((folder / _RESULT).read_bytes())
            if all((self._work / clip.file).exists() for clip in made.clips):
                return made
        files.remove(folder)
        (folder / CLIPS).mkdir(parents=True)
        if recipe.cues and not is_cut_at_pauses(given.record.seconds, recipe.cues):
            with _decoding():
                made = self._from_cues(given, recipe, folder)
        else:
            made = self._with_whisper(given, recipe, folder)
        for clip in made.clips:
            files.sync(self._work / clip.file)
        files.write_bytes(folder / _RESULT, made.model_dump_json().encode())
        return made

    def _from_cues(self, given: Given, recipe: Recipe, folder: Path) -> Made:
        clips = []
        for number, cue in enumerate(recipe.cues):
            audio = given.parts[number].audio if given.parts else _stretch(given.audio, cue)
            piece = _copied(audio, cue.end is None, folder, f"{CLIPS}/{number}")
            piece = replace(piece, span=Span(cue.start, cue.end or given.record.seconds), text=cue.text)
            clips.append(_clip(piece, folder, recipe, number, by_whisper=False))
        rest = given.record.seconds - sum(clip.seconds for clip in clips)
        if rest > _SLACK_SECONDS:
            return Made(clips=clips, gaps=[Gap(f": {rest:.1f} s are in none of its timed lines.", rest)])
        return Made(clips=clips)

    def _with_whisper(self, given: Given, recipe: Recipe, folder: Path) -> Made:
        path = given.audio.path
        code = language_code(recipe.language)
        self._whisper.require(code)
        is_long = given.record.seconds > LONGEST_UNCUT
        with _decoding():
            if is_long:
                pieces = cut(path, "cut", self._detector, Limits(), folder, self._console)
            else:
                pieces = [self._if_speech(given.audio, folder)]
        with self._console.progress(f"transcribing {path.name}, clip", len(clips_among(pieces))) as bar:
            pieces = transcribe(pieces, self._whisper, code, folder, bar.advance if is_long else _unseen)

        heard = clips_among(pieces)
        transcript = " ".join(cue.text for cue in recipe.cues)
        texts = share_out(transcript, [piece.text for piece in heard], recipe.language)
        if transcript and not all(texts):
            self._console.warn(
                f"{texts.count(None)} of the {len(heard)} clips of {path} are not found in its transcript, and have "
                f"Whisper's words. The first starts at {heard[texts.index(None)].span.start:.1f} s."
            )
        clips = [
            _clip(replace(piece, text=text or piece.text), folder, recipe, 0, by_whisper=not text)
            for piece, text in zip(heard, texts, strict=True)
        ]
        gaps = [Gap(str(piece).removeprefix(str(path)), piece.seconds) for piece in pieces if piece.span.problem]
        return Made(clips=clips, gaps=gaps)

    def _if_speech(self, audio: AudioFile, folder: Path) -> Piece:
        recording = Recording.decode(audio.path, folder / ".recording")
        activity = self._detector(recording, _unseen)
        recording.scratch.unlink()
        if has_speech(activity):
            return _copied(audio, True, folder, f"{CLIPS}/0")
        return Piece(audio.path, Span(0, audio.seconds, "no speech was found in it."), "")  # Whisper would invent it.


def _stretch(audio: AudioFile, cue: Cue) -> AudioFile:
    if cue.end is None:
        return audio
    return replace(audio, offset=cue.start, frames=round((cue.end - cue.start) * audio.rate))


def _copied(audio: AudioFile, is_whole: bool, folder: Path, name: str) -> Piece:
    """Copy a lossless file as it is. Anything else becomes WAV, which is read faster, and without FFmpeg."""
    ending = audio.path.suffix.lower()
    if is_whole and ending in (".wav", ".flac"):
        shutil.copyfile(audio.path, folder / f"{name}{ending}")
    else:
        ending = ".wav"
        _write(audio, folder / f"{name}{ending}")
    return Piece(audio.path, Span(0, audio.seconds), f"{name}{ending}")


def _clip(piece: Piece, folder: Path, recipe: Recipe, cue: int, by_whisper: bool) -> Clip:
    speaker, language = recipe.labels[cue] if recipe.labels else ("", "")
    return Clip(
        file=f"{folder.name}/{piece.name}",
        start=piece.span.start,
        end=piece.span.end,
        cells=Cells(plain_text(piece.text), plain_text(speaker), language or recipe.language),
        by_whisper=by_whisper,
        checksum="",
    )

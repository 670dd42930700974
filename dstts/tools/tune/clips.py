"""From one recording to clips with texts. It is cut only if it is long, and transcribed only if it has to be."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dstts.console import Console
from dstts.errors import UserError
from dstts.nn.whisper import SAMPLE_RATE, Whisper, language_code
from dstts.storage.tensors import choose_device
from dstts.tools.segment.cuts import WHISPERS_WINDOW, Limits, Span, has_speech
from dstts.tools.segment.pieces import CLIPS, Piece, clips_among, cut, one_cell, transcribe, write_clip
from dstts.tools.segment.recording import Detector, Recording, in_16_bits
from dstts.tools.tune.recordings import Found
from dstts.tools.tune.transcripts import share_out

LONGEST_UNCUT = 15  # seconds, which every family takes
_VOTES = 3  # on the language


class Made(NamedTuple):
    pieces: list[Piece]
    by_whisper: float  # the seconds of the clips that have Whisper's words


def is_long(found: Found) -> bool:
    return found.audio.seconds > LONGEST_UNCUT and not found.is_stretch


def needs_whisper(found: Found) -> bool:
    return is_long(found) or not found.text


def _unseen(count: int) -> None:
    """Progress that is too short to show."""


class ClipMaker:
    """Its models are loaded when a recording needs them."""

    def __init__(self, folder: Path, whisper: str, console: Console) -> None:
        self._folder, self._name, self._console = folder, whisper, console

    @cached_property
    def _detector(self) -> Detector:
        return Detector()

    @cached_property
    def _whisper(self) -> Whisper:
        assert self._detector  # If its extra is missing, that shows before the download.
        device = choose_device(None)
        self._console.say(f"loading {self._name} on the {'GPU' if device.type == 'cuda' else 'CPU'}")
        return Whisper(self._name, "--whisper", device, in_words=True)

    def language_of(self, recordings: Sequence[Found]) -> str:
        """By a few windows, spread evenly over all of them."""
        ends, sounds = np.cumsum([each.audio.seconds for each in recordings]), []
        for moment in ends[-1] * (np.arange(_VOTES) + 0.5) / _VOTES:
            index = int(ends.searchsorted(moment))
            audio = recordings[index].audio
            start = max(0.0, audio.seconds - (ends[index] - moment) - WHISPERS_WINDOW)
            frames = min(audio.frames, WHISPERS_WINDOW * audio.rate)
            sounds.append(replace(audio, offset=audio.offset + start, frames=frames).read(SAMPLE_RATE))
        return self._whisper.detect_language(sounds)

    def __call__(self, found: Found, name: str, language: str) -> Made:
        """Writes the clips' files, whose names begin with `name`."""
        path = found.audio.path
        if not needs_whisper(found):
            return Made([self._copied(found, name)], 0)
        self._whisper.require(code := language_code(language))
        try:
            pieces = self._untranscribed(found, name)
        except UserError as error:  # Its header was sound, and its samples are not.
            pieces = [Piece(path, Span(0, found.audio.seconds, str(error)), "")]
        with self._console.progress(f"transcribing {path.name}, clip", len(clips_among(pieces))) as bar:
            pieces = transcribe(pieces, self._whisper, code, self._folder, bar.advance if is_long(found) else _unseen)
        clips = clips_among(pieces)
        own = dict(zip(clips, share_out(one_cell(found.text), [clip.text for clip in clips], language), strict=True))
        unmatched = [clip for clip in clips if not own[clip]]
        if found.text and unmatched:
            self._console.warn(
                f"{len(unmatched)} of the {len(clips)} clips of {path} are not found in its transcript, and have "
                f"Whisper's words. The first: {unmatched[0].name}"
            )
        pieces = [replace(piece, text=own.get(piece) or piece.text) for piece in pieces]
        return Made(pieces, sum(clip.seconds for clip in unmatched))

    def _untranscribed(self, found: Found, name: str) -> list[Piece]:
        path = found.audio.path
        if is_long(found):
            return cut(path, name, self._detector, Limits(), self._folder, self._console)
        recording = Recording.decode(path, self._folder / ".recording")
        activity = self._detector(recording, _unseen)
        recording.scratch.unlink()
        if has_speech(activity):
            return [self._copied(found, name)]
        return [Piece(path, Span(0, found.audio.seconds, "no speech was found in it."), "")]  # Whisper would invent it.

    def _copied(self, found: Found, name: str) -> Piece:
        """Lossy files become WAV, which is read faster, and without FFmpeg."""
        audio, ending = found.audio, found.audio.path.suffix.lower()
        as_it_is = ending in (".wav", ".flac") and not found.is_stretch
        piece = Piece(audio.path, Span(0, audio.seconds), f"{CLIPS}/{name}{ending if as_it_is else '.wav'}")
        if as_it_is:
            shutil.copyfile(audio.path, self._folder / piece.name)
        else:
            write_clip(self._folder / piece.name, in_16_bits(audio.read(audio.rate).numpy()), audio.rate)
        return replace(piece, text=one_cell(found.text))

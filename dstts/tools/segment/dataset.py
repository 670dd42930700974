"""What `dstts segment` does: check, cut, transcribe, and account for every second."""

import io
import math
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import soundfile

from dstts import files
from dstts.audio.files import AudioFile
from dstts.console import Console
from dstts.errors import UserError
from dstts.nn.whisper import BATCH, SAMPLE_RATE, Whisper, language_code
from dstts.storage.tensors import choose_device
from dstts.tools.segment.cuts import Limits, Span, choose_cuts
from dstts.tools.segment.recording import Detector, Recording

HEADER = "audio_file|text|speaker_name"
LONGEST_NAME = 40
CLIPS, LEFT_OUT, LIST = OUTPUTS = "wavs", "left_out.txt", "metadata.csv"
_DRAFT, _LOCK = f".segment{files.PARTIAL}", ".lock"


@dataclass(frozen=True)
class _Piece:
    """A clip, or with a problem, a part that is left out."""

    recording: Path
    span: Span
    name: str  # of its file, inside the dataset
    text: str = ""

    def __str__(self) -> str:
        return f"{self.recording}, {_clock(self.span.start)} to {_clock(self.span.end)}: {self.span.problem}"


def make_dataset(
    paths: Sequence[Path], out: Path, limits: Limits, model: str, language: str | None, speaker: str | None
) -> None:
    speaker = _speaker_name(out.resolve().name if speaker is None else speaker)
    language = None if language is None else language_code(language)
    _require_unused(out)
    recordings, console = _open_all(paths), Console(visible=True)
    with drafting_dataset(out) as draft:
        detector, whisper = Detector(), Whisper(model, "--whisper", choose_device(None), in_words=True)
        if language:
            whisper.require(language)
        cut = [_cut(audio, name, detector, limits, draft, console) for name, audio in recordings.items()]
        _require_clips([piece for pieces in cut for piece in pieces])
        console.say(f"loading {model} on the {'GPU' if whisper.device.type == 'cuda' else 'CPU'}")
        pieces = [piece for pieces in cut for piece in _transcribe(pieces, whisper, language, draft, console)]
        clips = _require_clips(pieces)
        left_out = [piece for piece in pieces if piece.span.problem]
        rows = [HEADER, *(f"{clip.name}|{clip.text}|{speaker}" for clip in clips)]
        (draft / LIST).write_text("".join(f"{row}\n" for row in rows), encoding="utf-8")
        if left_out:
            (draft / LEFT_OUT).write_bytes(os.fsencode("".join(f"{piece}\n" for piece in left_out)))

    kept, lost = (sum(piece.span.end - piece.span.start for piece in group) for group in (clips, left_out))
    pauses = max(0, sum(audio.seconds for audio in recordings.values()) - kept - lost)
    console.say(f"{len(clips)} clips ({kept / 60:.1f} minutes), with {pauses / 60:.1f} minutes of pauses between them")
    if left_out:
        report = out / LEFT_OUT
        console.warn(f"{len(left_out)} part(s) ({lost:.1f} s) are left out, all listed in {report}. {left_out[0]}")
    console.say(f"Next: correct the texts in {out / LIST}, then run: dstts check {out}")


def _speaker_name(name: str) -> str:
    if not name.strip() or "|" in name or not name.isprintable():
        raise UserError(f"{name!r} cannot name the speaker. Give --speaker a name on one line, without `|`.")
    return name.strip()


def _open_all(paths: Sequence[Path]) -> dict[str, AudioFile]:
    """By the name that each one's clips begin with. The names differ also where letter case does not count."""
    recordings, taken, seen = {}, set(), set()
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises under a folder that cannot be entered)
            raise UserError(f"{path} is a folder. Give the recordings in it, such as {path / '*.wav'}.")
        audio = AudioFile.open(path)
        if path.resolve() in seen:
            raise UserError(f"{path} is given twice, and its clips would be too. Give it once.")
        stem = name = re.sub(r"\W+", "-", unicodedata.normalize("NFC", path.stem))[:LONGEST_NAME].strip("-") or "clip"
        number = 1
        while name.casefold() in taken:
            number += 1
            name = f"{stem}-{number}"
        recordings[name] = audio
        taken.add(name.casefold())
        seen.add(path.resolve())
    return recordings


def _cut(
    audio: AudioFile, name: str, detector: Detector, limits: Limits, draft: Path, console: Console
) -> list[_Piece]:
    """Writes the clips' files."""
    recording = Recording.decode(audio.path, draft / "recording")
    with console.progress(f"finding the pauses of {audio.path.name}, second", math.ceil(recording.seconds)) as bar:
        spans = choose_cuts(detector(recording, bar.advance), limits)
    pieces = [_Piece(audio.path, span, f"{CLIPS}/{name}_{_stamp(span.start)}.wav") for span in spans]
    for piece in _clips(pieces):
        encoded = io.BytesIO()  # libsndfile would not say that the disk is full.
        soundfile.write(encoded, recording.piece(piece.span.start, piece.span.end), recording.rate, format="WAV")
        (draft / piece.name).write_bytes(encoded.getvalue())
    recording.scratch.unlink()
    return pieces


def _transcribe(
    pieces: Sequence[_Piece], whisper: Whisper, language: str | None, draft: Path, console: Console
) -> list[_Piece]:
    """The pieces of one recording, with their texts. A clip that gets none becomes a part that is left out."""
    clips = _clips(pieces)
    if not clips:
        return list(pieces)
    source, sounds = clips[0].recording.name, [AudioFile.open(draft / clip.name) for clip in clips]
    if language is None:
        longest = sorted(sounds, key=lambda sound: -sound.seconds)[:BATCH]
        language = whisper.detect_language([sound.read(SAMPLE_RATE) for sound in longest])
        console.say(f"{source} is taken to be in '{language}'. If it is not, give --language.")
    done = {}
    with console.progress(f"transcribing {source}, clip", len(clips)) as bar:
        transcripts = whisper.transcribe((sound.read(SAMPLE_RATE) for sound in sounds), language)
        for clip, heard in zip(clips, transcripts, strict=True):
            text = " ".join(heard.text.replace("|", " ").split())
            if heard.ended and any(map(str.isalnum, text)):
                done[clip] = replace(clip, text=text)
            else:
                problem = "Whisper heard no words in it." if heard.ended else "Whisper's text for it did not end."
                done[clip] = replace(clip, span=clip.span._replace(problem=problem))
                (draft / clip.name).unlink()
            bar.advance(1)
    return [done.get(piece, piece) for piece in pieces]


def _clips(pieces: Sequence[_Piece]) -> list[_Piece]:
    return [piece for piece in pieces if not piece.span.problem]


def _require_clips(pieces: Sequence[_Piece]) -> list[_Piece]:
    clips = _clips(pieces)
    if not clips:
        examples = "".join(f"\n  {piece}" for piece in pieces[:5])
        raise UserError(f"the recordings give no clip, so nothing was written.{examples}")
    return clips


def _clock(seconds: float, form: str = "{}:{:02}:{:02}.{:03}") -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return form.format(whole // 3600, whole // 60 % 60, whole % 60, milliseconds)


def _stamp(seconds: float) -> str:
    return _clock(seconds, "{:02}h{:02}m{:02}s{:03}")


def _require_unused(out: Path) -> None:
    for name in reversed(OUTPUTS):
        if os.path.lexists(out / name):
            raise UserError(f"{out / name} exists, and is never overwritten. Choose another --out, or move it away.")


@contextmanager
def drafting_dataset(out: Path) -> Iterator[Path]:
    """A folder to write the OUTPUTS to. `out` gets its list last, and loses nothing that it held.

    The draft lies inside `out`, which may be a mount point and so cannot be replaced.
    """
    draft, is_new = out / _DRAFT, not os.path.lexists(out)
    refusal = f"another `dstts segment` is writing to {out}. Choose another --out."
    with files.writing(out), ExitStack() as lock:
        draft.mkdir(parents=True, exist_ok=True)
        lock.enter_context(files.locked(draft / _LOCK, refusal))
        try:
            _clear(draft)  # of what a killed command left
            (draft / CLIPS).mkdir()
            yield draft
            _require_unused(out)
            _publish(draft, out)
        finally:
            _clear(draft)
            files.remove(draft / _LOCK)
            lock.close()  # NFS keeps a folder while a deleted file in it is open.
            draft.rmdir()
            if is_new and not any(out.iterdir()):
                out.rmdir()


def _clear(draft: Path) -> None:
    for path in draft.iterdir():
        if path.name != _LOCK:
            files.remove(path)


def _publish(draft: Path, out: Path) -> None:
    # All is on the disk before the first rename, so that the renames follow each other at once.
    for path in draft.rglob("*"):
        files.sync(path)
    for name in OUTPUTS:
        if (draft / name).exists():
            (draft / name).rename(out / name)
    files.sync(out)

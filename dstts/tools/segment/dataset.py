"""Run `dstts segment`: cut recordings into clips, transcribe them, and report every part that is left out."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dstts import files
from dstts.audio.files import AudioFile
from dstts.console import Console
from dstts.devices import choose_device
from dstts.errors import UserError
from dstts.nn.whisper import Whisper, language_code
from dstts.tools.segment.cuts import Limits
from dstts.tools.segment.pieces import (
    CLIPS,
    Piece,
    clips_among,
    cut,
    detect_language,
    speaker_name,
    transcribe,
    unique_name,
)
from dstts.tools.segment.recording import Detector

LEFT_OUT = "left_out.txt"
LIST = "metadata.csv"
OUTPUTS = CLIPS, LEFT_OUT, LIST
_DRAFT = f".segment{files.PARTIAL}"
_LOCK = ".lock"


def make_dataset(
    paths: Sequence[Path], out: Path, limits: Limits, model: str, language: str | None, speaker: str | None
) -> None:
    """Cut the recordings into clips, transcribe them with the Whisper `model`, and write the dataset to `out`."""
    speaker = speaker_name(out.resolve().name if speaker is None else speaker)
    language = None if language is None else language_code(language)
    _require_no_outputs(out)
    recordings = _open_all(paths)
    console = Console(visible=True)
    with drafting_dataset(out) as draft:
        detector = Detector()
        whisper = Whisper(model, "--whisper", choose_device(None), in_words=True)
        if language:
            whisper.require(language)
        cuts = [cut(audio.path, name, detector, limits, draft, console) for name, audio in recordings.items()]
        _require_clips([piece for pieces in cuts for piece in pieces])
        console.say(f"loading {model} on the {'GPU' if whisper.device.type == 'cuda' else 'CPU'}")
        pieces = [piece for pieces in cuts for piece in _transcribe(pieces, whisper, language, draft, console)]
        clips = _require_clips(pieces)
        left_out = [piece for piece in pieces if piece.span.problem]
        rows = ["audio_file|text|speaker_name", *(f"{clip.name}|{clip.text}|{speaker}" for clip in clips)]
        (draft / LIST).write_text("".join(f"{row}\n" for row in rows), encoding="utf-8")
        if left_out:
            (draft / LEFT_OUT).write_bytes(os.fsencode("".join(f"{piece}\n" for piece in left_out)))

    kept, lost = (sum(piece.seconds for piece in group) for group in (clips, left_out))
    pauses = max(0, sum(audio.seconds for audio in recordings.values()) - kept - lost)
    console.say(f"{len(clips)} clips ({kept / 60:.1f} minutes), with {pauses / 60:.1f} minutes of pauses between them")
    if left_out:
        console.warn(
            f"{len(left_out)} part(s) ({lost:.1f} s) are left out, all listed in {out / LEFT_OUT}. {left_out[0]}"
        )
    console.say(f"Next: correct the texts in {out / LIST}, then run: dstts check {out}")


def _open_all(paths: Sequence[Path]) -> dict[str, AudioFile]:
    """Open the recordings, and return each under a name for its clips that is unique even when case is ignored."""
    recordings: dict[str, AudioFile] = {}
    seen = set()
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises under a folder that cannot be entered)
            raise UserError(f"{path} is a folder. Give the recordings in it, such as {path / '*.wav'}.")
        audio = AudioFile.open(path)
        if path.resolve() in seen:
            raise UserError(f"{path} is given twice, and its clips would be too. Give it once.")
        recordings[unique_name(path.stem, set(map(str.casefold, recordings)))] = audio
        seen.add(path.resolve())
    return recordings


def _transcribe(
    pieces: Sequence[Piece], whisper: Whisper, language: str | None, draft: Path, console: Console
) -> list[Piece]:
    """Transcribe the clips of one recording, and first detect its language if none is given."""
    clips = clips_among(pieces)
    if not clips:
        return list(pieces)
    source = clips[0].recording.name
    if language is None:
        language = detect_language(clips, whisper, draft)
        console.say(f"{source} is taken to be in '{language}'. If it is not, give --language.")
    with console.progress(f"transcribing {source}, clip", len(clips)) as bar:
        return transcribe(pieces, whisper, language, draft, bar.advance)


def _require_clips(pieces: Sequence[Piece]) -> list[Piece]:
    clips = clips_among(pieces)
    if not clips:
        examples = "".join(f"\n  {piece}" for piece in pieces[:5])
        raise UserError(f"the recordings give no clip, so nothing was written.{examples}")
    return clips


def _require_no_outputs(out: Path) -> None:
    for name in reversed(OUTPUTS):
        if os.path.lexists(out / name):
            raise UserError(f"{out / name} exists, and is never overwritten. Choose another --out, or move it away.")


@contextmanager
def drafting_dataset(out: Path) -> Iterator[Path]:
    """Yield a temporary folder for a new dataset, and move the dataset into place if the `with` block succeeds.

    The transcript file is moved last, and the output folder loses nothing that it held. The temporary folder lies
    inside the output folder, which may be a mount point and so cannot be replaced.
    """
    draft = out / _DRAFT
    is_new = not os.path.lexists(out)
    refusal = f"another `dstts segment` is writing to {out}. Choose another --out."
    with files.writing(out), ExitStack() as lock:
        draft.mkdir(parents=True, exist_ok=True)
        lock.enter_context(files.locked(draft / _LOCK, refusal))
        try:
            _clear(draft)  # A killed command may have left files here.
            (draft / CLIPS).mkdir()
            yield draft
            _require_no_outputs(out)
            # Everything is flushed to disk before the first rename, so that the renames follow each other at once.
            for path in draft.rglob("*"):
                files.sync(path)
            for name in OUTPUTS:
                if (draft / name).exists():
                    (draft / name).rename(out / name)
            files.sync(out)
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

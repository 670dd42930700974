"""Read a document, and write its speech as one audio file without holding the audio in memory."""

import os
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import soundfile
import torch
from torch import Tensor

from dstts import files
from dstts.audio.files import require_writable, write_chunks
from dstts.audio.loudness import normaliser, require_loudness
from dstts.errors import UserError
from dstts.synthesis.speech import Speech, sentences_in
from dstts.synthesis.subtitles import require_subtitle_file, write_subtitles
from dstts.trainer.perf.memory import release_freed_memory

LONGEST_DOCUMENT = 10_000_000  # characters, or three times "War and Peace"
_OTHER_FORMATS = (".pdf", ".epub", ".mobi", ".doc", ".docx", ".odt", ".rtf", ".html", ".htm", ".xhtml", ".srt", ".vtt")
_FRONT_MATTER = re.compile(r"---[ \t]*\n[\w-]+:.*\n(?:(?:[\w-]+:|[ \t#-]).*\n|\n)*?(?:---|\.\.\.)[ \t]*\n")
_LARGEST_WAV = 2**31 - 2**16  # 16-bit samples. A WAV header stores the file's size in 32 bits.


def require_document(path: Path) -> None:
    """Check a document's name and existence without reading it, since a pipe can be read only once."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UserError(f"{path} is neither plain text nor Markdown. Convert it first, for example with pandoc.")
    with files.reading(path):
        path.stat()


def read_document(path: Path) -> str:
    """Return the text of a plain or Markdown file, without its YAML front matter."""
    require_document(path)
    text = files.read_text(path)
    if len(text) > LONGEST_DOCUMENT:
        raise UserError(f"{path} has {len(text):,} characters, and the limit is {LONGEST_DOCUMENT:,}. Split it.")
    if front_matter := _FRONT_MATTER.match(text):
        text = text[front_matter.end() :]
    if not text.strip():
        raise UserError(f"{path} has no text.")
    return text


def require_outputs(
    out: Path, subtitles: Path | None, loudness: float | None, overwrite: bool, inputs: Sequence[object]
) -> None:
    """Check before generation that the audio and subtitle files can be written, and that neither is an input."""
    given = [each for item in inputs for each in (item if isinstance(item, list | tuple) else [item])]
    sources = {Path(each).resolve() for each in given if isinstance(each, str | os.PathLike)}
    for path in filter(None, [out, subtitles]):
        if path.resolve() in sources:
            raise UserError(
                f"{path} is the voice to imitate or another input, and is never replaced. Choose another name."
            )
    require_writable(out, overwrite)
    require_loudness(loudness)
    if subtitles:
        require_subtitle_file(subtitles, overwrite)


def record(
    pieces: Iterable[Speech], rate: int, out: Path, subtitles: Path | None, loudness: float | None, overwrite: bool
) -> None:
    """Write consecutive chunks of generated speech as one audio file, with optional subtitles and loudness control.

    The chunks are first spooled to a temporary file, since the gain that normalises the loudness depends on all of
    them.
    """
    with files.drafting(out) as draft, tempfile.TemporaryFile(dir=draft.parent) as spool:
        samples = 0
        for piece in pieces:
            pickle.dump(piece, spool)
            samples += len(piece.audio)
            release_freed_memory()

        def chunks() -> Iterator[Tensor]:
            return (torch.from_numpy(piece.audio) for piece in _replayed(spool))

        audio = chunks() if loudness is None else map(normaliser(chunks, rate, loudness), chunks())
        format = out.suffix[1:].lower()
        if format == "wav" and samples > _LARGEST_WAV:
            format = "rf64"
        try:
            write_chunks(os.fsencode(draft), map(Tensor.numpy, audio), rate, format)
        except soundfile.LibsndfileError as error:
            raise UserError(f"cannot write to {out}: {error.error_string} Check the free space.") from error
        require_outputs(out, subtitles, loudness, overwrite, inputs=[])  # A file may have been put there meanwhile.
        if subtitles:
            write_subtitles(subtitles, sentences_in(_replayed(spool)))


def _replayed(spool: IO[bytes]) -> Iterator[Speech]:
    """Read back the pieces of speech that `record` has pickled into its temporary file."""
    end = spool.seek(0, os.SEEK_END)
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)

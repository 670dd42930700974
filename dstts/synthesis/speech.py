"""Define `Speech`, the generated audio that users receive, and join several pieces of it."""

import base64
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray

from dstts.audio.files import WRITABLE, encode_audio, write_audio
from dstts.audio.loudness import normaliser
from dstts.errors import UserError, require_type, suggest
from dstts.synthesis.subtitles import require_subtitle_file, write_subtitles
from dstts.synthesis.timing import Sentence


@dataclass(frozen=True)
class Speech:
    """Hold generated audio, with its sample rate and the start and end times of its sentences."""

    audio: NDArray[np.float32]  # mono, between -1 and 1
    sample_rate: int
    sentences: tuple[Sentence, ...] = ()

    def save(
        self, path: str | os.PathLike[str] | BinaryIO, *, overwrite: bool = False, format: str | None = None
    ) -> None:
        """Write a .wav, .flac, .ogg or .mp3 file. A file that dstts did not write is replaced only with `overwrite`.

        For a binary file object, the format is `format`, or else the extension of its name, or else WAV.
        """
        require_type("format", format, str | None, "a name such as 'mp3'")
        name = path if isinstance(path, str | os.PathLike) else getattr(path, "name", "")
        ending = Path(str(name)).suffix[1:].lower()
        kind = (format or (ending if ending in WRITABLE else "wav")).lower()
        if kind not in WRITABLE:
            raise UserError(f"unknown format '{format}'. {suggest(kind, WRITABLE)}")
        if hasattr(path, "write") and not isinstance(path, io.TextIOBase):
            path.write(encode_audio(self.audio, self.sample_rate, kind))
            return
        require_type("path", path, str | os.PathLike, "a path or a binary file")
        if format and kind != ending:
            raise UserError(f"{path} does not end in .{kind}. The extension chooses the format, so leave `format` out.")
        write_audio(Path(path), self.audio, self.sample_rate, overwrite)

    def save_subtitles(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a .srt, .vtt or .json file. Replacing an existing file needs `overwrite`."""
        require_type("path", path, str | os.PathLike, "a path")
        require_subtitle_file(Path(path), overwrite)
        write_subtitles(Path(path), self.sentences)

    def _repr_html_(self) -> str:
        """Return an HTML audio player, which Jupyter notebooks display."""
        sound = base64.b64encode(encode_audio(self.audio, self.sample_rate, "flac")).decode()
        return f'<audio controls src="data:audio/flac;base64,{sound}"></audio>'


def joined(pieces: Sequence[Speech], loudness: float | None) -> Speech:
    """Concatenate the pieces of one text's speech, and normalise them to a loudness in LUFS if one is given."""
    rate = pieces[0].sample_rate
    chunks = [torch.from_numpy(piece.audio) for piece in pieces]
    if loudness is not None:
        chunks = list(map(normaliser(chunks.copy, rate, loudness), chunks))
    return Speech(torch.cat(chunks).numpy(), rate, tuple(sentences_in(pieces)))


def sentences_in(pieces: Iterable[Speech]) -> Iterator[Sentence]:
    """Yield the sentences of consecutive pieces, timed from the start of the first piece."""
    samples = 0
    for piece in pieces:
        yield from (sentence.shifted(samples / piece.sample_rate) for sentence in piece.sentences)
        samples += len(piece.audio)

from pathlib import Path
from typing import Annotated

import typer


def segment(
    recordings: Annotated[list[Path], typer.Argument(metavar="LONG_AUDIO...", help="Recordings of one speaker.")],
    out: Annotated[Path, typer.Option(help="The dataset's folder, for metadata.csv and wavs/.")],
    language: Annotated[str | None, typer.Option(help="A code such as en. Default: Whisper detects it.")] = None,
    speaker: Annotated[str | None, typer.Option(help="The voice's name. Default: the name of --out.")] = None,
    whisper: Annotated[
        str, typer.Option(help="A Whisper model: a Hub id or a folder.")
    ] = "openai/whisper-large-v3-turbo",
    min_seconds: Annotated[float, typer.Option(help="The shortest clip.")] = 1.0,
    max_seconds: Annotated[float, typer.Option(help="The longest clip, at most 30.")] = 11.6,
    min_pause: Annotated[float, typer.Option(help="The shortest pause to cut at, in seconds.")] = 0.12,
) -> None:
    """Cut long recordings at their pauses, and transcribe them into a dataset."""
    from dstts.tools.segment.cuts import Limits
    from dstts.tools.segment.dataset import make_dataset

    make_dataset(recordings, out, Limits(min_seconds, max_seconds, min_pause), whisper, language, speaker)

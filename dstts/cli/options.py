"""Define the arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from dstts.errors import UserError


def _parse_step(step: str) -> int | Literal["best"]:
    if step != "best" and not step.isdecimal():
        raise UserError(f"--step takes a number or `best`, not '{step}'.")
    return "best" if step == "best" else int(step)


Run = Annotated[Path, Argument(metavar="RUN", help="A run's folder, or one of its checkpoints.")]
Step = Annotated[Any, Option(parser=_parse_step, metavar="N|best", help="The checkpoint's step. Default: the newest.")]
RankCount = Annotated[int | None, Option(min=1, help="The number of processes. Default: one per visible GPU, or one.")]
Whisper = Annotated[str, Option(help="The Whisper model for transcription: a Hub id or a folder.")]

# These options say how a dataset's list of clips is read.
Format = Annotated[str | None, Option("--format", help="The dataset's format, such as ljspeech. Default: detected.")]
Columns = Annotated[str | None, Option(help="The columns, by name or number from 1: audio=1,text=3,speaker=2.")]
Separator = Annotated[str | None, Option(help="The character between the columns, or `tab`.")]
Encoding = Annotated[str | None, Option(help="The list's encoding, such as cp1251, if it is not Unicode.")]
AudioDir = Annotated[Path | None, Option(help="The folder that the audio paths are relative to.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="An export, a run, or anything that model.base takes.")]
ModelStep = Annotated[
    Any,
    Option(parser=_parse_step, metavar="N|best", help="If MODEL is a run, the step. Default: the best, or the newest."),
]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]
Vocoder = Annotated[
    str | None, Option(help="A trained vocoder, for a model that outputs mel spectrograms. Default: griffin-lim.")
]
Lexicon = Annotated[Path | None, Option(help="A file with lines of word<TAB>respelling or word<TAB>/phonemes/.")]


def dataset_keys(
    format: Format, columns: Columns, separator: Separator, encoding: Encoding, audio_dir: AudioDir
) -> dict[str, Any]:
    """Return the dataset options as the keys that a config would give for that dataset."""
    return {"format": format, "columns": columns, "separator": separator, "encoding": encoding, "audio_dir": audio_dir}

"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from dstts.errors import UserError

Run = Annotated[Path, Argument(metavar="RUN", help="A run's folder, or one of its checkpoints.")]
Step = Annotated[str | None, Option(metavar="N|best", help="Default: the newest checkpoint.")]
RankCount = Annotated[int | None, Option(min=1, help="Processes. Default: one per visible GPU, or one.")]
Whisper = Annotated[str, Option(help="The Whisper that transcribes: a Hub id or a folder.")]

# How a dataset's list is read
Format = Annotated[str | None, Option("--format", help="Such as ljspeech or piper. Default: from the files.")]
Columns = Annotated[str | None, Option(help="By name or number from 1, such as audio=1,text=3,speaker=2.")]
Separator = Annotated[str | None, Option(help="The character between the columns, or `tab`.")]
Encoding = Annotated[str | None, Option(help="The list's encoding, such as cp1251, if it is not Unicode.")]
AudioDir = Annotated[Path | None, Option(help="The folder that the list's paths start from.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="An export, a run, or anything that model.base takes.")]
OfRun = Annotated[
    str | None, Option("--step", metavar="N|best", help="Of a run. Default: its best, or else its newest.")
]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]
Vocoder = Annotated[str | None, Option(help="A trained one, for a model that makes mels. Default: griffin-lim.")]
Lexicon = Annotated[Path | None, Option(help="A file with lines of word<TAB>respelling or word<TAB>/phonemes/.")]


def dataset_keys(
    format: Format, columns: Columns, separator: Separator, encoding: Encoding, audio_dir: AudioDir
) -> dict[str, Any]:
    return {"format": format, "columns": columns, "separator": separator, "encoding": encoding, "audio_dir": audio_dir}


def parse_step(step: Step) -> int | Literal["best"] | None:
    if step is None:
        return None
    if step != "best" and not step.isdecimal():
        raise UserError(f"--step takes a number or `best`, not '{step}'.")
    return "best" if step == "best" else int(step)

from pathlib import Path
from typing import Annotated

import typer

Format = Annotated[str | None, typer.Option("--format", help="Such as ljspeech or piper. Default: from the files.")]
Columns = Annotated[str | None, typer.Option(help="By name or number from 1, such as audio=1,text=3,speaker=2.")]
Separator = Annotated[str | None, typer.Option(help="The character between the columns, or `tab`.")]
Encoding = Annotated[str | None, typer.Option(help="The list's encoding, such as cp1251, if it is not Unicode.")]
AudioDir = Annotated[Path | None, typer.Option(help="The folder that the list's paths start from.")]


def check(
    data: Annotated[Path | None, typer.Argument(help="A dataset's folder or list. Default: the config's.")] = None,
    config: Annotated[Path | None, typer.Option(help="A run's YAML file, to apply its model's limits too.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every clip and warning.")] = False,
    kind: Format = None,
    columns: Columns = None,
    separator: Separator = None,
    encoding: Encoding = None,
    audio_dir: AudioDir = None,
    language: Annotated[str | None, typer.Option(help="The recordings' language. Default: the list's, or en.")] = None,
    cache: Annotated[Path | None, typer.Option(help="A folder that remembers the audio between checks.")] = None,
) -> None:
    """Show how a dataset is read, and what is wrong with it."""
    from dstts.tools.check import check_data, show

    options = {"format": kind, "columns": columns, "separator": separator, "encoding": encoding}
    show(check_data(data, config, options | {"audio_dir": audio_dir, "language": language}, cache), as_json)

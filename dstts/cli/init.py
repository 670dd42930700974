from pathlib import Path
from typing import Annotated

import typer

from dstts.cli.check import AudioDir, Columns, Encoding, Format, Separator

_FAMILY = "kokoro, xtts, styletts2, tacotron2, tacotron or wavernn. Default: that of the base, or xtts."
_BASE = "The model to fine-tune: a folder, a checkpoint, a Hub id or an export. Or a config to convert."


def init(
    data: Annotated[list[Path], typer.Option(help="A dataset's folder or list. Repeat it for more.")],
    base: Annotated[str | None, typer.Option(help=_BASE)] = None,
    out: Annotated[Path, typer.Option(help="The config to write.")] = Path("run.yaml"),
    family: Annotated[str | None, typer.Option(help=_FAMILY)] = None,
    language: Annotated[str, typer.Option(help="The recordings' language. Default: the dataset's, or en.")] = "",
    all_phases: Annotated[bool, typer.Option("--all-phases", help="Add the adversarial phases.")] = False,
    lora: Annotated[bool | None, typer.Option(help="Train small adapters, not the whole GPT.")] = None,
    kind: Format = None,
    columns: Columns = None,
    separator: Separator = None,
    encoding: Encoding = None,
    audio_dir: AudioDir = None,
) -> None:
    """Write a short config that suits a dataset and a base model."""
    from dstts.api.family import InitOptions
    from dstts.tools.init import write_first_config

    options = {"format": kind, "columns": columns, "separator": separator, "encoding": encoding}
    reading = {
        key: str(value) for key, value in (options | {"audio_dir": audio_dir and audio_dir.absolute()}).items() if value
    }
    paths = list(dict.fromkeys(path.absolute() for path in data))
    wanted = InitOptions(base, paths, language.lower(), Path("checkpoints", out.stem), reading)
    write_first_config(family, wanted, out, all_phases=all_phases, lora=lora)
    print(f"wrote {out}. Next: dstts train --config {out}")

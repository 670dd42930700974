from pathlib import Path
from typing import Annotated

import typer

from dstts.cli.check import AudioDir, Columns, Encoding, Format, Separator

_FAMILY = "kokoro, xtts, styletts2, tacotron2, tacotron or wavernn. Default: that of the base, or xtts."
_BASE = "The model to fine-tune: a folder, a checkpoint, a Hub id or an export. Or a Coqui Tacotron2's config.json."


def init(
    data: Annotated[Path, typer.Option(help="The dataset's folder or list.")],
    base: Annotated[str | None, typer.Option(help=_BASE)] = None,
    out: Annotated[Path, typer.Option(help="The config to write.")] = Path("run.yaml"),
    family: Annotated[str | None, typer.Option(help=_FAMILY)] = None,
    language: Annotated[str, typer.Option(help="The recordings' language. It may be new to the model.")] = "en",
    all_phases: Annotated[bool, typer.Option("--all-phases", help="Add the adversarial phases.")] = False,
    lora: Annotated[bool, typer.Option("--lora", help="Train small adapters, not the whole GPT.")] = False,
    kind: Format = None,
    columns: Columns = None,
    separator: Separator = None,
    encoding: Encoding = None,
    audio_dir: AudioDir = None,
) -> None:
    """Write a short config that suits a dataset and a base model."""
    from dstts.families import Wishes
    from dstts.starter import write_starter

    options = {"format": kind, "columns": columns, "separator": separator, "encoding": encoding}
    reading = {
        key: str(value) for key, value in (options | {"audio_dir": audio_dir and audio_dir.absolute()}).items() if value
    }
    wishes = Wishes(base, data.absolute(), language.lower(), Path("checkpoints", out.stem), all_phases, lora, reading)
    write_starter(family, wishes, out)
    print(f"wrote {out}. Next: dstts train --config {out}")

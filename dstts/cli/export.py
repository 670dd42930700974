from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    DSTTS = "dstts"


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or one of its checkpoints.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder, or an earlier export to replace.")],
    format: Annotated[Format, typer.Option(help="The layout to write.")] = Format.DSTTS,
    step: Annotated[int | None, typer.Option(min=1, help="Default: the newest checkpoint.")] = None,
) -> None:
    """Write a checkpoint's model as consolidated fp32 weights."""
    from dstts.export import export_run

    print(f"exported step {export_run(run, out, step)} to {out}")

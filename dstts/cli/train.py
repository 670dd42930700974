from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[dotted.key=value]...", help="Replace config keys.")]


def train(
    config: Annotated[Path, typer.Option("--config", "--config_path", help="The run's YAML file.")],
    overrides: Overrides = None,
    ranks: Annotated[int | None, typer.Option(min=1, help="Processes. Default: one per visible GPU, or one.")] = None,
) -> None:
    """Train on this machine. The same command resumes."""
    from dstts.run import launch_ranks

    raise typer.Exit(launch_ranks(config, overrides or [], ranks))

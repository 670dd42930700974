from pathlib import Path
from typing import Annotated

import typer

from dstts.cli.train import Overrides


def demo(
    overrides: Overrides = None,
    family: Annotated[str, typer.Option(help="xtts, styletts2 or tacotron2.")] = "xtts",
    out: Annotated[Path, typer.Option(help="The demo's run folder.")] = Path("checkpoints/demo"),
    seed: Annotated[int, typer.Option(min=0, help="For the corpus, the test strings and the training.")] = 0,
    ranks: Annotated[int | None, typer.Option(min=1, help="Processes. Default: 2, or 1 with a single GPU.")] = None,
    clips: Annotated[int, typer.Option(min=4, max=20_000, help="The size of the corpus.")] = 2000,
    strings: Annotated[int, typer.Option(min=1, max=1000, help="How many unseen strings to speak.")] = 50,
) -> None:
    """Train a tiny voice from nothing, export it, speak with it and score it."""
    from dstts.demo import run_demo

    raise typer.Exit(run_demo(family, out, seed, ranks, clips, strings, overrides or []))

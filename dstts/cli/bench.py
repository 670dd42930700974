import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dstts.cli.train import Overrides, RankCount


def bench(
    overrides: Overrides = None,
    config: Annotated[Path | None, typer.Option(help="A run's YAML file. Default: random weights and noise.")] = None,
    ranks: RankCount = None,
    steps: Annotated[int, typer.Option(min=1, help="How many steps of each phase to time.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Measure how fast each phase trains on this machine, and where the time goes. It leaves the run alone."""
    from dstts.tools.bench import figures, run_bench

    result = run_bench(config, overrides or [], ranks, steps)
    print(json.dumps(asdict(result), indent=2) if as_json else figures.as_text(result))

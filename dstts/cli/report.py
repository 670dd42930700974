from pathlib import Path
from typing import Annotated

import typer


def report(run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]) -> None:
    """Write RUN/report.html: curves, scores and samples on one page that needs no other file."""
    from dstts.evaluation.report import write_report

    print(write_report(run))

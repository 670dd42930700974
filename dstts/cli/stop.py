from pathlib import Path
from typing import Annotated

import typer

from dstts.storage import run_lock


def stop(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder, on any of its nodes.")],
    wait: Annotated[bool, typer.Option(help="Return only when the run has saved and ended.")] = True,
) -> None:
    """Have a run save at its next step and exit."""
    if not run_lock.in_use(run):
        print(f"no run is using {run}")
        return
    run_lock.request_stop(run)
    print(f"asked {run} to save and stop", flush=True)
    if wait:
        run_lock.wait_for_end(run)
        print("it has stopped")

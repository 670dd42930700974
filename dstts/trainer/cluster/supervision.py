"""Run a rank from joining its job to exiting, so that any failure ends the whole job with a single message."""

import atexit
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from dstts.console import Console
from dstts.errors import EXIT_STATUS, UserError, first_line
from dstts.trainer.cluster.placement import Placement, claim_device
from dstts.trainer.cluster.ranks import Ranks, SharedError
from dstts.trainer.cluster.rendezvous import join
from dstts.trainer.cluster.stopping import Stopped, set_requeue
from dstts.trainer.cluster.watchdog import Limit, Watchdog

_CONNECTING = Limit(300, "The nodes cannot connect: check NCCL_SOCKET_IFNAME and the firewall, with `dstts doctor`.")


@dataclass(frozen=True)
class RankContext:
    """Hold what a rank's work needs from its process: the process group, the console and the watchdog."""

    ranks: Ranks
    console: Console
    watchdog: Watchdog


def supervise(work: Callable[[RankContext], object]) -> None:
    """Join the other ranks, run this rank's main function, and exit with an error status unless all ranks succeed."""
    try:
        place = Placement.read(os.environ)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_STATUS)
    console = Console(visible=place.rank == 0)
    watchdog = Watchdog(place.rank, console)
    console.on_progress = watchdog.progress
    try:
        rendezvous = join(place)
        watchdog.link(rendezvous)
        with watchdog.limiting(_CONNECTING):
            claim_device(place, rendezvous.store)
            ranks = Ranks.connect(place, rendezvous)
            ranks.barrier()
        status = _work_together(work, RankContext(ranks, console, watchdog))
        ranks.barrier()  # A launcher kills all ranks when one exits, so none does until the message is shown.
    except UserError as error:
        watchdog.fail(str(error), EXIT_STATUS)
    except Exception as error:  # noqa: BLE001 (the other ranks must hear of it, whatever it is)
        console.log(traceback.format_exc())
        time.sleep(1)  # If a dead rank is the cause, the watchdog says so meanwhile.
        where = f" The traceback is in {console.log_file}." if console.log_file else ""
        watchdog.fail(f"{watchdog.name(place.rank)} failed: {type(error).__name__}: {first_line(error)}.{where}")
    watchdog.close()
    ranks.disconnect()
    # While Python shuts down, Triton would list every object that `gc.freeze` has kept it from freeing.
    atexit.register(os.dup2, os.open(os.devnull, os.O_WRONLY), 2)
    if status:
        sys.exit(status)


def _work_together(work: Callable[[RankContext], object], context: RankContext) -> int:
    """Run this rank's main function, print any stop message or error that all ranks share, and return an exit code."""
    try:
        work(context)
    except SharedError as error:
        message = f"error: {error}"
        status = EXIT_STATUS
        set_requeue(False)  # The next job would fail in the same way, for example on a full disk.
    except Stopped as stopped:
        message = str(stopped)
        status = stopped.status
    else:
        return 0
    if context.ranks.leads_node:
        context.console.print_fatal_error(message)
    return status

"""The launchers above this rank. Several of them die of a signal without telling their ranks."""

import os
from contextlib import suppress
from itertools import dropwhile, takewhile
from pathlib import PurePath

import psutil

NODE_LAUNCHER = "deepspeed.launcher.launch"
_PROGRAMS = {"deepspeed", "ds", "torchrun", "accelerate", "dstts", "torch.distributed.run"}
_PROGRAMS |= {"deepspeed.launcher.runner", NODE_LAUNCHER}
_INIT = 1


class Lineage:
    def __init__(self) -> None:
        ancestors = psutil.Process().parents()
        above = list(dropwhile(lambda process: not _is_launcher(process), ancestors))  # past wrapper scripts
        self._launchers = list(takewhile(_is_launcher, above))
        if not self._launchers:
            self._adopted = os.getppid() == _INIT and "CROSS_RANK" in os.environ
            return
        top, rest = _command(self._launchers[-1]), above[len(self._launchers) :]
        # Only the `deepspeed` command and `dstts train` pass that option, and neither is above it any more.
        started_by_another = NODE_LAUNCHER in top and any(word.startswith("--log_level=") for word in top)
        self._adopted = started_by_another and [process.pid for process in rest] == [_INIT]
        if NODE_LAUNCHER in top:  # Under pdsh, the ssh session stands for the launcher on the first node.
            self._launchers += [process for process in rest[:2] if "@notty" in " ".join(_command(process))]

    def broken(self) -> bool:
        return self._adopted or not all(map(_alive, self._launchers))


def _is_launcher(process: psutil.Process) -> bool:
    program, *arguments = _command(process) or [""]
    script = next((word for word in arguments if not word.startswith("-")), "")
    return PurePath(program).name.startswith("python") and PurePath(script).name in _PROGRAMS


def _command(process: psutil.Process) -> list[str]:
    with suppress(psutil.Error):  # It has just ended, or it is another user's.
        return process.cmdline()
    return []


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False

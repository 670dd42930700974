"""`dstts doctor`: whether this machine, or each host of a hostfile, can train."""

import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dstts.errors import UserError
from dstts.tools.doctor.findings import Finding, judge_cluster, judge_machine
from dstts.tools.doctor.machine import Machine, look_around
from dstts.train.cluster.launcher import read_hostfile

SSH_SECONDS = 180
_PROBE = f"{__name__}.probe"


def examine(hostfile: Path | None, port: int) -> Iterator[Finding]:
    hosts = read_hostfile(hostfile) if hostfile else None
    healthy = True
    for finding in _examine_hosts(hosts) if hosts else judge_machine(look_around()):
        healthy &= finding.level != "problem"
        yield finding
    yield _all_reduce(hosts, port) if healthy else Finding("warning", "the all-reduce waits until that is mended")


def _examine_hosts(hosts: Mapping[str, int]) -> Iterator[Finding]:
    with ThreadPoolExecutor(32) as pool:
        answers = dict(zip(hosts, pool.map(_ask, hosts), strict=True))
    for host, answer in answers.items():
        for finding in judge_machine(answer) if isinstance(answer, Machine) else [answer]:
            yield Finding(finding.level, f"{host}: {finding.text}")
    yield from judge_cluster({host: each for host, each in answers.items() if isinstance(each, Machine)}, hosts)


def _ask(host: str) -> Machine | Finding:
    """As DeepSpeed will start it: with the same Python, in the same folder."""
    if host == "localhost":
        return look_around()
    remote = f"cd {shlex.quote(str(Path.cwd()))} && {shlex.join([sys.executable, '-m', f'{__name__}.machine'])}"
    command = ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", host, remote]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=SSH_SECONDS)
    except FileNotFoundError:
        return Finding("problem", "ssh is not installed on this machine.")
    except subprocess.TimeoutExpired:
        return Finding("problem", f"no answer within {SSH_SECONDS} s.")
    if done.returncode == 255:
        return Finding("problem", f"ssh must log in without a password or a question. {_last_line(done.stderr)}")
    if done.returncode:
        needs = f"it needs the folder {Path.cwd()}, and dstts in {sys.executable}."
        return Finding("problem", f"{needs} {_last_line(done.stderr)}")
    return Machine.model_validate_json(_last_line(done.stdout))


def _all_reduce(hosts: Mapping[str, int] | None, port: int) -> Finding:
    # Only now, since `dstts doctor` must be able to report that torch does not load.
    import torch

    from dstts.tools.doctor.probe import MARK
    from dstts.train.cluster.launcher import cluster_command, launch

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "output")
        try:
            if hosts:
                with log.open("w") as output:
                    command = cluster_command(hosts, Path(folder, "hostfile"), port, _PROBE)
                    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, check=False)
            else:
                launch(_PROBE, [], torch.cuda.device_count() or 2, log)
        except UserError as error:
            return Finding("problem", str(error))
        _, marked, rest = log.read_text(errors="replace").partition(MARK)
    if not marked:
        return Finding("problem", "the all-reduce failed, as shown above. NCCL_DEBUG=INFO makes NCCL say more.")
    result = json.loads(rest.splitlines()[0])
    speed = f", at {result['bandwidth']:.2f} GB/s (for dstts plan --bandwidth)" if result["ranks"] > 1 else ""
    return Finding("ok", f"an all-reduce over {result['ranks']} {result['device']} rank(s) gave the right sum{speed}")


def _last_line(text: str) -> str:
    return next(reversed(text.strip().splitlines()), "")

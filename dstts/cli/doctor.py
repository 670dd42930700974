import typer

from dstts.cli.train import Hostfile, MasterPort


def doctor(hostfile: Hostfile = None, master_port: MasterPort = 29500) -> None:
    """Check versions, devices and hosts, and run a real all-reduce."""
    from dstts.tools.doctor import examine

    problems = 0
    for finding in examine(hostfile, master_port):
        print(finding, flush=True)
        problems += finding.level == "problem"
    print(f"{problems} problem(s)" if problems else "ready to train")
    raise typer.Exit(bool(problems))

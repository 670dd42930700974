from pathlib import Path
from typing import Annotated

import typer

from dstts.errors import UserError

ConfigFile = Annotated[Path, typer.Option("--config", "--config_path", help="The run's YAML file.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[dotted.key=value]...", help="Replace config keys.")]
RankCount = Annotated[int | None, typer.Option(min=1, help="Processes. Default: one per visible GPU, or one.")]
Hostfile = Annotated[Path | None, typer.Option(help="A line `HOST slots=GPUS` for each machine. Needs ssh and pdsh.")]
MasterPort = Annotated[int, typer.Option(min=1, max=65535, help="With --hostfile: where the first host listens.")]


def train(
    config: ConfigFile,
    overrides: Overrides = None,
    ranks: RankCount = None,
    hostfile: Hostfile = None,
    master_port: MasterPort = 29500,
) -> None:
    """Train on this machine, or on those of a hostfile. The same command resumes."""
    if hostfile and ranks:
        raise UserError("the hostfile's slots say how many ranks there are. Leave --ranks out.")

    from dstts.config.reading import check_shared_keys

    check_shared_keys(config, overrides or [])
    from dstts.run.launch import launch_hosts, launch_ranks

    if hostfile:
        launch_hosts(config, overrides or [], hostfile, master_port)
    raise typer.Exit(launch_ranks(config, overrides or [], ranks))

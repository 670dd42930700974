from typing import Annotated

import typer

from dstts.cli.train import ConfigFile, Overrides


def plan(
    config: ConfigFile,
    overrides: Overrides = None,
    gpus: Annotated[int, typer.Option(min=1, help="Ranks, over all nodes together.")] = 1,
    gpu_memory: Annotated[float | None, typer.Option(min=0.1, help="GB on each. Default: this machine's GPU.")] = None,
    tflops: Annotated[float, typer.Option(min=0.001, help="What one GPU sustains in training.")] = 100,
    bandwidth: Annotated[float, typer.Option(min=0.001, help="GB/s over the slowest link between GPUs.")] = 12,
    cpu: Annotated[bool, typer.Option("--cpu", help="Plan for ranks on CPUs: each process's whole memory.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Estimate a run's memory, disk and updates, and recommend settings. Needs no GPU."""
    from dstts.config.reading import check_shared_keys

    check_shared_keys(config, overrides or [])
    from dstts.tools.plan import Hardware, make_plan, report

    result = make_plan(config, overrides or [], Hardware.described(gpus, gpu_memory, tflops, bandwidth, cpu))
    print(report.as_json(result) if as_json else report.as_text(result))

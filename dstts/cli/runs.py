"""The commands that prepare a run, train it and follow it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from dstts.cli.options import (
    AudioDir,
    Columns,
    Encoding,
    Format,
    RankCount,
    Run,
    Separator,
    Step,
    dataset_keys,
    parse_step,
)
from dstts.errors import UserError

ConfigFile = Annotated[Path, Option("--config", "--config_path", help="The run's YAML file.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[dotted.key=value]...", help="Replace config keys.")]
Hostfile = Annotated[Path | None, Option(help="A line `HOST slots=GPUS` for each machine. Needs ssh and pdsh.")]
MasterPort = Annotated[int, Option(min=1, max=65535, help="With --hostfile: where the first host listens.")]
Json = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
Gpus = Annotated[int | None, Option(min=1, help="GPUs over all nodes together. Default: this machine's.")]
GpuMemory = Annotated[float | None, Option(min=0.1, help="GB on each GPU. Default: this machine's.")]

_BASE = "The model to fine-tune: a folder, a checkpoint, a Hub id or an export. Or a config to convert."


def init(
    context: Context,
    data: Annotated[list[Path], Option(help="A dataset's folder, list or Hub id. Repeat it for more.")],
    base: Annotated[str | None, Option(help=_BASE)] = None,
    out: Annotated[Path, Option(help="The config to write.")] = Path("run.yaml"),
    family: Annotated[str | None, Option(help="Such as kokoro. Default: that of the base, or xtts.")] = None,
    language: Annotated[str, Option(help="The recordings' language. Default: the dataset's, or en.")] = "",
    gpus: Gpus = None,
    gpu_memory: GpuMemory = None,
    format: Format = None,
    columns: Columns = None,
    separator: Separator = None,
    encoding: Encoding = None,
    audio_dir: AudioDir = None,
) -> None:
    """Write a short config that suits a dataset, a base model and the GPUs."""
    from dstts.api.family import InitOptions
    from dstts.config.data import dataset_path
    from dstts.tools.init import write_first_config
    from dstts.tools.plan import Hardware

    if gpus:
        Hardware.described(gpus, gpu_memory)  # It asks for --gpu-memory if this machine has no GPU.
    keys = dataset_keys(format, columns, separator, encoding, audio_dir and audio_dir.absolute())
    reading = {key: str(value) for key, value in keys.items() if value}
    paths = list(dict.fromkeys(map(dataset_path, data)))
    options = InitOptions(base, paths, language.lower(), Path("checkpoints", out.stem), reading)
    write_first_config(family, options, out, gpus=gpus, gpu_memory=gpu_memory, **context.obj)
    print(f"wrote {out}. Next: dstts train --config {out}")


def plan(
    config: ConfigFile,
    overrides: Overrides = None,
    gpus: Gpus = None,
    gpu_memory: GpuMemory = None,
    tflops: Annotated[float, Option(min=0.001, help="What one GPU sustains in training.")] = 100,
    bandwidth: Annotated[float, Option(min=0.001, help="GB/s over the slowest link between GPUs.")] = 12,
    cpu: Annotated[bool, Option("--cpu", help="Plan for ranks on CPUs: each process's whole memory.")] = False,
    as_json: Json = False,
) -> None:
    """Estimate a run's memory, disk and updates, and recommend settings. Needs no GPU."""
    from dstts.config.reading import check_shared_keys

    check_shared_keys(config, overrides or [])
    from dstts.tools.plan import Hardware, make_plan

    result = make_plan(config, overrides or [], Hardware.described(gpus, gpu_memory, tflops, bandwidth, cpu))
    print(result.as_json() if as_json else result.as_text())


def doctor(hostfile: Hostfile = None, master_port: MasterPort = 29500) -> None:
    """Check versions, devices and hosts, and run a real all-reduce."""
    from dstts.tools.doctor import examine

    problems = 0
    for finding in examine(hostfile, master_port):
        print(finding, flush=True)
        problems += finding.level == "problem"
    print(f"{problems} problem(s)" if problems else "ready to train")
    raise Exit(bool(problems))


def bench(
    overrides: Overrides = None,
    config: Annotated[Path | None, Option(help="A run's YAML file. Default: random weights and noise.")] = None,
    ranks: RankCount = None,
    steps: Annotated[int, Option(min=1, help="How many steps of each phase to time.")] = 5,
    parity: Annotated[bool, Option(help="With several ranks, take the same steps on one, and compare.")] = True,
    as_json: Json = False,
) -> None:
    """Measure how fast each phase trains on this machine, and where the time goes. It leaves the run alone."""
    from dstts.tools.bench import run_bench

    result = run_bench(config, overrides or [], ranks, steps, parity)
    print(result.as_json() if as_json else result.as_text())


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
    raise Exit(launch_ranks(config, overrides or [], ranks))


def stop(
    run: Annotated[Path, Argument(metavar="RUN", help="The run's folder, on any of its nodes.")],
    wait: Annotated[bool, Option(help="Return only when the run has saved and ended.")] = True,
) -> None:
    """Have a run save at its next step and exit."""
    from dstts.storage import run_lock

    if not run_lock.in_use(run):
        print(f"no run is using {run}")
        return
    run_lock.request_stop(run)
    print(f"asked {run} to save and stop", flush=True)
    if wait:
        run_lock.wait_for_end(run)
        print("it has stopped")


def pin(
    run: Run,
    step: Step = None,
    remove: Annotated[bool, Option("--remove", help="Let the run delete it again.")] = False,
) -> None:
    """Keep a checkpoint, whatever save.keep says."""
    chosen = parse_step(step)

    from dstts.tools import runs

    print(f"step {runs.Run(run).pin(chosen, pinned=not remove)} is {'no longer ' if remove else ''}pinned")


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="A run's folder, or several to compare.")],
    out: Annotated[Path | None, Option(help="Default: RUN/report.html, or for several comparison.html.")] = None,
) -> None:
    """Write curves, scores and samples on one page that needs no other file."""
    from dstts.evaluation.comparison import write_comparison
    from dstts.evaluation.report import write_report

    print(write_comparison(runs, out) if len(runs) > 1 else write_report(runs[0], out=out))


def demo(
    overrides: Overrides = None,
    data: Annotated[Path | None, Option(help="Your recordings. Default: a synthetic voice's.")] = None,
    base: Annotated[str | None, Option(help="The Kokoro to start from. Default: the ONNX repository.")] = None,
    language: Annotated[str | None, Option(help="That of your recordings, as for `dstts tune`.")] = None,
    family: Annotated[str, Option(help="xtts, llm, styletts2 and tacotron2 learn digits.")] = "kokoro",
    out: Annotated[Path, Option(help="The demo's run folder.")] = Path("checkpoints/demo"),
    seed: Annotated[int, Option(min=0, help="For the recordings and the training.")] = 0,
    ranks: Annotated[int | None, Option(min=1, help="Processes. Default: 2, or 1 with a single GPU.")] = None,
    clips: Annotated[int | None, Option(min=4, max=20_000, help="Of digits to learn. Default: 2000.")] = None,
    strings: Annotated[int | None, Option(min=1, max=1000, help="Of unseen digits. Default: 50.")] = None,
) -> None:
    """Fine-tune Kokoro on a few minutes of speech, and hear it before and after."""
    if family != "kokoro":
        if data or base or language:
            raise UserError("--data, --base and --language are for Kokoro's demo. Leave --family out.")
        from dstts.tools.demo import digits

        raise Exit(digits.run_demo(family, out, seed, ranks, clips or 2000, strings or 50, overrides or []))
    if clips or strings:
        raise UserError("--clips and --strings are for the demos that learn digits. Add --family xtts.")
    if language and not data:
        raise UserError("--language is that of your own recordings. Give them with --data.")
    from dstts.tools.demo import kokoro

    raise Exit(kokoro.run_demo(data, base, language, out, seed, ranks, overrides or []))

"""Define the commands that prepare a training run, start it and monitor it."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

import dstts
from dstts.cli.options import (
    AudioDir,
    Columns,
    Encoding,
    Format,
    Lexicon,
    RankCount,
    Run,
    Separator,
    Step,
    dataset_keys,
)
from dstts.config.segmenting import WHISPER

ConfigFile = Annotated[Path, Option("--config", "--config_path", help="The run's YAML file.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[dotted.key=value]...", help="Override keys of the config.")]
Hostfile = Annotated[Path | None, Option(help="A line `HOST slots=GPUS` for each machine. Needs ssh and pdsh.")]
MasterPort = Annotated[int, Option(min=1, max=65535, help="With --hostfile, the port on the first host.")]
Json = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
Gpus = Annotated[int | None, Option(min=1, help="The number of GPUs on all nodes. Default: this machine's.")]
GpuMemory = Annotated[float | None, Option(min=0.1, help="The memory of each GPU in GB. Default: this machine's.")]

_BASE = "The model to fine-tune: a folder, a checkpoint, a Hub id or an export. Or a config to convert."


def init(
    context: Context,
    data: Annotated[list[Path], Option(help="A dataset's folder, list or Hub id. Repeat it for more.")],
    base: Annotated[str | None, Option(help=_BASE)] = None,
    out: Annotated[Path, Option(help="The config to write.")] = Path("run.yaml"),
    family: Annotated[str | None, Option(help="The model family. Default: the base model's, or xtts.")] = None,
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
    from dstts.tools import init, plan

    if gpus:
        plan.Hardware.described(gpus, gpu_memory)  # This asks for --gpu-memory if the machine has no GPU.
    keys = dataset_keys(format, columns, separator, encoding, audio_dir and audio_dir.absolute())
    reading = {key: str(value) for key, value in keys.items() if value}
    paths = list(dict.fromkeys(map(dataset_path, data)))
    options = InitOptions(base, paths, language.lower(), Path("checkpoints", out.stem), reading)
    init.write_first_config(family, options, out, gpus=gpus, gpu_memory=gpu_memory, **context.obj)
    print(f"wrote {out}. Next: dstts train --config {out}")


def plan(
    config: ConfigFile,
    overrides: Overrides = None,
    gpus: Gpus = None,
    gpu_memory: GpuMemory = None,
    tflops: Annotated[float, Option(min=0.001, help="The TFLOPS that one GPU sustains in training.")] = 100,
    bandwidth: Annotated[float, Option(min=0.001, help="The GB/s of the slowest link between GPUs.")] = 12,
    cpu: Annotated[bool, Option("--cpu", help="Plan for CPU ranks, counting each process's whole memory.")] = False,
    as_json: Json = False,
) -> None:
    """Estimate a run's memory, disk and updates, and recommend settings. Needs no GPU."""
    from dstts.config.source import check_shared_keys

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
    parity: Annotated[bool, Option(help="Repeat a multi-rank run on one rank, and compare.")] = True,
    as_json: Json = False,
) -> None:
    """Measure each phase's training speed on this machine, and where the time goes. The run's folder is not changed."""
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
    """Train on this machine, or on the hosts of a hostfile. Run the same command again to resume."""
    if hostfile and ranks:
        raise dstts.UserError("the hostfile's slots say how many ranks there are. Leave --ranks out.")

    from dstts.config.source import check_shared_keys

    check_shared_keys(config, overrides or [])
    from dstts.run.launch import launch_hosts, launch_ranks

    if hostfile:
        launch_hosts(config, overrides or [], hostfile, master_port)
    raise Exit(launch_ranks(config, overrides or [], ranks))


def stop(
    run: Annotated[Path, Argument(metavar="RUN", help="The run's folder, on any of its nodes.")],
    wait: Annotated[bool, Option(help="Return only when the run has saved and ended.")] = True,
) -> None:
    """Ask a run to save a checkpoint at its next step and exit."""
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
    remove: Annotated[bool, Option("--remove", help="Unpin the checkpoint, so that it may be deleted.")] = False,
) -> None:
    """Protect a checkpoint from deletion, whatever save.keep says."""
    print(f"step {dstts.Run(run).pin(step, pinned=not remove)} is {'no longer ' if remove else ''}pinned")


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="A run's folder, or several to compare.")],
    out: Annotated[
        Path | None, Option(help="The file to write. Default: RUN/report.html, or comparison.html for several runs.")
    ] = None,
) -> None:
    """Write a run's curves, scores and samples to one self-contained HTML page."""
    from dstts.evaluation import comparison, report

    print(comparison.write_comparison(runs, out) if len(runs) > 1 else report.write_report(runs[0], out=out))


def demo(
    overrides: Overrides = None,
    data: Annotated[Path | None, Option(help="Your recordings. Default: a synthetic voice's.")] = None,
    base: Annotated[str | None, Option(help="The Kokoro model to start from. Default: the ONNX repository.")] = None,
    language: Annotated[str | None, Option(help="The language of your recordings.")] = None,
    family: Annotated[
        str, Option(help="The model family. xtts, llm, styletts2 and tacotron2 learn to speak digits.")
    ] = "kokoro",
    out: Annotated[Path, Option(help="The demo's run folder.")] = Path("checkpoints/demo"),
    seed: Annotated[int, Option(min=0, help="The seed for the recordings and the training.")] = 0,
    ranks: Annotated[
        int | None, Option(min=1, help="The number of processes. Default: 2, or 1 with a single GPU.")
    ] = None,
    clips: Annotated[
        int | None, Option(min=4, max=20_000, help="The number of digit clips to train on. Default: 2000.")
    ] = None,
    strings: Annotated[
        int | None, Option(min=1, max=1000, help="The number of unseen digit strings to test. Default: 50.")
    ] = None,
) -> None:
    """Fine-tune Kokoro on a few minutes of speech, and hear it before and after."""
    if family != "kokoro":
        if data or base or language:
            raise dstts.UserError("--data, --base and --language are for Kokoro's demo. Leave --family out.")
        from dstts.tools.demo import digits

        raise Exit(digits.run_demo(family, out, seed, ranks, clips or 2000, strings or 50, overrides or []))
    if clips or strings:
        raise dstts.UserError("--clips and --strings are for the demos that learn digits. Add --family xtts.")
    if language and not data:
        raise dstts.UserError("--language is that of your own recordings. Give them with --data.")
    from dstts.tools.demo import kokoro

    raise Exit(kokoro.run_demo(data, base, language, out, seed, ranks, overrides or []))


def tune(
    recordings: Annotated[
        list[str],
        Argument(
            metavar="RECORDINGS... [dotted.key=value]...",
            help="Folders, files or Hub ids, followed by config overrides.",
        ),
    ],
    base: Annotated[str, Option(help="The model to fine-tune: a folder, a Hub id or an export.")],
    out: Annotated[Path, Option(help="The folder for the dataset, the config, the run and the export.")],
    ranks: RankCount = None,
    language: Annotated[
        str | None, Option(help="A language code such as en. Default: the dataset's, or detected by Whisper.")
    ] = None,
    speaker: Annotated[
        str | None, Option(help="The voice's name. Default: the dataset's, or the name of --out.")
    ] = None,
    whisper: Annotated[
        str | None, Option(help=f"The Whisper model for transcription: a Hub id or a folder. Default: {WHISPER}.")
    ] = None,
    keep_all: Annotated[
        bool,
        Option("--keep-all", help="Keep the clips with other voices or music, even those that were excluded before."),
    ] = False,
    keep_noise: Annotated[bool, Option("--keep-noise", help="Do not denoise the clips of noisy recordings.")] = False,
    lexicon: Lexicon = None,
) -> None:
    """Make a voice from recordings: cut, transcribe, train and export. Run the same command again to resume."""
    overrides = [word for word in recordings if re.match(r"[\w.-]+=", word) and not os.path.lexists(word)]
    paths = [Path(word).expanduser() for word in recordings if word not in overrides]
    if not paths:
        raise dstts.UserError("give the recordings: folders, or audio files.")
    from dstts.tools import tune
    from dstts.tools.tune.dataset import Options

    options = Options(whisper, language, speaker, keep_all, keep_noise)
    raise Exit(tune.tune(paths, base, out, options, ranks, overrides, lexicon=lexicon))

"""What each rank runs: it checks everything with the others, then hands the job to the trainer."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from dstts.api.family import family_named
from dstts.config.schema import Config
from dstts.console import diverting
from dstts.errors import UserError
from dstts.evaluation.monitor import RunAudience
from dstts.run.config import resolve_config
from dstts.run.data import describe_data, read_data
from dstts.storage import run_folder, run_lock
from dstts.storage.checkpoint import Checkpoint, find_checkpoint
from dstts.train import record, resuming
from dstts.train.cluster.hostfile import read_hostfile
from dstts.train.cluster.launcher import cluster_command, explained, launch
from dstts.train.cluster.ranks import Ranks, SharedError
from dstts.train.cluster.supervision import Crew, supervise
from dstts.train.cluster.watchdog import FAILED, RESUMING
from dstts.train.engine import ds_config
from dstts.train.engine.precision import choose_precision
from dstts.train.job import Job, other_limit

if TYPE_CHECKING:
    from dstts.train.loop import Trainer


def launch_ranks(path: Path, overrides: Sequence[str], ranks: int | None, module: str = __name__) -> int:
    """Start the ranks of this machine, and return their exit status."""
    log = resolve_config(path, overrides).run_dir / "logs" / "launcher.log"
    count = ranks or max(1, torch.cuda.device_count())
    status = launch(module, ["--config", str(path), *overrides], ranks, log)
    if explained(status):
        return status
    if count == 1:  # Otherwise the ranks that are left have said so.
        print(f"error: rank 0 has died. It was killed, perhaps for lack of memory. {RESUMING}", file=sys.stderr)
    return FAILED


def launch_hosts(path: Path, overrides: Sequence[str], hostfile: Path, port: int) -> NoReturn:
    """Become DeepSpeed's launcher, so that signals reach it."""
    hosts = read_hostfile(hostfile)
    command = cluster_command(hosts, resolve_config(path, overrides).run_dir / "logs" / "hostfile", port, __name__)
    os.execv(command[0], [*command, "--config", str(path), *overrides])


def main(arguments: Sequence[str] | None = None) -> None:
    def work(crew: Crew) -> None:
        trainer = train_rank(arguments, crew)
        if trainer.save_seconds:
            crew.console.say(f"finished. Next: dstts export {trainer.job.config.run_dir} --out DIR")

    supervise(work)


def train_rank(arguments: Sequence[str] | None, crew: Crew) -> "Trainer":
    ranks = crew.ranks
    path, overrides = ranks.together(partial(_parse, arguments))
    # Each node reads its own copy, so that its paths can be its own.
    config = ranks.once(partial(resolve_config, path, overrides), per=ranks.nodes[ranks.rank])
    deepspeed = ranks.together(partial(ds_config.read, config.deepspeed))
    _require_same("config", _apart_from_paths(config) | {"deepspeed": deepspeed}, ranks)
    precision = choose_precision(config.precision, ranks)
    with ExitStack() as stack:
        writer = enter_run(config, crew, stack)
        checkpoint = resuming.checkpoint_to_resume(config.run_dir, crew, writer)
        source = None if checkpoint else _source_of_weights(config, crew)
        assets, dataset, corpus = ranks.once(
            partial(read_data, config, checkpoint or source, crew.console), per=_places(config)
        )
        _require_same("dataset", {"its fingerprint": corpus.fingerprint, "clips": len(corpus.seconds)}, ranks)
        assets = ranks.broadcast(assets, 0)  # Nodes may round the same statistics differently.
        family = family_named(config.family)
        if checkpoint:
            ranks.together(
                partial(record.check_same_run, checkpoint, config, corpus, family.recipe(config, assets, dataset))
            )
            continued = ranks.together(partial(record.continue_run, checkpoint, config, corpus))
            config, checkpoint = continued.config, continued.checkpoint
            for warning in continued.warnings:
                crew.console.warn(warning)
        recipe = family.recipe(config, assets, dataset)
        if source:
            checkpoint, notes = ranks.together(partial(resuming.weights_only, source, recipe))
            for note in notes:
                crew.console.warn(note)
        ranks.together(partial(describe_data, config, assets, dataset, crew.console, writer))

        from dstts.train.loop import Trainer  # Importing DeepSpeed takes seconds, and it prints.

        audience = stack.enter_context(RunAudience(config, dataset, crew, writer, checkpoint))
        job = Job(
            config,
            recipe,
            corpus,
            lambda c: dataset.clips[c].name,
            assets,
            deepspeed,
            precision,
            crew,
            writer,
            audience,
        )
        trainer = Trainer(job, checkpoint)
        trainer.run()
        return trainer


def enter_run(config: Config, crew: Crew, stack: ExitStack) -> bool:
    """Take the run's folder until the stack closes. Tells whether this rank writes there."""
    ranks, log = crew.ranks, config.run_dir / "logs" / f"rank-{crew.ranks.rank}.log"
    stack.enter_context(crew.watchdog.limiting(other_limit(config)))
    writer = ranks.claim(config.run_dir)
    ranks.together(lambda: run_folder.require_ours(config.run_dir) if writer else None)
    ranks.together(lambda: writer and stack.enter_context(run_lock.owning(config.run_dir)))
    ranks.together(lambda: stack.enter_context(diverting(log)))
    crew.console.log_file = log
    crew.watchdog.stops.file = config.run_dir / run_lock.STOP_FILE if writer else None
    return writer


def _source_of_weights(config: Config, crew: Crew) -> Checkpoint | None:
    if (folder := config.start_from) is None:
        return None

    def find() -> tuple[Checkpoint, list[str]]:
        try:
            source, damage = find_checkpoint(folder)
        except UserError as error:
            raise UserError(f"start_from: {error}") from error
        if (family := source.manifest.config["family"]) != config.family:
            raise UserError(f"start_from: {folder} is a run of the {family} family, not of {config.family}.")
        return source, damage

    source, damage = crew.ranks.once(find, per=crew.ranks.nodes[crew.ranks.rank])
    _require_same("start_from", {name: file.xxh3_128 for name, file in source.manifest.files.items()}, crew.ranks)
    for problem in damage:
        crew.console.warn(problem)
    return source


def _places(config: Config) -> tuple[Path, ...]:
    return tuple(source.path for source in config.data.train + (config.data.eval or ()))


def _apart_from_paths(config: Config) -> dict[str, Any]:
    sources = [[each.model_copy(update={"path": Path()}) for each in config.data.train], len(config.data.eval or ())]
    paths: Any = {
        "run_dir": True,
        "start_from": True,
        "data": {"train", "eval", "cache"},
    }
    paths["model"] = {"base", "mels_from"}
    paths["evaluate"] = {"voices", "recogniser", "speaker_model"}
    tree = config.model_dump(mode="json", exclude=paths)
    return tree | {"phases": dict(enumerate(tree["phases"])), "data.train": repr(sources)}


def _require_same(what: str, own: dict[str, Any], ranks: Ranks) -> None:
    first, *others = ranks.gather(own)
    for node, other in zip(ranks.nodes[1:], others, strict=True):
        if other != first:
            difference = next(record.changes(first, other), "it has more")
            raise SharedError(
                f"the {what} of {node} is not that of {ranks.nodes[0]}: {difference}. Make them the same."
            )


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. Usage: train.py --config run.yaml [dotted.key=value ...]")


def _parse(arguments: Sequence[str] | None) -> tuple[Path, list[str]]:
    parser = _Parser(description="Train, or resume, the run that a config describes.", allow_abbrev=False)
    parser.add_argument("--config", "--config_path", type=Path, required=True, help="the run's YAML file")
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)  # DeepSpeed's launcher adds it.
    parser.add_argument("overrides", nargs="*", metavar="dotted.key=value")
    parsed = parser.parse_intermixed_args(arguments)
    return parsed.config, parsed.overrides

"""Run training on one rank: check the config and data together with the other ranks, then start the trainer."""

import argparse
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from dstts.api import Checkpoint, Config, UserError
from dstts.api.registry import family_named
from dstts.console import redirect_output
from dstts.data.readers.hub import download_datasets
from dstts.evaluation.monitor import RunMonitor
from dstts.run.config import resolve_config
from dstts.run.data import describe_data, read_data
from dstts.run.downloads import download_models
from dstts.storage import run_folder, run_lock
from dstts.storage.checkpoint import find_checkpoint
from dstts.storage.origin import origin_of
from dstts.trainer import resuming
from dstts.trainer.cluster.ranks import Ranks, SharedError
from dstts.trainer.cluster.supervision import RankContext, supervise
from dstts.trainer.engine import ds_config
from dstts.trainer.engine.precision import choose_precision
from dstts.trainer.job import Job, non_step_limit

if TYPE_CHECKING:
    from dstts.trainer.loop import Trainer


def main(arguments: Sequence[str] | None = None) -> None:
    def work(context: RankContext) -> None:
        trainer = train_rank(arguments, context)
        if trainer.save_seconds:
            step = " --step best" if trainer.position.best else ""
            context.console.say(f"finished. Next: dstts export {trainer.job.config.run_dir}{step} --out DIR")

    supervise(work)


def train_rank(arguments: Sequence[str] | None, context: RankContext) -> "Trainer":
    """Prepare and run one rank's training from its command-line arguments, and return the finished trainer."""
    ranks = context.ranks
    console = context.console
    path, overrides = ranks.run_on_all_ranks(partial(_parse, arguments))
    # Each node reads its own copy of the config, so that paths may differ between nodes.
    config = ranks.run_once(partial(resolve_config, path, overrides), per=ranks.nodes[ranks.rank])
    deepspeed = ranks.run_on_all_ranks(partial(ds_config.read, config.deepspeed))
    _require_same("config", _config_without_paths(config) | {"deepspeed": deepspeed}, ranks)
    family = family_named(config.family)
    precision = choose_precision(family.precision(config), ranks)
    ranks.run_once(partial(download_datasets, config.data), per=ranks.nodes[ranks.rank])
    download_models(config, ranks)
    with ExitStack() as stack:
        writer = enter_run(config, context, stack)
        checkpoint = resuming.checkpoint_to_resume(config.run_dir, context, writer)
        source = None if checkpoint else _start_from_checkpoint(config, context)

        earlier = checkpoint or source
        data_paths = tuple(each.path for each in config.data.sources)
        assets, dataset, corpus = ranks.run_once(partial(read_data, config, earlier, console), per=data_paths)
        _require_same("dataset", {"its fingerprint": corpus.fingerprint, "clips": len(corpus.seconds)}, ranks)
        assets = ranks.broadcast(assets, 0)  # Nodes may round the same statistics differently.

        def clip_name(clip: int) -> str:
            return dataset.clips[clip].name

        origin = (earlier and earlier.manifest.origin) or ranks.run_once(partial(origin_of, config.model.get("base")))
        warnings = list[str]()
        recipe = family.recipe(config, assets, dataset)
        if checkpoint:
            ranks.run_on_all_ranks(partial(resuming.check_same_run, checkpoint, config, corpus, recipe))
            resume = partial(resuming.continue_run, checkpoint, config, corpus, clip_name)
            continued, checkpoint, warnings = ranks.run_on_all_ranks(resume)
            if continued != config:
                config = continued
                recipe = family.recipe(continued, assets, dataset)
        elif source:
            checkpoint, warnings = ranks.run_on_all_ranks(partial(resuming.weights_only, source, recipe))
        for warning in warnings:
            console.warn(warning)
        ranks.run_on_all_ranks(partial(describe_data, config, dataset, console, writer))

        from dstts.trainer.loop import Trainer  # Importing DeepSpeed takes seconds, and it prints.

        monitor = stack.enter_context(RunMonitor(config, dataset, context, writer, checkpoint))
        job = Job(config, recipe, corpus, clip_name, assets, deepspeed, precision, context, writer, monitor, origin)
        trainer = Trainer(job, checkpoint)
        trainer.run()
        return trainer


def enter_run(config: Config, context: RankContext, stack: ExitStack) -> bool:
    """Lock the run's folder and redirect this rank's output to its log, until `stack` closes.

    Return whether this rank is the one that writes to the folder.
    """
    ranks = context.ranks
    log = config.run_dir / "logs" / f"rank-{ranks.rank}.log"
    stack.enter_context(context.watchdog.limiting(non_step_limit(config)))
    writer = ranks.elect_writer(config.run_dir)

    def take_folder() -> None:
        if writer:
            run_folder.require_no_foreign_files(config.run_dir)
            stack.enter_context(run_lock.owning(config.run_dir))

    ranks.run_on_all_ranks(take_folder)
    ranks.run_on_all_ranks(partial(stack.enter_context, redirect_output(log)))
    context.console.log_file = log
    context.watchdog.stops.file = config.run_dir / run_lock.STOP_FILE if writer else None
    return writer


def _start_from_checkpoint(config: Config, context: RankContext) -> Checkpoint | None:
    """Return the checkpoint that `start_from` names, after checking that all nodes see the same one."""
    folder = config.start_from
    if folder is None:
        return None

    def find() -> tuple[Checkpoint, list[str]]:
        try:
            source, damage = find_checkpoint(folder)
        except UserError as error:
            raise UserError(f"start_from: {error}") from error
        if source.config.family != config.family:
            raise UserError(
                f"start_from: {folder} is a run of the {source.config.family} family, not of {config.family}."
            )
        return source, damage

    source, damage = context.ranks.run_once(find, per=context.ranks.nodes[context.ranks.rank])
    _require_same("start_from", {name: file.xxh3_128 for name, file in source.manifest.files.items()}, context.ranks)
    for problem in damage:
        context.console.warn(problem)
    return source


def _config_without_paths(config: Config) -> dict[str, Any]:
    """Return the config as a tree without its paths, which is the part that must be equal on all nodes."""
    sources = [[each.model_copy(update={"path": Path()}) for each in config.data.train], len(config.data.eval or ())]
    paths: Any = {"run_dir": True, "start_from": True, "model": True, "data": {"train", "eval", "cache", "lexicon"}}
    paths["evaluate"] = {"voices", "recogniser", "speaker_model"}
    tree = config.model_dump(mode="json", exclude=paths)
    tree["model"] = _mask_paths(config.model | {"base": None}, family_named(config.family).path_keys)
    return tree | {"phases": dict(enumerate(tree["phases"])), "data.train": repr(sources)}


def _mask_paths(section: dict[str, Any], path_keys: Collection[str]) -> dict[str, Any]:
    """Replace the absolute paths under `path_keys` with a placeholder. Other values of such keys stay."""
    masked = dict(section)
    for key, value in section.items():
        if isinstance(value, dict):
            masked[key] = _mask_paths(value, path_keys)
        elif key in path_keys and isinstance(value, str) and Path(value).is_absolute():
            masked[key] = "a path"
    return masked


def _require_same(what: str, local: dict[str, Any], ranks: Ranks) -> None:
    """Raise an error on all ranks if any rank's dict differs from that of rank 0."""
    first, *others = ranks.gather(local)
    for node, other in zip(ranks.nodes[1:], others, strict=True):
        if other != first:
            difference = next(resuming.changes(first, other), "it has more")
            raise SharedError(
                f"the {what} of {node} is not that of {ranks.nodes[0]}: {difference}. Make them the same."
            )


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. Usage: train.py --config run.yaml [dotted.key=value ...]")


def _parse(arguments: Sequence[str] | None) -> tuple[Path, list[str]]:
    parser = _Parser(description="Train, or resume, the run that a config describes.", allow_abbrev=False)
    parser.add_argument("--config", "--config_path", type=Path, required=True, help="The run's YAML file.")
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)  # DeepSpeed's launcher adds it.
    parser.add_argument("overrides", nargs="*", metavar="dotted.key=value")
    parsed = parser.parse_intermixed_args(arguments)
    return parsed.config, parsed.overrides

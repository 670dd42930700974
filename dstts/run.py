"""What each rank runs: it checks everything with the others, then hands the job to the trainer."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn

from dstts.checkpoint import Checkpoint, newest_checkpoint
from dstts.config.schema import Config
from dstts.errors import EXIT_STATUS, UserError
from dstts.families import family_named
from dstts.intake import describe_data, read_data
from dstts.resolve import resolve_config
from dstts.train import ds_config, run_folder
from dstts.train.console import Console, diverting
from dstts.train.job import Job
from dstts.train.launcher import launch
from dstts.train.precision import choose_precision
from dstts.train.ranks import Ranks, SharedError

INTERRUPTED = 130


def launch_ranks(path: Path, overrides: Sequence[str], ranks: int | None) -> int:
    """Start the ranks of this machine, and return their exit status."""
    log = resolve_config(path, overrides).run_dir / "logs" / "launcher.log"
    status = launch(__name__, ["--config", str(path), *overrides], ranks, log)
    if status not in (0, EXIT_STATUS, INTERRUPTED):
        print(f"error: training ended with status {status}. Each rank's output is in {log.parent}.", file=sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> None:
    ranks = None
    try:
        ranks = Ranks.connect()
        path, overrides = ranks.together(partial(_parse, arguments))
        train(ranks.once(partial(resolve_config, path, overrides)), ranks)
    except SharedError as error:
        assert ranks is not None
        if ranks.rank == 0:
            print(f"error: {error}", file=sys.stderr, flush=True)
        ranks.disconnect()  # The launcher kills all ranks when one exits, so none does until that is printed.
        sys.exit(EXIT_STATUS)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        sys.exit(EXIT_STATUS)
    except KeyboardInterrupt:
        if ranks is None or ranks.rank == 0:
            print("interrupted. The same command resumes from the newest checkpoint.", file=sys.stderr, flush=True)
        sys.exit(INTERRUPTED)
    ranks.disconnect()


def train(config: Config, ranks: Ranks) -> None:
    console, family = Console(visible=ranks.rank == 0), family_named(config.family)
    precision = choose_precision(config.precision, ranks)
    writer = ranks.claim(config.run_dir)
    with ExitStack() as stack:
        ranks.together(lambda: writer and stack.enter_context(run_folder.owning(config.run_dir)))
        ranks.together(lambda: stack.enter_context(diverting(config.run_dir / "logs" / f"rank-{ranks.rank}.log")))
        checkpoint = _checkpoint_to_resume(config, ranks, writer)
        assets, dataset, corpus = ranks.once(partial(read_data, config, checkpoint, console))
        recipe = family.recipe(config, assets, dataset)
        if checkpoint:
            ranks.together(partial(run_folder.check_same_run, checkpoint, config, corpus, recipe))
        ranks.together(partial(describe_data, config, assets, dataset, console, writer))
        deepspeed = ranks.once(partial(ds_config.read, config.deepspeed))

        from dstts.train.loop import Trainer  # Importing DeepSpeed takes seconds, and it prints.

        Trainer(Job(config, recipe, corpus, assets, deepspeed, precision, ranks, writer, console), checkpoint).run()


def _checkpoint_to_resume(config: Config, ranks: Ranks, writer: bool) -> Checkpoint | None:
    checkpoint = ranks.together(partial(newest_checkpoint, config.run_dir))
    if len(steps := set(ranks.gather(checkpoint.manifest.position.step if checkpoint else 0))) > 1:
        raise SharedError(
            f"the nodes have different newest checkpoints in {config.run_dir}: steps {sorted(steps)}. "
            "Copy the newest to all of them."
        )
    ranks.together(lambda: checkpoint.verify() if checkpoint and writer else None)
    return checkpoint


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


if __name__ == "__main__":
    main()

"""Define the `dstts` command. Each subcommand imports torch only when it runs, so that `--help` is fast."""

import atexit
import gc
import sys
import warnings
from typing import Annotated

import typer

from dstts import __version__
from dstts.cli import data, models, runs
from dstts.cli.commands import Command, FamilyCommand
from dstts.errors import EXIT_STATUS, UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    runs.tune,
    data.segment,
    data.check,
    runs.init,
    runs.plan,
    runs.doctor,
    runs.bench,
    runs.train,
    runs.stop,
    runs.pin,
    runs.report,
    data.suspects,
    models.export,
    models.speak,
    models.serve,
    models.evaluate,
    runs.demo,
):
    app.command(cls=FamilyCommand if command in (runs.init, models.export) else Command)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dstts {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Fine-tune large text-to-speech models on many GPUs."""


def main() -> None:
    # Full garbage collections visit every object of torch and transformers. During imports and at exit,
    # they would take a third of a short command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        app(prog_name="dstts")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_STATUS)

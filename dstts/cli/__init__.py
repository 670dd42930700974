"""The `dstts` command. Each subcommand imports torch only once it runs, so that `--help` answers at once."""

import sys
import warnings
from typing import Annotated

import typer

from dstts import __version__
from dstts.cli import (
    bench,
    check,
    demo,
    doctor,
    evaluate,
    export,
    init,
    plan,
    report,
    segment,
    speak,
    stop,
    suspects,
    train,
)
from dstts.errors import EXIT_STATUS, UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    segment.segment,
    check.check,
    init.init,
    plan.plan,
    doctor.doctor,
    bench.bench,
    train.train,
    stop.stop,
    report.report,
    suspects.suspects,
    export.export,
    speak.speak,
    evaluate.evaluate,
    demo.demo,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"dstts {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Fine-tune large text-to-speech models on many GPUs."""


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        app(prog_name="dstts")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_STATUS)

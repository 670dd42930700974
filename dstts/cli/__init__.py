"""The `dstts` command. Each subcommand imports torch only once it runs, so that `--help` answers at once."""

import atexit
import gc
import sys
import warnings
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from dstts import __version__
from dstts.cli import data, models, runs, serving, tuning
from dstts.errors import EXIT_STATUS, UserError


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Of an option that is given twice, the parser would drop the first value without a word."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise UserError(f"{option.opts[0]} is given {count} times, and takes one value. Keep one.")
        return super().parse_args(ctx, args)


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    tuning.tune,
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
    serving.serve,
    models.evaluate,
    runs.demo,
):
    app.command(cls=_Command)(command)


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
    # Full garbage collections walk every object of torch and transformers. While importing those, and again at exit,
    # they would take a third of a short command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        app(prog_name="dstts")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_STATUS)

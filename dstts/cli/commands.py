"""Extend Typer's commands, so that they refuse repeated options and accept the options that families declare."""

import inspect
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import typer
from typer.core import TyperCommand

from dstts.config.flags import SHARED_FLAGS, Flag, option_name
from dstts.errors import UserError


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse an option that is given twice, because the parser would silently drop its first value."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise UserError(f"{option.opts[0]} is given {count} times, and takes one value. Keep one.")
        return super().parse_args(ctx, args)


class FamilyCommand(Command):
    """Extend a command with the options that families declare, and pass their values in `context.obj`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._flags: dict[str, Flag] = {}
        self._add_flags(SHARED_FLAGS)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments. Only `--help` or an unknown option imports the families of other packages."""
        known = {name for option in self.params for name in (*option.opts, *option.secondary_opts)}
        if any(arg.startswith("--") and arg.partition("=")[0] not in known for arg in args):
            self._add_flags(_third_party_flags())
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        ctx.obj = {}
        for name, flag in self._flags.items():
            value = ctx.params.pop(name)
            if value not in (None, (), []):
                ctx.obj[name] = flag.parse(value) if flag.parse else value
        return super().invoke(ctx)

    def _add_flags(self, flags: Iterable[Flag]) -> None:
        for flag in flags:
            if flag.command != self.name or self._flags.get(flag.name) == flag:
                continue
            if any(option_name(flag.name) in option.opts for option in self.params):
                raise UserError(
                    f"an installed family declares {option_name(flag.name)}, which `dstts {self.name}` already has "
                    "with another meaning. Rename that flag, or uninstall the family."
                )
            self._flags[flag.name] = flag
            self.params.append(_typer_option(flag))


def _third_party_flags() -> Iterator[Flag]:
    """Yield the flags that the families of other packages declare. Built-in families use only the shared flags."""
    from importlib.metadata import entry_points

    for entry in entry_points(group="dstts.families"):
        if not entry.module.startswith("dstts."):
            from dstts.api.registry import family_named

            try:
                yield from (flag for flag in family_named(entry.name).flags if isinstance(flag, Flag))
            except UserError as error:
                warnings.warn(f"{error} Its options are not available.", stacklevel=1)


def _typer_option(flag: Flag) -> Any:
    """Build the option for a flag. Typer's public way to make one is to read it from a function's signature."""

    def function() -> None: ...

    spelling = option_name(flag.name)
    if flag.negatable:
        spelling += f"/{option_name(f'no_{flag.name}')}"
    default = False if flag.kind is bool and not flag.negatable else None
    option = typer.Option(default, spelling, help=flag.help, metavar=flag.metavar)
    parameter = inspect.Parameter(flag.name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=flag.kind)
    function.__signature__ = inspect.Signature([parameter])  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False)
    app.command()(function)
    return typer.main.get_command(app).params[0]

"""Define the errors that a user can fix, which are shown without a traceback, and helpers to word them."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

Key = tuple[str | int, ...]

EXIT_STATUS = 2


class UserError(Exception):
    """Report bad input or a problem with the machine, in a message that names the cause and the remedy."""


class ConfigError(UserError):
    """Report a problem with one config key. The code that read the config adds the key's file and line."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(f"{dotted(key)}: {problem}" if key else problem)
        self.key = key


def dotted(key: Key) -> str:
    """Format a nested config key as a dotted path, such as `data.train.0`."""
    return ".".join(map(str, key))


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Return a hint for a mistyped name: the closest valid choice, or else a list of the choices."""
    options = list(choices)
    if nearest := difflib.get_close_matches(wrong.lower(), options, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {short_list(options, 20)}."


def short_list(names: Sequence[str], most: int = 5) -> str:
    """Join names with commas for a message, and replace all after the first `most` with their count."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def short_symbol_list(symbols: Sequence[str]) -> str:
    """List a few characters for a message, showing a combining mark by its code point so that it stays legible."""
    return short_list([f"U+{ord(each):04X}" if unicodedata.combining(each[0]) else repr(each) for each in symbols])


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, or the exception's type if the message is empty."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def describe(error: Exception) -> str:
    """Describe an exception in one message, prefixed with its type unless it is a `UserError`."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {first_line(error)}"


def require_type(name: str, value: object, kind: Any, described: str) -> None:
    """Raise a `UserError` if an argument of the Python API does not have the type `kind`."""
    if not isinstance(value, kind):
        raise UserError(f"`{name}` must be {described}, not {type(value).__name__}.")

"""Errors that the user can mend. They are shown as one message, without a traceback."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

Key = tuple[str | int, ...]

EXIT_STATUS = 2


class UserError(Exception):
    """Bad input, or a problem with the machine. The message names the cause and the remedy."""


class ConfigError(UserError):
    """A problem with one config key. Whoever read the file adds where that key stands."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(f"{dotted(key)}: {problem}" if key else problem)
        self.key = key


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """The sentence that follows 'unknown X': the nearest choice, or else all of them."""
    options = list(choices)
    if nearest := difflib.get_close_matches(wrong.lower(), options, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {some(options, 20)}."


def some(names: Sequence[str], most: int = 5) -> str:
    """A list that stays readable however long it is."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def some_symbols(symbols: Sequence[str]) -> str:
    """A combining mark is shown by its code, since it would merge with its quote."""
    return some([f"U+{ord(each):04X}" if unicodedata.combining(each[0]) else repr(each) for each in symbols])


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def describe(error: Exception) -> str:
    """For an error that is survived. Only ours explain themselves without their type."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {first_line(error)}"


def require_type(name: str, value: object, kind: Any, described: str) -> None:
    """Of an argument of the Python API."""
    if not isinstance(value, kind):
        raise UserError(f"`{name}` must be {described}, not {type(value).__name__}.")

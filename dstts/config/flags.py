"""Define the command-line options that only some families take.

This module does not import torch, so `dstts init --help` can list the shared flags at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from dstts.errors import UserError


@dataclass(frozen=True)
class Flag:
    """Declare an option that a family adds to `dstts init` or `dstts export`.

    The family's `first_config` (for `init`) or its functions in `formats` (for `export`) get the value as a keyword
    argument. An option that the user leaves out is not passed, except that a plain switch is passed as False.
    """

    name: str  # The keyword argument's name. `all_phases` becomes `--all-phases`.
    command: Literal["init", "export"]
    help: str = field(compare=False)
    kind: Any = bool  # Use bool, int, float, str or Path, or list[str] for an option that may be repeated.
    negatable: bool = False  # A negatable switch also has the form `--no-NAME`.
    metavar: str | None = field(default=None, compare=False)
    parse: Callable[[Any], Any] | None = None  # This converts a given value, and may raise `UserError`.


def option_name(name: str) -> str:
    """Return the command-line spelling of a keyword argument, such as `--all-phases` for `all_phases`."""
    return f"--{name.replace('_', '-')}"


def _language_pairs(values: list[str]) -> dict[str, str]:
    pairs = [value.lower().partition("=") for value in values]
    if not all(new and old for new, _, old in pairs):
        raise UserError("--language-as takes two language codes, such as sw=cs.")
    return {new: old for new, _, old in pairs}


# A family takes one of these by listing its name in `Family.flags`.
SHARED_FLAGS = (
    Flag("all_phases", "init", "Add the adversarial phases."),
    Flag("lora", "init", "Train small LoRA adapters instead of the whole model.", negatable=True),
    Flag(
        "language_as",
        "export",
        "Store a new language under a language code that Coqui knows.",
        kind=list[str],
        metavar="NEW=OLD",
        parse=_language_pairs,
    ),
)

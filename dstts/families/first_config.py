"""What the configs that `dstts init` converts have in common."""

import textwrap
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml


def left_behind(settings: Sequence[str]) -> list[str]:
    return [f"Not carried over: {', '.join(dict.fromkeys(settings))}."] if settings else []


def remarks(notes: Iterable[str]) -> list[str]:
    """As comments for the config. The user hears them too."""
    lines = []
    for note in notes:
        warnings.warn(note, stacklevel=2)
        lines += [f"# {line}" for line in textwrap.wrap(note, 116, break_long_words=False, break_on_hyphens=False)]
    return lines


def as_yaml(tree: Mapping[str, Any]) -> str:
    """The innermost sections stand on one line."""
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True, default_flow_style=None, width=118).rstrip()

"""Write config values as YAML text with comments."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

LINE_WIDTH = 118


def quoted(text: str) -> str:
    """Return a string as a double-quoted YAML scalar on one line, so that any path is read back unchanged."""
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).rstrip()


@dataclass(frozen=True)
class YamlWriter:
    """Write a config as YAML. Keys are named by dotted paths, such as `batch.clips` or `phases.0`."""

    comments: Mapping[str, str] = field(default_factory=dict)  # Each one is written at the end of its key's line.
    disabled: Collection[str] = ()  # These keys are written commented out.

    def lines(self, tree: Mapping[str, Any] | list[Any] | tuple[Any, ...], parent: str = "") -> Iterator[str]:
        """Yield the lines of a mapping or list, whose own dotted path is `parent` and ends with a dot."""
        for name, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            key = f"{parent}{name}"
            label = f"{_inline(name)}:" if isinstance(tree, Mapping) else "-"
            comment = f"  # {self.comments[key]}" if self.comments.get(key) else ""
            lines = [f"{label} {_inline(value)}{comment}"]
            if self._needs_block(key, value):
                lines = [label + comment, *(f"  {line}" for line in self.lines(value, f"{key}."))]
            prefix = "# " if key in self.disabled else ""
            yield from (prefix + line for line in lines)

    def _needs_block(self, key: str, value: Any) -> bool:
        """Tell whether a value gets a line for each item: it is a top-level section, is long or has comments inside."""
        if not value or not isinstance(value, Mapping | list | tuple):
            return False
        has_comments = any(other.startswith(f"{key}.") for other in (*self.comments, *self.disabled))
        return "." not in key or has_comments or len(key + _inline(value)) > LINE_WIDTH


def _inline(value: Any) -> str:
    """Return a value in YAML's one-line flow style."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_inline(name)}: {_inline(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, str) and not re.fullmatch(r"\w+", value, re.ASCII):
        return quoted(value)
    return yaml.safe_dump(value).splitlines()[0]

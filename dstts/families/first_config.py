"""Word the warning that `dstts init` gives when it converts another tool's config."""

from collections.abc import Sequence


def left_behind(settings: Sequence[str]) -> list[str]:
    """Return a warning that lists the settings that could not be converted, or no warning if there are none."""
    return [f"Not carried over: {', '.join(dict.fromkeys(settings))}."] if settings else []

"""Keep an old import working until its last user has moved to `dstts.api.lm`."""

from dstts.api.lm import causal_lm

__all__ = ["causal_lm"]

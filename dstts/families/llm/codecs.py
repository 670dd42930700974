"""Keep an old import working until its last user has moved to `dstts.api.lm`."""

from dstts.api.lm import open_codec

__all__ = ["open_codec"]

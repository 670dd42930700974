"""Fine-tune large text-to-speech models on many GPUs.

The names in `__all__` are the public Python API. Everything in the submodules is internal.
"""

from typing import TYPE_CHECKING, Any

from dstts.errors import UserError

if TYPE_CHECKING:
    from dstts.synthesis import Speech, Synthesizer, load

__version__ = "0.1.0"
__all__ = ["Speech", "Synthesizer", "UserError", "__version__", "load"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, and `dstts --help` should not.
    if name in __all__:
        from dstts import synthesis

        return getattr(synthesis, name)
    raise AttributeError(f"module 'dstts' has no attribute {name!r}")

"""Fine-tune large text-to-speech models on many GPUs.

The names in `__all__` are the public Python API. Everything in the submodules is internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dstts.errors import UserError

if TYPE_CHECKING:
    from dstts.synthesis import Synthesizer, load
    from dstts.synthesis.speech import Speech
    from dstts.synthesis.voices import Voice
    from dstts.tools.runs import Run, train

__version__ = "0.1.0"
__all__ = ["Run", "Speech", "Synthesizer", "UserError", "Voice", "__version__", "load", "train"]

# torch 2.14 runs some eager CUDA operators, such as an outer-product `bmm`, through Triton, which needs a C compiler.
# torch reads this variable when it is imported.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")


def __getattr__(name: str) -> Any:
    # Import lazily, because torch takes seconds to import and `dstts --help` must be fast.
    if name in __all__:
        return getattr(import_module("dstts.tools.runs" if name in ("Run", "train") else "dstts.synthesis"), name)
    raise AttributeError(f"module 'dstts' has no attribute {name!r}")

"""Load pretrained models through the transformers library, with clear errors and an offline fallback to the cache."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from dstts.errors import UserError, first_line, short_list
from dstts.storage import hub

# Each evaluation loads its scoring models again. They must stay the same versions, and must not wait for the Hub again.
_loaded: set[tuple[str, str, str]] = set()


def quieten_transformers() -> None:
    """Hide transformers' warnings and loading bars, and keep the Hub's bars, which show a download's progress."""
    from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
    from transformers.utils import logging

    logging.set_verbosity_error()
    shows_downloads = not are_progress_bars_disabled()
    logging.disable_progress_bar()
    if shows_downloads:
        enable_progress_bars()


@contextmanager
def loading(option: str, name: str, part: str = "settings") -> Iterator[None]:
    """Wrap a call that loads the model `name` from a folder or the Hub, and turn its errors into a `UserError`.

    `option` is the flag or config key with which the user named the model. If the Hub cannot be reached, the cached
    copy is used, with a warning.
    """
    quieten_transformers()
    # For a model without safetensors, such as WavLM, a thread would download them too, and hold up the exit.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    is_local = Path(name).exists() or (option, name, part) in _loaded
    unreachable = None if is_local or hub.ask(name).reached else hub.ask(name).problem
    try:
        with hub.offline() if is_local or unreachable else nullcontext():
            yield
    except (OSError, ValueError, SafetensorError) as error:
        gated = hub.gate_problem(name, error)
        hub.forget(name)
        if gated:
            raise UserError(f"{option}: {gated}") from error
        raise UserError(
            f"{option}: cannot load '{name}': {(unreachable or first_line(error)).rstrip('.')}. "
            "Check the name and the connection, or give a folder that holds the model."
        ) from error
    if unreachable:
        hub.warn_of_cache(name)
    _loaded.add((option, name, part))


def whole_model(kind: Any, option: str, name: str, **options: Any) -> Any:
    """Load a pretrained transformers model in eval mode, and raise an error if its files lack any weight.

    Transformers itself would fill a missing tensor with random values.
    """
    # cuDNN's attention builds a new plan for each sequence length, and therefore for each decoded token.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with loading(option, name, "weights"):
        model, report = kind.from_pretrained(name, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{option}: the weights of '{name}' lack {short_list(missing)}.")
    return model.eval()

"""Loading pretrained models through transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from safetensors import SafetensorError

from dstts.errors import UserError, first_line, some


def quieten_transformers() -> None:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


@contextmanager
def loading(option: str, name: str) -> Iterator[None]:
    """`option` is the flag or key by which the user named the model."""
    quieten_transformers()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(
            f"{option}: cannot load '{name}': {first_line(error).rstrip('.')}. Check the name and the connection, "
            "or give a folder that holds the model."
        ) from error


def whole_model(kind: Any, option: str, name: str, **options: Any) -> Any:
    """Transformers would fill a missing tensor with noise."""
    with loading(option, name):
        model, report = kind.from_pretrained(name, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{option}: the weights of '{name}' lack {some(missing)}.")
    return model.eval()

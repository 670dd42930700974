"""Read a peft adapter as a base model, by merging it into the model that it was trained on."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import Tensor

from dstts import api
from dstts.api.files import read_json

CONFIG = "adapter_config.json"
BASE_KEY = "base_model_name_or_path"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_SECOND_COPY = re.compile(r"\.(modules_to_save|original_module)\.")


def is_adapter(folder: Path) -> bool:
    return (folder / CONFIG).is_file()


def base_of(folder: Path) -> str:
    """Return the path or Hub id of the model that a peft adapter was trained on."""
    base = read_json(folder / CONFIG).get(BASE_KEY)
    if not base or not isinstance(base, str):
        raise api.UserError(f"{folder} is a peft adapter that names no base. Set {BASE_KEY} in its {CONFIG}.")
    return base


def merge_adapter(network: Any, folder: Path) -> Any:
    """Merge the peft adapter in a folder into a network's weights in memory, and return the merged network."""
    import peft

    if not any((folder / name).is_file() for name in WEIGHTS):
        raise api.UserError(f"{folder} is a peft adapter that lacks its weights, {WEIGHTS[0]}.")
    try:
        config = peft.PeftConfig.from_pretrained(str(folder))
        if config.is_prompt_learning:
            raise api.UserError(f"{folder} is a peft adapter of learnt prompts, which cannot be merged into weights.")
        _resize_embeddings(network, peft.load_peft_weights(str(folder), device="cpu"))
        config.base_model_name_or_path = None  # Otherwise peft warns that a Hub id differs from its cached folder.
        adapted = peft.get_peft_model(network, config)
        report = adapted.load_adapter(str(folder), "default", torch_device="cpu", strict_adapter_check="ignore")
        # With a resized vocabulary, peft saves each of `modules_to_save` again under a name that it does not load.
        unused = [key for key in report.unexpected_keys if not _SECOND_COPY.search(key)]
        if mismatched := [*unused, *report.missing_keys]:
            raise ValueError(f"its tensors do not match its config and that model, such as {mismatched[0]}.")
        return adapted.merge_and_unload()
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise api.UserError(f"cannot merge the peft adapter {folder} into {base_of(folder)}: {cause}") from error


def _resize_embeddings(network: Any, adapter: Mapping[str, Tensor]) -> None:
    """Resize a network's embedding matrix to the vocabulary size of a peft adapter.

    peft saves the whole embedding matrix with the adapter if training has resized it.
    """
    embeddings = network.get_input_embeddings()
    name = next(name for name, module in network.named_modules() if module is embeddings)
    for key, tensor in adapter.items():
        is_matrix = key.endswith((f".{name}.weight", f".{name}.base_layer.weight"))
        if is_matrix and len(tensor) != len(embeddings.weight):
            network.resize_token_embeddings(len(tensor), mean_resizing=False)
            return

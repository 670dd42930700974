"""Build transformers' causal language models, and adapt them to train with sequence packing and the chunked loss.

An `architecture` is the content of a model's config.json.
"""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dstts.lm.lora import Lora, add_lora, train_new_embeddings
from dstts.lm.loss import LogitSoftcap, use_chunked_loss
from dstts.lm.sequences import SequenceBatch, packed_attention

# These models mix tokens only in plain attention. Others could carry state from one packed sequence into the next.
PACKABLE = ("llama", "qwen2", "qwen3", "mistral", "smollm3", "gemma", "phi3", "olmo2", "gpt2")
# These keys of a config.json would round the weights, or name kernels to download.
_IGNORED_KEYS = ("dtype", "torch_dtype", "attn_implementation", "_attn_implementation", "experts_implementation")
# What a model makes of a tiny logit reveals its scaling, and what it makes of a huge one reveals its cap.
_PROBE_LOGITS = (2.0**-20, 2.0**60)


def transformers_config(architecture: Mapping[str, Any]) -> Any:
    """Turn the content of a config.json into a transformers config, ignoring its dtype and its choice of kernels."""
    from transformers import CONFIG_MAPPING

    def cleaned(section: Mapping[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in section.items() if key not in _IGNORED_KEYS}
        return {key: cleaned(value) if isinstance(value, dict) else deepcopy(value) for key, value in kept.items()}

    return CONFIG_MAPPING[architecture["model_type"]].from_dict(cleaned(architecture))


def with_vocab_size(architecture: dict[str, Any], size: int) -> dict[str, Any]:
    """Return a copy of a model's config.json content with another vocabulary size."""
    architecture = deepcopy(architecture)
    architecture.get("text_config", architecture)["vocab_size"] = size
    return architecture


def can_pack(architecture: Mapping[str, Any], max_tokens: int) -> bool:
    """Return whether a model computes the same on packed sequences of up to `max_tokens` as on separate ones."""
    window = getattr(transformers_config(architecture), "sliding_window", None)
    return architecture["model_type"] in PACKABLE and (window or max_tokens) >= max_tokens


def causal_lm(architecture: Mapping[str, Any], **options: Any) -> Any:
    """Build a transformers causal language model in fp32, with random weights, from the content of a config.json."""
    from transformers import AutoModelForCausalLM

    config = transformers_config(architecture)
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):  # The fused kernels cannot soft-cap.
        options["attn_implementation"] = "eager"
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32, trust_remote_code=False, **options)


def trainable_lm(architecture: Mapping[str, Any], packed: bool, lora: Lora | None, new_tokens: int = 0) -> nn.Module:
    """Build a causal language model that takes a `SequenceBatch` and returns the cross-entropy summed over its targets.

    `model(batch, log_probs="token")` returns each target's log-probability instead, and `log_probs="sequence"` each
    sequence's. With `lora`, only the adapters and the last `new_tokens` embeddings are trained. The tensors keep the
    names that transformers gives them.
    """
    model = causal_lm(architecture, **({"attn_implementation": packed_attention()} if packed else {}))
    head = model.get_output_embeddings()
    if lora:
        add_lora(model, lora, [layer for layer in linear_layers(model) if layer is not head])
    if lora and new_tokens:
        train_new_embeddings(model.get_input_embeddings(), head, new_tokens)
    use_chunked_loss(head)
    head_name = next(name for name, module in model.named_modules() if module is head)
    model.forward = partial(_forward, model, head_name)
    return model


def linear_layers(model: nn.Module) -> list[nn.Module]:
    """List the linear layers of a transformers model, including GPT-2's transposed ones."""
    from transformers.pytorch_utils import Conv1D

    return [module for module in model.modules() if type(module) in (nn.Linear, Conv1D)]


def decoder_layers(model: nn.Module) -> list[nn.Module]:
    """List the layers of a transformers model that activation checkpointing can recompute."""
    from transformers import GradientCheckpointingLayer

    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def _forward(
    model: Any, head_name: str, batch: SequenceBatch, log_probs: Literal["token", "sequence"] | None = None
) -> Tensor:
    """Run a language model up to its output head, and let the head compute the loss or log-probabilities in chunks."""
    for child in model.children():
        if child.training:  # Transformers' dropout would depend on the world size.
            child.eval()
    head = model.get_submodule(head_name)
    probe = _HeadProbe(next(model.parameters()).dtype)
    model.set_submodule(head_name, probe)
    try:
        options = {"use_cache": False, "return_dict": True, **batch.attention_inputs}
        logits = type(model).forward(model, input_ids=batch.tokens, **options).logits
    finally:
        model.set_submodule(head_name, head)
    softcap = None
    if logits is not probe.logits:
        small, large = logits.detach().flatten()
        softcap = LogitSoftcap(small / _PROBE_LOGITS[0], large)
    result = head(batch.target_states(probe.states.pop()), batch.targets, softcap, log_probs is not None)
    return batch.sum_per_sequence(result) if log_probs == "sequence" else result


class _HeadProbe(nn.Module):
    """Replace a model's output head for one forward pass, to capture the final hidden states.

    It returns two known logits, so that the model's output reveals how the model scales or caps its logits.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = torch.empty(0, dtype=dtype)  # Some models read their head's dtype.
        self.states: list[Tensor] = []

    def forward(self, states: Tensor) -> Tensor:
        self.states.append(states)
        self.logits = torch.stack([torch.full((1, 1), value, device=states.device) for value in _PROBE_LOGITS], dim=2)
        return self.logits

"""Build causal language models to train with sequence packing and the chunked loss, and initialise them.

An `architecture` is the content of a model's config.json.
"""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dstts.api import Randomness, UserError
from dstts.api.nn import LazyTensors, named_tensors, release_pages
from dstts.lm.lora import Lora, add_lora, is_lora, train_new_embeddings
from dstts.lm.loss import LogitSoftcap, use_chunked_loss
from dstts.lm.sequences import SequenceBatch, packed_attention

# These models mix tokens only in plain attention. Others could carry state from one packed sequence into the next.
PACKABLE = ("llama", "qwen2", "qwen3", "mistral", "smollm3", "gemma", "phi3", "olmo2", "gpt2")
# These keys of a config.json would round the weights, or name kernels to download.
_IGNORED_KEYS = ("dtype", "torch_dtype", "attn_implementation", "_attn_implementation", "experts_implementation")
# What a model makes of a tiny logit reveals its scaling, and what it makes of a huge one reveals its cap.
_PROBE_LOGITS = (2.0**-20, 2.0**60)
_ROWS_FOR_STATISTICS = 8192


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
    """Return whether a model gives the same outputs when sequences are packed end to end as when they run separately.

    The sequences may have up to `max_tokens` tokens each.
    """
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
        output = type(model).forward(
            model, input_ids=batch.tokens, use_cache=False, return_dict=True, **batch.attention_inputs
        )
    finally:
        model.set_submodule(head_name, head)
    softcap = None
    if output.logits is not probe.logits:
        small, large = output.logits.detach().flatten()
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


def initial_weights(
    model: nn.Module,
    base: Mapping[str, Tensor],
    source: str,
    randomness: Randomness,
    vocab_size: int = 0,
    new_tokens: int = 0,
) -> LazyTensors:
    """Return a model's initial tensors for `Component.pretrained`: the base model's, and freshly drawn LoRA adapters.

    If `base` is empty, every tensor is drawn. In each tensor with `vocab_size` rows, the last `new_tokens` rows are
    drawn too. `source` names the base model in error messages.
    """
    wanted = named_tensors(model)
    shapes = {name: tensor.shape for name, tensor in wanted.items()}
    missing = [name for name in wanted if name not in base and not is_lora(name)]
    if base and missing:
        raise UserError(f"model.base: {source} lacks {missing[0]}.")

    def make(name: str) -> Tensor:
        shape = shapes[name]
        if name in base and new_tokens and shape[:1] == (vocab_size,):
            return _extend_embeddings(base[name][: vocab_size - new_tokens], vocab_size, randomness.generator(name))
        if name in base:
            return base[name]
        if name.endswith(("lora_B", "lora_rows", "bias")):
            return torch.zeros(shape)
        if len(shape) == 1:
            return torch.ones(shape)
        return torch.randn(shape, generator=randomness.generator(name)).mul_((3 * shape[1]) ** -0.5)

    return LazyTensors(wanted, make)


def _extend_embeddings(matrix: Tensor, rows: int, generator: torch.Generator) -> Tensor:
    """Append random embeddings with the old ones' mean and deviation, so that their logits start in the same range."""
    sample = matrix[:: max(1, len(matrix) // _ROWS_FOR_STATISTICS)].float()
    noise = torch.randn(rows - len(matrix), *matrix.shape[1:], generator=generator)
    extended = torch.cat([matrix, noise.mul_(sample.std(0)).add_(sample.mean(0)).to(matrix.dtype)])
    release_pages(matrix)
    return extended

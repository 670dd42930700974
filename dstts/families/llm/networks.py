"""A language model of transformers as it trains: on packed rows, with adapters, and returning its summed loss."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dstts.api.nn import Packing
from dstts.families.llm.config import Lora
from dstts.families.llm.loss import Squash, summed_nll

# In these, tokens meet only in plain attention. Any other could carry a state from one packed row into the next.
PACKABLE = ("llama", "qwen2", "qwen3", "mistral", "smollm3", "gemma", "phi3", "olmo2", "gpt2")
ADAPTERS = ("lora_A", "lora_B", "lora_rows")
_PACKED = "dstts_packed"
# Keys of a config.json that would round the weights, or name kernels to download.
_IGNORED_KEYS = ("dtype", "torch_dtype", "attn_implementation", "_attn_implementation", "experts_implementation")


def config_of(architecture: Mapping[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING

    def plain(section: Mapping[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in section.items() if key not in _IGNORED_KEYS}
        return {key: plain(value) if isinstance(value, dict) else deepcopy(value) for key, value in kept.items()}

    return CONFIG_MAPPING[architecture["model_type"]].from_dict(plain(architecture))


def with_vocab_size(architecture: dict[str, Any], size: int) -> dict[str, Any]:
    architecture = deepcopy(architecture)
    architecture.get("text_config", architecture)["vocab_size"] = size
    return architecture


def causal_lm(architecture: Mapping[str, Any], **options: Any) -> Any:
    from transformers import AutoModelForCausalLM

    config = config_of(architecture)
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):  # The fused kernels lack it.
        options["attn_implementation"] = "eager"
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32, trust_remote_code=False, **options)


def packs(architecture: Mapping[str, Any], max_tokens: int) -> bool:
    window = getattr(config_of(architecture), "sliding_window", None)
    return architecture["model_type"] in PACKABLE and (window or max_tokens) >= max_tokens


@dataclass(frozen=True)
class Rows:
    """A micro-batch: one packed line of tokens, or a line for each row, padded where causality hides it."""

    tokens: Tensor  # (lines, length)
    positions: Tensor | None  # of a packed line
    packing: Packing | None
    scored: Tensor  # (targets,): the places, in all lines end to end, that predict them
    targets: Tensor

    @classmethod
    def of(cls, inputs: Sequence[Tensor], targets: Sequence[Tensor], packed: bool) -> Self:
        """A row's targets follow its last inputs."""
        lengths = torch.tensor([len(row) for row in inputs])
        ends = lengths.cumsum(0) if packed else lengths + lengths.max() * torch.arange(len(inputs))
        scored = torch.cat([torch.arange(end - len(row), end) for end, row in zip(ends.tolist(), targets, strict=True)])
        if not packed:
            return cls(pad_sequence(list(inputs), batch_first=True), None, None, scored, torch.cat(list(targets)))
        positions = torch.cat([torch.arange(len(row)) for row in inputs])
        tokens = torch.cat(list(inputs))
        packing = Packing.of(lengths.tolist())
        return cls(tokens[None], positions[None], packing, scored, torch.cat(list(targets)))


def trainable_lm(architecture: Mapping[str, Any], packed: bool, lora: Lora | None, new_rows: int = 0) -> nn.Module:
    """It keeps transformers' tensor names, and is called with `Rows`."""
    from transformers import AttentionInterface

    AttentionInterface.register(_PACKED, _packed_attention)
    model = causal_lm(architecture, **({"attn_implementation": _PACKED} if packed else {}))
    head = model.get_output_embeddings()
    if lora:
        _add_adapters(model.requires_grad_(False), lora)
    if lora and new_rows:
        _add_trained_rows(model.get_input_embeddings(), head, new_rows)
    head.forward = partial(_head_loss, head)  # ZeRO-3 gathers its weight only for its own forward pass.
    model.forward = partial(_loss, model, next(name for name, each in model.named_modules() if each is head))
    return model


def blocks(model: nn.Module) -> list[nn.Module]:
    from transformers import GradientCheckpointingLayer

    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def _loss(model: Any, head_name: str, rows: Rows) -> Tensor:
    for child in model.children():
        if child.training:  # Transformers' dropout would depend on the ranks.
            child.eval()
    head = model.get_submodule(head_name)
    tap = _Tap(next(model.parameters()).dtype)
    packing = {"position_ids": rows.positions, "packing": rows.packing} if rows.packing else {}
    model.set_submodule(head_name, tap)
    try:
        answer = type(model).forward(model, input_ids=rows.tokens, use_cache=False, return_dict=True, **packing).logits
    finally:
        model.set_submodule(head_name, head)
    states = tap.states.pop().flatten(0, 1).index_select(0, rows.scored)
    return head(states, rows.targets, None if answer is tap.probe else Squash.of(answer))


def _head_loss(head: Any, states: Tensor, targets: Tensor, squash: Squash | None) -> Tensor:
    weights = [head.weight, head.lora_rows] if hasattr(head, "lora_rows") else [head.weight]
    return summed_nll(states, targets, squash, head.bias, *weights)


class _Tap(nn.Module):
    """Stands in for the head. It keeps the final states, and its probe shows what the model does to its logits."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = torch.empty(0, dtype=dtype)  # Some models ask for its type.
        self.states: list[Tensor] = []

    def forward(self, states: Tensor) -> Tensor:
        self.states.append(states)
        self.probe = Squash.probe(states.device)
        return self.probe


def _packed_attention(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    """(1, heads, tokens, size) each, where keys and values may have fewer heads -> (1, tokens, heads, size)"""
    _, heads, _, size = query.shape
    if abs(scaling * size**0.5 - 1) > 1e-9:
        query = query * (scaling * size**0.5)
    by_token = [each[0].transpose(0, 1) for each in (query, key, value)]
    grouped = [each.unflatten(1, (key.shape[1], -1)).expand(-1, -1, heads // key.shape[1], -1) for each in by_token]
    return options["packing"].attend(torch.stack(grouped, dim=1).flatten(2, 3))[None], None


def _add_adapters(model: Any, lora: Lora) -> None:
    """A layer holds its own, so ZeRO-3 gathers the three at once. `lora_B @ lora_A` has its weight's shape."""
    from transformers.pytorch_utils import Conv1D

    def adapt(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        x = inputs[0]
        if isinstance(layer, Conv1D):  # GPT-2 stores its matrices transposed.
            return output.add(x @ layer.lora_B @ layer.lora_A, alpha=lora.scale)
        return output.add(F.linear(F.linear(x, layer.lora_A), layer.lora_B), alpha=lora.scale)

    for layer in model.modules():
        if type(layer) in (nn.Linear, Conv1D) and layer is not model.get_output_embeddings():
            layer.lora_A = nn.Parameter(torch.empty(lora.rank, layer.weight.shape[1]))
            layer.lora_B = nn.Parameter(torch.empty(layer.weight.shape[0], lora.rank))
            layer.register_forward_hook(adapt)


def _add_trained_rows(table: Any, head: Any, count: int) -> None:
    """What is added to the last rows of both tables, so that the base's own need no gradients and no optimizer."""
    first = len(table.weight) - count

    def adapt(table: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        rows = inputs[0] - first
        change = F.embedding(rows.clamp(min=0), table.lora_rows) * (rows >= 0)[..., None]
        return output + (change * getattr(table, "embed_scale", 1)).to(output.dtype)

    table.lora_rows = nn.Parameter(torch.empty(count, table.weight.shape[1]))
    is_tied = head.weight is table.weight
    head.lora_rows = table.lora_rows if is_tied else nn.Parameter(torch.empty(count, head.weight.shape[1]))
    table.register_forward_hook(adapt)

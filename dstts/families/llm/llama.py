"""Work out the tensors of a plain Llama or Qwen from its config.json, without importing transformers.

Importing a model's code takes twice as long as importing torch. Anything unusual is left to transformers.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError
from torch import Tensor

from dstts.api.files import read_json, read_tensors
from dstts.api.nn import release_pages

EMBEDDINGS = "model.embed_tokens.weight"
HEAD = "lm_head.weight"


class PlainLlama(BaseModel, strict=True, protected_namespaces=()):
    """Hold the sizes of a model with Llama's layers, as in Orpheus, Llasa, NeuTTS and SmolLM2."""

    model_type: Literal["llama", "qwen2", "qwen3"]
    vocab_size: NonNegativeInt  # A preset has no tokens at first.
    max_position_embeddings: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    tie_word_embeddings: bool = False
    hidden_act: Literal["silu"] = "silu"
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    auto_map: None = None
    text_config: None = None

    @classmethod
    def of(cls, architecture: Mapping[str, Any]) -> "PlainLlama | None":
        """Return the sizes in a config.json, or None if it describes another kind of model."""
        try:
            sizes = cls.model_validate(architecture)
        except ValidationError:
            return None
        # Qwen's defaults for these keys do not follow from the other sizes.
        required = {"llama": [], "qwen2": ["num_key_value_heads"], "qwen3": ["num_key_value_heads", "head_dim"]}
        is_complete = all(architecture.get(key) for key in required[sizes.model_type])
        return sizes if is_complete and sizes.hidden_size % sizes.num_attention_heads == 0 else None

    def shapes(self) -> dict[str, torch.Size]:
        """Return the shape of each parameter by its name in transformers. A tied head is left out."""
        width = self.hidden_size
        head_width = self.head_dim or width // self.num_attention_heads
        queries = self.num_attention_heads * head_width
        keys = (self.num_key_value_heads or self.num_attention_heads) * head_width
        layer = {}
        for name, outputs in {"q_proj": queries, "k_proj": keys, "v_proj": keys}.items():
            layer[f"self_attn.{name}.weight"] = [outputs, width]
            if self.model_type == "qwen2":
                layer[f"self_attn.{name}.bias"] = [outputs]
        layer["self_attn.o_proj.weight"] = [width, queries]
        if self.model_type == "qwen3":
            layer |= {f"self_attn.{name}.weight": [head_width] for name in ("q_norm", "k_norm")}
        layer |= {f"mlp.{name}.weight": [self.intermediate_size, width] for name in ("gate_proj", "up_proj")}
        layer["mlp.down_proj.weight"] = [width, self.intermediate_size]
        layer |= {f"{name}.weight": [width] for name in ("input_layernorm", "post_attention_layernorm")}

        shapes = {EMBEDDINGS: [self.vocab_size, width]}
        for index in range(self.num_hidden_layers):
            shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
        shapes["model.norm.weight"] = [width]
        if not self.tie_word_embeddings:
            shapes[HEAD] = shapes[EMBEDDINGS]
        return {name: torch.Size(shape) for name, shape in shapes.items()}

    def read_weights(self, folder: Path) -> dict[str, Tensor] | None:
        """Memory-map a folder's safetensors, or return None unless they are exactly this model's, in one dtype."""
        stored = {name: tensor for path in _safetensors_in(folder) for name, tensor in read_tensors(path).items()}
        shapes = self.shapes()
        if self.tie_word_embeddings and {EMBEDDINGS, HEAD} <= stored.keys():
            pair = stored[EMBEDDINGS], stored[HEAD]
            if torch.equal(*pair):
                del stored[HEAD]
            else:  # Some configs claim tied embeddings, although their files hold two different matrices.
                shapes[HEAD] = shapes[EMBEDDINGS]
            for tensor in pair:
                release_pages(tensor)
        if shapes != {name: tensor.shape for name, tensor in stored.items()}:
            return None
        is_uniform = len({tensor.dtype for tensor in stored.values()}) == 1
        has_usual_dtype = stored[EMBEDDINGS].dtype in (torch.float32, torch.float16, torch.bfloat16)
        return {name: stored[name] for name in shapes} if is_uniform and has_usual_dtype else None


def _safetensors_in(folder: Path) -> list[Path]:
    whole = folder / "model.safetensors"
    index = folder / "model.safetensors.index.json"
    if whole.is_file():
        return [whole]
    shards = read_json(index).get("weight_map", {}).values() if index.is_file() else ()
    return [folder / name for name in sorted(set(shards)) if (folder / name).is_file()]

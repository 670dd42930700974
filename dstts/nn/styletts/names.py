"""Translate the names of settings and tensors between dstts and the files that StyleTTS2 and Kokoro publish."""

from collections.abc import Iterator, Mapping
from typing import Any

from dstts.errors import Key


def key_table(upstream_section: str, dstts_section: str, **names: str) -> dict[Key, Key]:
    def key(section: str, name: str) -> Key:
        return (*filter(None, section.split(".")), name)

    return {key(upstream_section, name): key(dstts_section, new_name) for name, new_name in names.items()}


# Kokoro's config has these two sections too.
GENERATOR_KEYS = {
    "upsample_rates": "upsample_rates",
    "upsample_kernel_sizes": "upsample_kernels",
    "upsample_initial_channel": "channels",
    "resblock_kernel_sizes": "block_kernels",
    "resblock_dilation_sizes": "block_dilations",
    "gen_istft_n_fft": "istft_fft",
    "gen_istft_hop_size": "istft_hop",
}
BERT_KEYS = {
    "hidden_size": "width",
    "num_attention_heads": "heads",
    "intermediate_size": "inner_width",
    "max_position_embeddings": "positions",
    "num_hidden_layers": "layers",
    "embedding_size": "embedding_width",
}
WEIGHT_NORM_NAMES = {"weight_g": "parametrizations.weight.original0", "weight_v": "parametrizations.weight.original1"}


def leaves(tree: Mapping[str, Any], at: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*at, name))
        else:
            yield (*at, name), value


def nested(values: Mapping[Key, Any]) -> dict[str, Any]:
    tree: dict[Any, Any] = {}
    for (*sections, name), value in values.items():
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return tree


def rename_keys(tree: Mapping[str, Any], table: Mapping[Key, Key]) -> dict[str, Any]:
    """Only what the table names."""
    return nested({table[key]: value for key, value in leaves(tree) if key in table})


def upstream_tensor_name(dstts_name: str) -> str:
    """Of a tensor outside the discriminators and the SLM's head."""
    for upstream, new_name in WEIGHT_NORM_NAMES.items():
        dstts_name = dstts_name.replace(new_name, upstream)
    return dstts_name.replace("bert.albert.", "bert.")

"""Translate the names of settings and tensors between dstts and the files that StyleTTS2 and Kokoro publish."""

from collections.abc import Iterator, Mapping
from typing import Any

from dstts.errors import Key


def key_table(upstream_section: str, dstts_section: str, **names: str) -> dict[Key, Key]:
    """Return a table from dotted upstream config keys to dstts keys. Each keyword is `upstream_name="dstts_name"`."""

    def key(section: str, name: str) -> Key:
        return (*filter(None, section.split(".")), name)

    return {key(upstream_section, name): key(dstts_section, new_name) for name, new_name in names.items()}


# StyleTTS2's and Kokoro's upstream configs both have these two sections.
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
    """Yield each value of a nested config, together with the tuple of keys that leads to it."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*at, name))
        else:
            yield (*at, name), value


def nested(values: Mapping[Key, Any]) -> dict[str, Any]:
    """Build a nested config from a flat mapping whose keys are tuples of names."""
    tree: dict[Any, Any] = {}
    for (*sections, name), value in values.items():
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return tree


def rename_keys(tree: Mapping[str, Any], table: Mapping[Key, Key]) -> dict[str, Any]:
    """Return a nested config with its keys renamed by a table. Keys that the table lacks are dropped."""
    return nested({table[key]: value for key, value in leaves(tree) if key in table})


def upstream_tensor_name(dstts_name: str) -> str:
    """Return the name that upstream checkpoints use for a dstts tensor, unless it belongs to a discriminator."""
    for upstream, new_name in WEIGHT_NORM_NAMES.items():
        dstts_name = dstts_name.replace(new_name, upstream)
    return dstts_name.replace("bert.albert.", "bert.")

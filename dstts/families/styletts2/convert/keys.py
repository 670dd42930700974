"""The keys of StyleTTS2's YAML files that are model settings under another name."""

from collections.abc import Iterator, Mapping
from typing import Any

from dstts.errors import Key


def within(theirs: str, ours: str, **names: str) -> dict[Key, Key]:
    def key(section: str, name: str) -> Key:
        return (*filter(None, section.split(".")), name)

    return {key(theirs, name): key(ours, own) for name, own in names.items()}


SIZES = {
    **within("preprocess_params", "mel", sr="sample_rate"),
    **within("preprocess_params.spect_params", "mel", n_fft="fft", win_length="window", hop_length="hop"),
    **within("model_params", "", multispeaker="multispeaker", dim_in="style_channels", hidden_dim="width"),
    **within("model_params", "", n_layer="layers", n_token="tokens", max_dur="longest_duration"),
    **within("model_params", "", style_dim="style_width"),
    **within(
        "model_params.decoder",
        "decoder",
        type="kind",
        resblock_kernel_sizes="block_kernels",
        resblock_dilation_sizes="block_dilations",
        upsample_rates="upsample_rates",
        upsample_kernel_sizes="upsample_kernels",
        upsample_initial_channel="channels",
        gen_istft_n_fft="istft_fft",
        gen_istft_hop_size="istft_hop",
    ),
    **within(
        "model_params.diffusion.transformer",
        "diffusion",
        num_layers="layers",
        num_heads="heads",
        head_features="head_width",
        multiplier="multiplier",
    ),
    **within("model_params.slm", "slm", initial_channel="head_channels"),
}
OPTIONS = {
    **within("model_params", "", dropout="dropout"),
    **within("model_params.slm", "slm", model="name"),
    **within("model_params.diffusion", "noise", embedding_mask_proba="text_dropout"),
    **within(
        "model_params.diffusion.dist",
        "noise",
        sigma_data="sigma_data",
        estimate_sigma_data="estimate_sigma_data",
        mean="log_sigma_mean",
        std="log_sigma_std",
    ),
}
# In the config.yml of PL-BERT's folder.
BERT = within(
    "model_params",
    "bert",
    hidden_size="width",
    num_attention_heads="heads",
    num_hidden_layers="layers",
    intermediate_size="inner_width",
    max_position_embeddings="positions",
    embedding_size="embedding_width",
)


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


def renamed(tree: Mapping[str, Any], table: Mapping[Key, Key]) -> dict[str, Any]:
    """Only what the table names."""
    return nested({table[key]: value for key, value in leaves(tree) if key in table})

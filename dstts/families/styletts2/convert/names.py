"""StyleTTS2's names for our settings and tensors, and ours for its."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor

from dstts.errors import Key


def within(theirs: str, ours: str, **names: str) -> dict[Key, Key]:
    def key(section: str, name: str) -> Key:
        return (*filter(None, section.split(".")), name)

    return {key(theirs, name): key(ours, own) for name, own in names.items()}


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
SIZES = {
    **within("preprocess_params", "mel", sr="sample_rate"),
    **within("preprocess_params.spect_params", "mel", n_fft="fft", win_length="window", hop_length="hop"),
    **within("model_params", "", multispeaker="multispeaker", dim_in="style_channels", hidden_dim="width"),
    **within("model_params", "", n_layer="layers", n_token="tokens", max_dur="longest_duration"),
    **within("model_params", "", style_dim="style_width"),
    **within("model_params.decoder", "decoder", type="kind", **GENERATOR_KEYS),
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
BERT = within("model_params", "bert", **BERT_KEYS)  # in the config.yml of PL-BERT's folder

# The keys under a checkpoint's `net`, where they are not a component's name.
NET_KEYS = {"discriminators": ("mpd", "msd"), "slm": ("wd",)}
# one network under two names
DENOISER = "unet."
DENOISER_AGAIN = "diffusion.net."

_WEIGHT_NORM = {"weight_g": "parametrizations.weight.original0", "weight_v": "parametrizations.weight.original1"}
_SPECTRAL_NORM = ("style_encoder", "predictor_encoder")  # Their `weight_v` is a buffer, and we call it so too.
_HEAD_LAYERS = ("pre", "convs.0", "convs.1", "convs.2", "conv_post")
_SPECTROGRAM_LAYERS = (*(f"discriminators.{index}" for index in range(5)), "out")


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


def their_name(ours: str) -> str:
    """Of a tensor outside the discriminators and the SLM's head."""
    for theirs, own in _WEIGHT_NORM.items():
        ours = ours.replace(own, theirs)
    return ours.replace("bert.albert.", "bert.")


def with_their_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each of those begins with its key under the checkpoint's `net`."""
    layers = _discriminator_layers(_count(r"discriminators\.by_period\.0\.layers\.(\d+)", tensors) - 1)
    return {_moved(their_name(name), layers): tensor for name, tensor in tensors.items()}


def with_our_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    layers = _discriminator_layers(_count(r"mpd\.discriminators\.0\.convs\.(\d+)", tensors))
    inverse = {theirs: ours for ours, theirs in layers.items()}
    named = {}
    for name, tensor in tensors.items():
        module, _, last = _moved(name, inverse).rpartition(".")
        last = last if module.startswith(_SPECTRAL_NORM) else _WEIGHT_NORM.get(last, last)
        named[re.sub(r"^bert\.", "bert.albert.", f"{module}.{last}")] = tensor
    return named


def _discriminator_layers(period_convs: int) -> dict[str, str]:
    """From our names to theirs. The number of a waveform discriminator stands as {}."""
    by_period = (*(f"convs.{index}" for index in range(period_convs)), "conv_post")
    groups = (
        ("discriminators.by_period.{}", "mpd.discriminators.{}", by_period),
        ("discriminators.by_spectrogram.{}", "msd.discriminators.{}", _SPECTROGRAM_LAYERS),
        ("slm", "wd", _HEAD_LAYERS),
    )
    return {
        f"{ours}.layers.{index}": f"{theirs}.{layer}"
        for ours, theirs, layers in groups
        for index, layer in enumerate(layers)
    }


def _moved(name: str, layers: Mapping[str, str]) -> str:
    layer, _, tensor = name.rpartition(".")
    numbered = re.fullmatch(r"(\w+\.\w+\.)(\d+)(\..+)", layer)
    pattern, number = (f"{numbered[1]}{{}}{numbered[3]}", numbered[2]) if numbered else (layer, "")
    return f"{layers[pattern].format(number)}.{tensor}" if pattern in layers else name


def _count(pattern: str, names: Iterable[str]) -> int:
    """How many different numbers the pattern's group finds."""
    return len({number for name in names for number in re.findall(pattern, name)})

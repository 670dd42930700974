"""StyleTTS2's names for our settings and tensors, and ours for its."""

import re
from collections.abc import Iterable, Mapping

from torch import Tensor

from dstts.nn.styletts.names import BERT_KEYS, GENERATOR_KEYS, WEIGHT_NORM_NAMES, key_table, upstream_tensor_name

SIZES = {
    **key_table("preprocess_params", "mel", sr="sample_rate"),
    **key_table("preprocess_params.spect_params", "mel", n_fft="fft", win_length="window", hop_length="hop"),
    **key_table("model_params", "", multispeaker="multispeaker", dim_in="style_channels", hidden_dim="width"),
    **key_table("model_params", "", n_layer="layers", n_token="tokens", max_dur="longest_duration"),
    **key_table("model_params", "", style_dim="style_width"),
    **key_table("model_params.decoder", "decoder", type="kind", **GENERATOR_KEYS),
    **key_table(
        "model_params.diffusion.transformer",
        "diffusion",
        num_layers="layers",
        num_heads="heads",
        head_features="head_width",
        multiplier="multiplier",
    ),
    **key_table("model_params.slm", "slm", initial_channel="head_channels"),
}
OPTIONS = {
    **key_table("model_params", "", dropout="dropout"),
    **key_table("model_params.slm", "slm", model="name"),
    **key_table("model_params.diffusion", "noise", embedding_mask_proba="text_dropout"),
    **key_table(
        "model_params.diffusion.dist",
        "noise",
        sigma_data="sigma_data",
        estimate_sigma_data="estimate_sigma_data",
        mean="log_sigma_mean",
        std="log_sigma_std",
    ),
}
BERT = key_table("model_params", "bert", **BERT_KEYS)  # in the config.yml of PL-BERT's folder

# The keys under a checkpoint's `net`, where they are not a component's name.
NET_KEYS = {"discriminators": ("mpd", "msd"), "slm": ("wd",)}
# one network under two names
DENOISER = "unet."
DENOISER_AGAIN = "diffusion.net."

_SPECTRAL_NORM = ("style_encoder", "predictor_encoder")  # Their `weight_v` is a buffer, and we call it so too.
_HEAD_LAYERS = ("pre", "convs.0", "convs.1", "convs.2", "conv_post")
_SPECTROGRAM_LAYERS = (*(f"discriminators.{index}" for index in range(5)), "out")


def with_their_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each of those begins with its key under the checkpoint's `net`."""
    layers = _discriminator_layers(_count(r"discriminators\.by_period\.0\.layers\.(\d+)", tensors) - 1)
    return {_moved(upstream_tensor_name(name), layers): tensor for name, tensor in tensors.items()}


def with_our_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    layers = _discriminator_layers(_count(r"mpd\.discriminators\.0\.convs\.(\d+)", tensors))
    inverse = {theirs: ours for ours, theirs in layers.items()}
    named = {}
    for name, tensor in tensors.items():
        module, _, last = _moved(name, inverse).rpartition(".")
        last = last if module.startswith(_SPECTRAL_NORM) else WEIGHT_NORM_NAMES.get(last, last)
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

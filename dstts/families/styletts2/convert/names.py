"""Map the names of config keys and tensors between dstts and the upstream StyleTTS2 code."""

import re
from collections.abc import Iterable, Mapping

from torch import Tensor

from dstts.api.styletts import BERT_KEYS, GENERATOR_KEYS, key_table, upstream_tensor_name
from dstts.nn.styletts.names import WEIGHT_NORM_NAMES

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
BERT = key_table("model_params", "bert", **BERT_KEYS)  # These keys are in the config.yml of PL-BERT's folder.

# These components have other keys under the `net` entry of an upstream checkpoint.
NET_KEYS = {"discriminators": ("mpd", "msd"), "slm": ("wd",)}
DENOISER_ALIAS = "diffusion.net."

# Their `weight_v` is a spectral norm's buffer, which dstts does not rename.
_SPECTRAL_NORM = ("style_encoder", "predictor_encoder")
_HEAD_LAYERS = ("pre", "convs.0", "convs.1", "convs.2", "conv_post")
_SPECTROGRAM_LAYERS = (*(f"discriminators.{index}" for index in range(5)), "out")


def to_upstream_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename dstts tensors to upstream StyleTTS2's names, each prefixed with its key under a checkpoint's `net`."""
    layers = _discriminator_layers(_count(r"discriminators\.by_period\.0\.layers\.(\d+)", tensors) - 1)
    return {_rename_layer(upstream_tensor_name(name), layers): tensor for name, tensor in tensors.items()}


def to_dstts_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the tensors of an upstream StyleTTS2 checkpoint to the names that dstts uses."""
    layers = _discriminator_layers(_count(r"mpd\.discriminators\.0\.convs\.(\d+)", tensors))
    inverse = {upstream: dstts_name for dstts_name, upstream in layers.items()}
    named = {}
    for name, tensor in tensors.items():
        module, _, last = _rename_layer(name, inverse).rpartition(".")
        last = last if module.startswith(_SPECTRAL_NORM) else WEIGHT_NORM_NAMES.get(last, last)
        named[re.sub(r"^bert\.", "bert.albert.", f"{module}.{last}")] = tensor
    return named


def _discriminator_layers(period_convs: int) -> dict[str, str]:
    """Map dstts's names of discriminator layers to upstream's. `{}` stands for a sub-discriminator's index."""
    by_period = (*(f"convs.{index}" for index in range(period_convs)), "conv_post")
    groups = (
        ("discriminators.by_period.{}", "mpd.discriminators.{}", by_period),
        ("discriminators.by_spectrogram.{}", "msd.discriminators.{}", _SPECTROGRAM_LAYERS),
        ("slm", "wd", _HEAD_LAYERS),
    )
    return {
        f"{dstts_name}.layers.{index}": f"{upstream}.{layer}"
        for dstts_name, upstream, layers in groups
        for index, layer in enumerate(layers)
    }


def _rename_layer(name: str, layers: Mapping[str, str]) -> str:
    """Replace the layer in a tensor's name according to a table of discriminator layers, if the table has it."""
    layer, _, tensor = name.rpartition(".")
    numbered = re.fullmatch(r"(\w+\.\w+\.)(\d+)(\..+)", layer)
    pattern, number = (f"{numbered[1]}{{}}{numbered[3]}", numbered[2]) if numbered else (layer, "")
    return f"{layers[pattern].format(number)}.{tensor}" if pattern in layers else name


def _count(pattern: str, names: Iterable[str]) -> int:
    """Count the distinct values that a regular expression's group matches in the given tensor names."""
    return len({number for name in names for number in re.findall(pattern, name)})

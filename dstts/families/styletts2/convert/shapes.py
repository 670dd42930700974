"""The settings that the shapes of a StyleTTS2 checkpoint's tensors give away."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from dstts.errors import Key
from dstts.families.styletts2.config import Mel
from dstts.families.styletts2.convert.keys import nested

_LAYER = "bert.encoder.albert_layer_groups.0.albert_layers.0"
_GENERATOR = "decoder.generator"
# setting: (tensor, axis)
_AXES: dict[Key, tuple[str, int]] = {
    ("tokens",): ("text_encoder.embedding.weight", 0),
    ("width",): ("text_encoder.embedding.weight", 1),
    ("style_width",): ("style_encoder.unshared.weight", 0),
    ("style_channels",): ("style_encoder.shared.0.weight_orig", 0),
    ("longest_duration",): ("predictor.duration_proj.linear_layer.weight", 0),
    ("bert", "positions"): ("bert.embeddings.position_embeddings.weight", 0),
    ("bert", "embedding_width"): ("bert.embeddings.position_embeddings.weight", 1),
    ("bert", "inner_width"): (f"{_LAYER}.ffn.weight", 0),
    ("bert", "width"): (f"{_LAYER}.ffn.weight", 1),
    ("decoder", "width"): ("decoder.encode.conv1.weight_v", 0),
    ("decoder", "text_width"): ("decoder.asr_res.0.weight_v", 0),
    ("decoder", "channels"): (f"{_GENERATOR}.ups.0.weight_v", 0),
    ("aligner", "width"): ("text_aligner.init_cnn.conv.weight", 0),
    ("aligner", "embedding_width"): ("text_aligner.asr_s2s.embedding.weight", 1),
    ("slm", "head_channels"): ("wd.pre.weight_v", 0),
}


def sizes_of(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that are certain, and those that are customary with them. The strict check names a missing tensor."""

    def axis(name: str, number: int) -> int:
        return tensors[name].shape[number] if name in tensors and tensors[name].dim() > number else 0

    def series(pattern: str, number: int) -> list[int]:
        found: list[int] = []
        while size := axis(pattern.format(len(found)), number):
            found.append(size)
        return found

    known: dict[Key, Any] = {key: axis(*place) for key, place in _AXES.items()}
    likely: dict[Key, Any] = {}
    known["layers",] = len(series("text_encoder.cnn.{}.0.weight_v", 0))
    if kernels := series(_GENERATOR + ".ups.{}.weight_v", 2):
        blocks = series(_GENERATOR + ".resblocks.{}.convs1.0.weight_v", 2)
        blocks, rates = blocks[: len(blocks) // len(kernels)], [max(1, kernel // 2) for kernel in kernels]
        hifigan = f"{_GENERATOR}.alphas.0" in tensors
        known["decoder", "kind"] = "hifigan" if hifigan else "istftnet"
        known["decoder", "upsample_kernels"], known["decoder", "block_kernels"] = kernels, blocks
        likely["decoder", "upsample_rates"], likely["decoder", "block_dilations"] = rates, [[1, 3, 5]] * len(blocks)
        if not hifigan:
            known["decoder", "istft_fft"] = max(0, axis(f"{_GENERATOR}.conv_post.weight_v", 0) - 2)
            likely["decoder", "istft_hop"] = max(1, Mel().hop // math.prod(rates))
    known = {key: size for key, size in known.items() if size}
    feed_forward = "diffusion.unet.blocks.{}.feed_forward.0.weight"
    if widths := series(feed_forward, 1):
        known["diffusion", "layers"] = len(widths)
        known["diffusion", "multiplier"] = axis(feed_forward.format(0), 0) // widths[0]
        known["multispeaker",] = "diffusion.unet.to_features.0.weight" in tensors
    return nested(known), nested(likely)

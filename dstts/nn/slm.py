"""Define the speech language model (SLM) discriminator: a pretrained backbone such as WavLM, with a trainable head."""

import json
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from dstts.api.family import Assets
from dstts.errors import UserError
from dstts.files import to_json
from dstts.nn.adversarial import DiscriminatorOutput
from dstts.nn.discriminators import ConvDiscriminator
from dstts.nn.pretrained import loading, whole_model
from dstts.storage.tensors import check_tensors, named_tensors

SAMPLE_RATE = 16_000
BACKBONES = ("wavlm", "wav2vec2", "hubert")
RANDOM = "random-tiny"  # This names a small untrained WavLM, for tests and trials without a download.
RANDOM_BASE = "random-base"  # This names an untrained WavLM of the default SLM's size, for benchmarks.

_KEY = "model.slm.name"
_RANDOM_CONFIG = {
    "model_type": "wavlm",
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "conv_dim": [8, 8, 8],
    "conv_kernel": [10, 8, 8],
    "conv_stride": [5, 8, 8],
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "num_buckets": 16,
}
_UNTRAINED: dict[str, dict[str, Any]] = {RANDOM: _RANDOM_CONFIG, RANDOM_BASE: {"model_type": "wavlm"}}
SLM_CONFIG = "slm.json"


def backbone_config(name: str) -> dict[str, Any]:
    """Return the transformers config of an SLM backbone, named by a Hub id or a local folder, as a dict."""
    if name in _UNTRAINED:
        return _UNTRAINED[name]
    from transformers import AutoConfig

    with loading(_KEY, name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type not in BACKBONES:
        raise UserError(f"{_KEY}: '{name}' is a {config.model_type} model. Use one of: {', '.join(BACKBONES)}.")
    return config.to_dict()


def hidden_states(backbone: dict[str, Any]) -> int:
    """Return how many hidden states an SLM backbone outputs: one per layer, 12 by default, and one for its input."""
    return backbone.get("num_hidden_layers", 12) + 1


def feature_width(backbone: dict[str, Any]) -> int:
    """Return the width of all of an SLM backbone's hidden states side by side. Each has 768 channels by default."""
    return hidden_states(backbone) * backbone.get("hidden_size", 768)


def _head(inputs: int, channels: int) -> ConvDiscriminator:
    return ConvDiscriminator(
        [
            nn.Conv1d(inputs, channels, 1),
            nn.Conv1d(channels, 2 * channels, 5, padding=2),
            nn.Conv1d(2 * channels, 4 * channels, 5, padding=2),
            nn.Conv1d(4 * channels, 1, 3, padding=1),
        ]
    )


class SlmDiscriminator(nn.Module):
    """Tell real from generated speech with a small head on all hidden states of a pretrained speech model."""

    sample_rate = SAMPLE_RATE

    def __init__(
        self, backbone: dict[str, Any], head_channels: int, head: Callable[[int, int], ConvDiscriminator] = _head
    ) -> None:
        """Build the frozen backbone from its config, and call `head(input width, head_channels)` to build the head."""
        from transformers import AutoConfig, AutoModel

        super().__init__()
        if backbone.get("model_type") not in BACKBONES:
            raise UserError(f"the SLM is a {backbone.get('model_type')} model. Use one of: {', '.join(BACKBONES)}.")
        # The config may come from an untrusted checkpoint, and these keys could load code from the Hub.
        backbone = {key: value for key, value in backbone.items() if key != "auto_map" and "implementation" not in key}
        # Without masking, the backbone has no mask embedding, which published weights often lack.
        config = AutoConfig.for_model(**backbone | {"mask_time_prob": 0.0, "mask_feature_prob": 0.0})
        self.backbone = AutoModel.from_config(config, dtype=torch.float32).requires_grad_(False).eval()
        self.normalises = getattr(config, "feat_extract_norm", "group") == "layer"
        self.head = head(feature_width(backbone), head_channels)

    def train(self, mode: bool = True) -> Self:
        # In training mode the backbone drops layers at random, and the ranks would then gather different weights.
        self.training = mode
        self.head.train(mode)
        return self

    def forward(self, audio: Tensor | None = None, features: Tensor | None = None) -> DiscriminatorOutput:
        """Score 16 kHz audio of shape (clips, samples) as real or generated, from the speech model's hidden states.

        If those hidden states are passed as `features` in place of the audio, only the head runs.
        """
        if audio is not None:
            if self.normalises:  # Backbones without a group norm were trained on audio of unit variance.
                audio = F.layer_norm(audio, audio.shape[1:], eps=1e-4)
            layers = self.backbone(audio, output_hidden_states=True).hidden_states
            features = rearrange(list(layers), "layers clips frames width -> clips (layers width) frames")
        assert features is not None
        return DiscriminatorOutput([self.head(features)[0]], [features])

    def blocks(self) -> list[nn.Module]:
        return list(self.backbone.encoder.layers)


def slm_weights(name: str, slm: nn.Module) -> dict[str, Tensor]:
    """Return the pretrained weights of an SLM discriminator's backbone, for `Component.pretrained`.

    The head, and an untrained backbone, keep their random initial values.
    """
    if name in _UNTRAINED:
        return named_tensors(slm)
    from transformers import AutoModel

    assert isinstance(slm, SlmDiscriminator)
    model = whole_model(AutoModel, _KEY, name, config=slm.backbone.config, trust_remote_code=False, weights_only=True)
    weights = named_tensors(model)
    check_tensors(slm.backbone, weights, f"the SLM '{name}'")
    return named_tensors(slm) | {f"backbone.{key}": tensor for key, tensor in weights.items()}


def with_slm_config(name: str, assets: Assets) -> dict[str, bytes]:
    """Return the assets with the SLM backbone's config added, so that a resumed run can build it without the Hub."""
    return {**assets, SLM_CONFIG: to_json({"name": name, "config": slm_config(name, assets)})}


def slm_config(name: str, assets: Assets) -> dict[str, Any]:
    """Return the config of the SLM backbone `name`: from the run's assets if it is there, or else by loading it."""
    known = json.loads(assets.get(SLM_CONFIG, "{}"))
    return known["config"] if known.get("name") == name else backbone_config(name)

"""Build StyleTTS2's networks with the seeded weights from which upstream computed tests/styletts2/expected/."""

import torch

from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.convert.names import to_upstream_names
from dstts.families.styletts2.networks import BUILDERS, STORED
from dstts.nn import slm
from dstts.nn.styletts.discriminators import build_slm
from dstts.storage.tensors import named_tensors
from tests.support.seeded import fill

NARROW = {
    "dropout": 0.0,
    "width": 16,
    "layers": 2,
    "style_width": 8,
    "style_channels": 4,
    "longest_duration": 10,
    "bert": {"layers": 2, "width": 24, "heads": 2, "inner_width": 32, "embedding_width": 8, "positions": 64},
    "diffusion": {"layers": 2, "heads": 2, "head_width": 8},
    "aligner": {"width": 16, "embedding_width": 12},
    "slm": {"name": slm.RANDOM, "head_channels": 4},
}
NETWORKS = [name for name in STORED if name not in ("discriminators", "slm")]


def narrow(**changes):
    return Settings.model_validate(NARROW | changes)


def build(key, settings):
    if key == "slm":
        return build_slm(slm.backbone_config(settings.slm.name), settings)
    return BUILDERS[key](settings)


def under_key(key, module):
    return {f"{key}.{name}": tensor for name, tensor in named_tensors(module).items()}


def original_tensors(key, module):
    """Return tensors under their upstream names, such as `mpd.discriminators.0.conv_post.weight_g`."""
    if key == "slm":  # Upstream's checkpoints hold only its head.
        backbone = {name: tensor for name, tensor in named_tensors(module).items() if not name.startswith("head.")}
        return backbone | to_upstream_names(under_key(key, module.head))
    return to_upstream_names(under_key(key, module))


def seeded(key, settings):
    module = build(key, settings)
    fill({name: t for name, t in original_tensors(key, module).items() if not name.endswith("dct_mat")})
    return module


def settle_angles(monkeypatch):
    """Remove the choice between pi and -pi that rounding makes in iSTFTNet's phases, as was done for upstream."""
    angle = torch.Tensor.angle
    monkeypatch.setattr(torch.Tensor, "angle", lambda z: torch.where(angle(z) < 1e-3 - torch.pi, torch.pi, angle(z)))

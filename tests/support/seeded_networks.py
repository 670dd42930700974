"""StyleTTS2's networks, with the weights that the original had when it computed tests/styletts2/expected/."""

import torch

from dstts.families.styletts2 import critics
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.convert.names import their_name
from dstts.families.styletts2.networks.model import BUILDERS
from dstts.nn import slm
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


def narrow(**changes):
    return Settings.model_validate(NARROW | changes)


def build(key, settings):
    if key == "discriminators":
        return critics.build_discriminators(settings)
    if key == "slm":
        return critics.build_slm(slm.backbone_config(settings.slm.name), settings)
    return BUILDERS[key](settings)


def original_tensors(key, module, settings):
    """By their place in the original's checkpoint, such as `mpd.discriminators.0.conv_post.weight_g`."""

    def name(ours):
        if key == "discriminators":
            return ".".join(critics.discriminator_name(ours, settings))
        if key == "slm":
            return f"wd.{critics.head_name(ours)}" if ours.startswith("head.") else ours
        return f"{key}.{their_name(ours).removeprefix('albert.')}"

    return {name(ours): tensor for ours, tensor in named_tensors(module).items()}


def seeded(key, settings):
    module = build(key, settings)
    fill({name: t for name, t in original_tensors(key, module, settings).items() if not name.endswith("dct_mat")})
    return module


def settle_angles(monkeypatch):
    """iSTFTNet reads angles of which some are pi or -pi as rounding has it. The original was run with this too."""
    angle = torch.Tensor.angle
    monkeypatch.setattr(torch.Tensor, "angle", lambda z: torch.where(angle(z) < 1e-3 - torch.pi, torch.pi, angle(z)))

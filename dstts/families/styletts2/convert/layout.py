"""Where StyleTTS2's checkpoints keep each of our tensors."""

from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.convert.names import their_name
from dstts.families.styletts2.critics import discriminator_name, head_name
from dstts.families.styletts2.networks.model import BUILDERS

NETWORKS = tuple(name for name in BUILDERS if name != "style_spread")  # `sigma_data` travels in the config.
STORED = (*NETWORKS, "discriminators", "slm")  # Of the SLM, only the head.
DENOISER, DENOISER_AGAIN = "unet.", "diffusion.net."  # one network under two names


def keys_of(component: str) -> tuple[str, ...]:
    """Under the checkpoint's `net`."""
    return {"discriminators": ("mpd", "msd"), "slm": ("wd",)}.get(component, (component,))


def place_of(component: str, tensor: str, settings: Settings) -> tuple[str, str]:
    """The key, and the tensor's name under it."""
    if component == "discriminators":
        return discriminator_name(tensor, settings)
    if component == "slm":
        return "wd", head_name(f"head.{tensor}")
    return component, their_name(tensor).removeprefix("albert.")

"""Generate tensors from their names alone, so that another implementation can be given identical values."""

import json
import zlib
from pathlib import Path

import numpy as np
import torch


def noise(name, *shape):
    return torch.from_numpy(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape).astype("float32"))


@torch.no_grad()
def fill(tensors):
    """Fill tensors in place, seeded by their upstream names, at scales that keep activations from vanishing."""
    for name, tensor in tensors.items():
        values = noise(name, *tensor.shape)
        last = name.rpartition(".")[2]
        if not tensor.is_floating_point():
            continue
        if last in ("weight_g", "running_var", "gamma") or "alpha" in name or (last == "weight" and tensor.ndim == 1):
            tensor.copy_(1 + 0.1 * values.clamp(-3, 3))
        elif tensor.ndim < 2:
            tensor.copy_(0.1 * values)
        else:
            tensor.copy_(values / tensor[0].numel() ** 0.5)
        if name.endswith("generator.conv_post.weight_g"):  # Audio should not be far louder than 1.
            tensor *= 0.1
    for name, weight in tensors.items():  # Spectral norm's vectors must belong to their matrix.
        if name.endswith("weight_orig"):
            matrix = weight.flatten(1)
            left = tensors[f"{name[:-4]}u"]
            right = tensors[f"{name[:-4]}v"]
            right.copy_(torch.nn.functional.normalize(left @ matrix, dim=0))
            left.copy_(torch.nn.functional.normalize(matrix @ right, dim=0))


@torch.no_grad()
def balance(tensors):
    """Rescale filled weights, so that the decoder depends on the text and neither attention is uniform.

    The predicted pitch stays unvoiced, since the phases of its sines would magnify its rounding a thousandfold.
    The relativistic loss is at its ceiling: below that, rounding picks the median, and the gradient jumps with it.
    """
    gains = {
        "F0_conv.weight_g": 0.003,
        "N_conv.weight_g": 0.05,
        "attention_layer.v.linear_layer.weight": 5,
        "duration_proj.linear_layer.weight": 5,
    }
    for name, tensor in tensors.items():
        tensor *= next((gain for ending, gain in gains.items() if name.endswith(ending)), 1)
        if name.startswith(("mpd.", "msd.")) and name.endswith(("conv_post.weight_g", "out.weight_g")):
            tensor *= 100
        if ".noise_convs." in name and name.endswith("weight"):
            tensor[:, 11:] = 0  # iSTFTNet's angles, which jump by a turn when the pitch is rounded otherwise


def tokens(name, count):
    return (noise(name, count).abs() * 1000).long() % 178


def voice(name, samples):
    """Return a gliding tone with overtones and some noise, so that no mel band is empty."""
    time = torch.arange(samples, dtype=torch.float64) / 24000
    phase = 2 * torch.pi * (140 + 30 * time) * time
    overtones = sum((n * phase).sin() / n for n in range(1, 6)) * (1.2 + (9 * time).sin())
    return (0.05 * overtones).float() + 0.02 * noise(name, samples)


def layout(tensors):
    """Summarise the names and shapes of tensors in a few bytes."""
    lines = sorted(f"{name} {list(tensor.shape)}" for name, tensor in tensors.items())
    values = sum(tensor.numel() for tensor in tensors.values())
    return {"tensors": len(lines), "values": values, "crc": zlib.crc32("\n".join(lines).encode())}


def digest(tensor, count=48):
    """Summarise a tensor by its size, its largest value, and a sample of its values."""
    flat = tensor.detach().flatten().double()
    places = torch.linspace(0, len(flat) - 1, min(count, len(flat))).long()
    return {"size": len(flat), "largest": flat.abs().max().item(), "values": [float(f"{v:.7g}") for v in flat[places]]}


def assert_agrees(tensor, expected, tolerance=1e-4):
    """Compare a tensor with a stored digest, within a tolerance relative to the largest value."""
    ours = digest(tensor, len(expected["values"]))
    assert ours["size"] == expected["size"]
    error = np.abs(np.subtract([ours["largest"], *ours["values"]], [expected["largest"], *expected["values"]])).max()
    assert error <= tolerance * expected["largest"], f"off by {error / expected['largest']:.1e} of the largest value"


def expectations(name):
    """Return what yl4579/StyleTTS2 at 5cedc71 computed from the same seeded weights and inputs."""
    return json.loads((Path(__file__).parents[1] / "styletts2/expected" / f"{name}.json").read_text())

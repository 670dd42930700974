"""Set up tiny Kokoro runs on the XTTS tests' synthetic audio, and write tiny base models in the published format."""

import json

import torch
import yaml

from dstts.config.schema import merge_settings
from dstts.families.kokoro.config import PRESETS, Settings
from dstts.families.kokoro.networks import BUILDERS, Kokoro
from dstts.nn.styletts.names import upstream_tensor_name
from dstts.storage.tensors import submodule_tensors

PHASES = ("voice", "tune", "waveform", "slm_adversarial")
COMPONENTS = ("styles", *BUILDERS, "discriminators", "slm")
TINY = Settings(**PRESETS["tiny"])
RATE = 24000
PAIR = 600


def tones(pitches, pairs):
    pitch = torch.tensor(pitches).repeat_interleave(PAIR * torch.tensor(pairs))
    return sum((2 * torch.pi * harmonic * pitch.cumsum(0) / RATE).sin() for harmonic in (1, 2, 3)) * 0.1 * (pitch > 0)


def write_config(folder, dataset, **keys):
    small = {key: PRESETS["tiny"][key] for key in ("discriminators", "slm", "training")}
    tree = {
        "family": "kokoro",
        "model": small if keys.get("model", {}).get("base") else {"preset": "tiny"},
        "data": {"train": str(dataset)},
        "run_dir": str(folder / "run"),
        "batch": {"clips": 4},
        "trial": False,
        "evaluate": {"speak": False},
        "report": False,
        "phases": [{"name": name, "steps": 2} for name in PHASES],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.yaml").write_text(yaml.safe_dump(merge_settings(tree, keys)))
    return folder / "run.yaml"


def write_base(folder, voices=(), settings=TINY):
    """Write a tiny Kokoro whose tokens last about two frame pairs, and whose pitch follows one value of the style."""
    torch.manual_seed(0)
    network = Kokoro(settings).requires_grad_(False)
    network.predictor.duration_proj["linear_layer"].bias.fill_(-2.5)
    network.predictor.F0_proj.bias.fill_(200)
    network.predictor.F0_proj.weight.fill_(3)
    last = network.predictor.F0[-1]
    last.norm2.fc.weight[settings.width // 2 :, 0] = 1
    last.conv2.parametrizations.weight.original1.abs_()
    network.decoder.generator.conv_post.bias[:11] = -2
    named = {upstream_tensor_name(name): tensor for name, tensor in network.state_dict().items()}
    state = {
        name: {f"module.{inner}": each for inner, each in submodule_tensors(name, named).items()} for name in BUILDERS
    }
    state["bert"]["module.pooler.bias"] = torch.zeros(settings.bert.width)
    (folder / "voices").mkdir(parents=True)
    torch.save(state, folder / "kokoro-v1_0.pth")
    (folder / "config.json").write_text(json.dumps({"istftnet": {}, "dstts_model": settings.lasting()}))
    for name, height in dict(voices).items():
        pack = torch.linspace(0, 0.1, 510)[:, None, None].repeat(1, 1, 2 * settings.style_width)
        pack[:, 0, settings.style_width] = height
        torch.save(pack, folder / f"voices/{name}.pt")
    return folder

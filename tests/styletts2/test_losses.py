"""Compare the losses and gradients of whole training steps with those of upstream's three training scripts.

The original got one clip twice, these draws, and no dropout, and changed no weight. Its decoder and discriminators were
rebuilt with fewer channels; test_networks.py has their real widths.
"""

import math
from collections import defaultdict
from unittest.mock import Mock

import pytest
import torch
from torchaudio.transforms import Resample

from dstts.api.plain_loop import _update as run_update
from dstts.config.schema import Config, merge_settings
from dstts.families.styletts2.bases import BASES
from dstts.families.styletts2.batches import Batch, Crops, SlmBatch, StyleDraws
from dstts.families.styletts2.config import ISTFTNET, Settings
from dstts.families.styletts2.defaults import defaults
from dstts.families.styletts2.losses import MelDistance
from dstts.families.styletts2.networks import BUILDERS
from dstts.families.styletts2.networks.diffusion import Denoising, Sampling
from dstts.families.styletts2.recipe import make_phase
from dstts.nn import slm
from dstts.nn.lengths import Lengths
from dstts.nn.styletts.decoder import SourceNoise, moving_average
from dstts.nn.styletts.mels import LogMel, frame_energy
from dstts.nn.styletts.text_encoders import PaddedTokens
from tests.support.rounding import in_float64
from tests.support.seeded import balance, expectations, noise, tokens, voice
from tests.support.seeded_networks import NARROW, original_tensors, seeded

CASES = expectations("steps")
SIZES = {
    "preset": "libritts",
    "style_width": 128,  # Upstream's adversarial step assumes this width.
    "style_channels": 2,
    "decoder": {"width": 16, "text_width": 4, "channels": 32, "block_kernels": [3], "block_dilations": [[1, 3, 5]]},
    "discriminators": {"period_channels": [4, 8], "fft_channels": 2},
}
PAIR = 600  # A pair of frames has this many samples.


def defaults_of(case):
    choices = {
        "multispeaker": case["many"],
        "decoder": ISTFTNET if case["decoder"] == "istftnet" else {},
        "training": {"fine_tune": case["script"] == "finetune"},
        "adversarial": {"norm_threshold": case["recital"]["threshold"]} if "recital" in case else {},
    }
    model = merge_settings(NARROW | SIZES, choices)
    phases = [{"name": case["phase"]}]
    return defaults(
        Config(family="styletts2", model=model, data={"train": "unread"}, phases=phases), BASES.settings(model)
    )


def network(key, settings):
    module = seeded(key, settings)
    balance(original_tensors(key, module))
    return module


def modules_of(case, settings):
    keys = [*BUILDERS.keys() - {"pitch_extractor", "style_spread"}, "slm"]
    modules = {key: network(key, settings) for key in keys}
    modules["style_spread"] = spread = BUILDERS["style_spread"](settings)
    # Upstream uses this batch's own sigma_data. The mean has so little weight that the step's measurement replaces it.
    spread.advance(torch.tensor(1e-6 * case.get("sigma_data", 1)), torch.tensor(1e-6))
    if case["script"] == "first":  # Upstream advances them before the call, and dstts after the step.
        modules["style_encoder"].advance()
    return modules | {"mel_distance": MelDistance(settings), "slm_resampler": Resample(24000, slm.SAMPLE_RATE)}


def text(name, count):
    return PaddedTokens.pad([torch.nn.functional.pad(tokens(name, count), (1, 1))])


def sampling(name, steps):
    return Sampling(noise(name, 4, 1, 256)[:steps], torch.arange(2 * steps - 2)[:, None] == 1)


def slm_batch_of(choices, sound):
    pairs = choices["pairs"]
    return SlmBatch(
        clips=torch.tensor([0]),
        weight=torch.ones(1),
        texts=text("text", 12) if choices["own_text"] else text("other text", 15),
        own_style=torch.tensor([choices["own_style"]]),
        sampling=sampling("recited sampling", 3),
        position=torch.tensor([0.4]),
        pairs=pairs,
        noise=SourceNoise(noise("recited hiss", 1, pairs * PAIR, 9)),
        recorded=sound[:, 2 * PAIR : (2 + pairs) * PAIR],
        against_reconstruction=choices["against_reconstruction"],
        equal_lengths=choices["equal_lengths"],
    )


def batch_of(case, settings):
    sound = settings.with_silence(voice("clip", 19900))[None]
    mels = LogMel(settings)(sound)
    first = case["script"] == "first"
    cropped = mels[..., 14:94]
    pitch = (150 + 20 * noise("pitch", 1, 80)) * (torch.arange(80) % 16 > 4)
    crops = Crops(
        starts=(7,),
        pairs=40,
        audio=sound[:, 7 * PAIR : 47 * PAIR],
        pitch=moving_average(pitch, 3 * first),
        energy=moving_average(frame_energy(cropped), 7 * first),
        style_mels=mels[..., :98] if case["many"] and case["script"] != "finetune" else cropped,
        noise=SourceNoise(noise("hiss", 1, 40 * PAIR, 9)),
    )
    styles = StyleDraws(
        reference_mels=torch.nn.functional.pad(mels, (0, 92)) if case["many"] else None,
        sampling=sampling("sampling", 4),
        denoising=Denoising(torch.tensor([math.exp(-2)]), noise("denoising", 1, 256), torch.tensor([False])),
    )
    return Batch(
        texts=text("text", 12),
        mels=mels,
        pairs=Lengths.of([50]),
        hidden=torch.arange(14)[None] % 4 == 2,
        soft=torch.tensor([case["soft"]]),
        crops=crops,
        styles=styles if "sigma_data" in case else None,
        slm=slm_batch_of(case["recital"], sound) if "recital" in case else None,
    )


def gradient_norm(modules, path):
    component, _, inner = path.partition(".")
    gradients = [p.grad for p in modules[component].get_submodule(inner).parameters() if p.grad is not None]
    return torch.nn.utils.get_total_norm(gradients).item()


@pytest.mark.parametrize("name", CASES)
def test_a_step_has_the_originals_losses_and_gradients(name):
    case = CASES[name]
    given = defaults_of(case)
    settings = Settings.model_validate(given.model)
    config = given.phases[case["phase"]]
    if case["phase"] == "stage1":  # Upstream does not weight its only loss, which makes no difference to Adam.
        config = config.model_copy(update={"losses": {}})
    modules = modules_of(case, settings)
    batch = batch_of(case, settings)
    trainable = {f"{key}.{n}" for key, m in modules.items() for n, p in m.named_parameters() if p.requires_grad}
    updates = make_phase(config, settings, Mock(), slm.hidden_states(slm.backbone_config(slm.RANDOM))).updates
    counts = {"clips": 1, "slm_clips": 1}
    idle = defaultdict(lambda: Mock(param_groups=[]))

    losses = {}
    with in_float64(modules, batch) as batch:
        for update, norms in zip(updates, case["gradients"], strict=True):
            losses |= run_update(update, batch, counts, config, modules, idle, trainable)
            assert set(update.trains) == {path.split(".")[0] for path in norms}
            # Upstream ran in fp32, where a sign change in one feature's error moves a norm by about 2e-3.
            assert {path: gradient_norm(modules, path) for path in norms} == pytest.approx(norms, rel=1e-2)
    assert losses.pop("too_short", 0) == 0
    assert losses == pytest.approx(case["losses"], rel=1e-4)
    if "sigma_data" in case:
        assert modules["style_spread"].clips > 0.5
        assert modules["style_spread"]().item() == pytest.approx(case["sigma_data"], rel=1e-4)


@pytest.mark.parametrize("script", ["first", "second", "finetune"])
def test_the_default_optimizers_are_those_that_the_original_ends_up_with(script):
    case = [case for case in CASES.values() if case["script"] == script][-1]
    given = defaults_of(case)
    rates = given.phases[case["phase"]].lr
    adams = given.optimizers
    ours = {key: [rate, *adams[key].betas, adams[key].eps, adams[key].weight_decay] for key, rate in rates.items()}
    assert ours == expectations("optimizers")[script]

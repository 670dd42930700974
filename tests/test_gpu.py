"""These need real GPUs, and skip without them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import dstts
from dstts.api.plain_loop import computed, plain_loop
from dstts.api.testing import recipe_of, releasing_zero3
from dstts.nn.packing import Packing
from dstts.tools.export import export_run
from dstts.train.batches import to_device
from dstts.train.perf.flops import FlopCounter
from dstts.train.sampler import draw
from tests.support import kokoro, styletts2, tacotrons, xtts
from tests.support.commands import deepspeed
from tests.support.results import values

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_fused_attention_over_packed_rows_agrees_with_the_cpu(dtype):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs an Ampere GPU or newer")
    packing, qkv = Packing.of([70, 1, 133]), torch.randn(204, 3, 4, 64, requires_grad=True)
    fused = to_device(packing, torch.device("cuda")).variable_length(qkv.to("cuda", dtype)).float().cpu()
    results = [fused, packing.row_by_row(qkv)]
    torch.testing.assert_close(*results, atol=0.05, rtol=0.05)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), qkv) for result in results), atol=0.1, rtol=0.05)


def test_the_gpt_never_makes_the_host_wait(tmp_path, dataset):
    def flops(attention_dropout):
        model = {"attention_dropout": attention_dropout}
        phases = [{"name": "pretrain", "freeze": ["vocoder", "aligner"]}]
        _, recipe, _ = recipe_of(xtts.write_config(tmp_path, dataset, model=model, phases=phases))
        phase, modules = recipe.phases[0], {name: recipe.components[name].build() for name in ("codec", "gpt")}
        draws, shared = draw(range(5), seed=0, step=1)
        plan = phase.plan(draws, shared, {name: computed(each, modules) for name, each in phase.features.items()})
        batch, mel = plan.load(draws), recipe.components["reference_mel"].build()
        parts = SimpleNamespace(gpt=modules["gpt"].cuda(), reference_mel=mel.cuda())
        with torch.autocast("cuda", torch.float16):
            with FlopCounter() as counter:
                phase.updates[0].losses(parts, to_device(batch, torch.device("cuda")))
            torch.cuda.set_sync_debug_mode("error")
            try:
                phase.updates[0].losses(parts, to_device(batch, torch.device("cuda")))["codes"].total.backward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return counter.useful

    assert 0 < flops(0.0) < flops(0.1)  # Unfused attention also computes what it then masks.


@pytest.mark.filterwarnings("ignore:the model did not stop")
@pytest.mark.parametrize(
    ("stage", "precision", "tolerance"),
    [("zero2", "fp32", 0.01), ("zero1", "auto", 0.1), ("zero3", "auto", 0.1), ("zero3_offload", "auto", 0.1)],
)
def test_all_phases_on_gpus_give_the_cpus_losses(tmp_path, dataset, stage, precision, tolerance):
    path = xtts.write_config(tmp_path, dataset, **xtts.COMPARABLE, deepspeed=stage, precision=precision)
    expected, _, _ = plain_loop(*recipe_of(path))
    output = deepspeed(min(2, torch.cuda.device_count()), "--config", path, "batch.micro_seconds=2", env={})

    assert "cuda rank" in output
    assert values(tmp_path / "run", "loss") == [pytest.approx(step, rel=tolerance) for step in expected]
    export_run(tmp_path / "run", tmp_path / "voice")
    assert np.isfinite(dstts.load(tmp_path / "voice", device="cuda").speak("red").audio).all()


@pytest.mark.parametrize("model", [{}, styletts2.FINE_TUNING], ids=["scratch", "fine-tuning"])
@pytest.mark.parametrize(("stage", "precision", "tolerance"), [("zero2", "fp32", 0.02), ("zero3", "auto", 0.2)])
def test_styletts2_on_gpus_gives_the_cpus_losses(tmp_path, dataset, model, stage, precision, tolerance):
    path = styletts2.write_config(
        tmp_path, dataset, **styletts2.comparable(model), deepspeed=stage, precision=precision
    )
    expected, _, _ = plain_loop(*recipe_of(path))
    output = deepspeed(min(2, torch.cuda.device_count()), "--config", path, env={})

    assert "cuda rank" in output
    assert values(tmp_path / "run", "loss") == [pytest.approx(step, rel=tolerance) for step in expected]
    export_run(tmp_path / "run", tmp_path / "voice")
    assert np.isfinite(dstts.load(tmp_path / "voice", device="cuda").speak("red").audio).all()


@pytest.mark.filterwarnings("ignore:the model did not stop")
@pytest.mark.parametrize("stage", ["zero2", "zero3"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.01), ("auto", 0.1)])
def test_the_tacotrons_and_wavernn_on_gpus_give_the_cpus_losses(tmp_path, dataset, stage, precision, tolerance):
    for family in tacotrons.FAMILIES:
        model = {"dropout": 0} | ({"mels_from": str(tmp_path / "tacotron2/voice")} if family == "wavernn" else {})
        keys = {"deepspeed": releasing_zero3(tmp_path) if stage == "zero3" else stage, "model": model}
        keys["precision"] = precision
        path = tacotrons.write_config(tmp_path / family, dataset, family, optimizers={family: {"eps": 1e-4}}, **keys)
        expected, _, _ = plain_loop(*recipe_of(path))
        assert "cuda rank" in deepspeed(min(2, torch.cuda.device_count()), "--config", path, env={})
        assert values(tmp_path / family / "run", "loss") == [pytest.approx(step, rel=tolerance) for step in expected]
        export_run(tmp_path / family / "run", tmp_path / family / "voice")
    for family in ("tacotron2", "tacotron"):
        model = dstts.load(tmp_path / family / "voice", device="cuda", vocoder=tmp_path / "wavernn/voice")
        assert np.isfinite(model.speak("red").audio).all()


@pytest.mark.parametrize(("stage", "precision", "tolerance"), [("zero2", "fp32", 0.02), ("zero3", "auto", 0.2)])
def test_kokoro_on_gpus_gives_the_cpus_losses_and_speaks(tmp_path, dataset, stage, precision, tolerance):
    model, phases = {"base": str(kokoro.write_base(tmp_path / "base"))}, list(map(styletts2.steady, kokoro.PHASES))
    optimizers = {name: {"eps": 1e-2} for name in kokoro.COMPONENTS}
    keys = {"model": model, "phases": phases, "optimizers": optimizers, "deepspeed": stage, "precision": precision}
    path = kokoro.write_config(tmp_path, dataset, **keys)
    expected, _, _ = plain_loop(*recipe_of(path))
    assert "cuda rank" in deepspeed(min(2, torch.cuda.device_count()), "--config", path, env={})
    assert values(tmp_path / "run", "loss")[0] == pytest.approx(expected[0], rel=tolerance, abs=0.02)
    export_run(tmp_path / "run", tmp_path / "voice")
    assert np.isfinite(dstts.load(tmp_path / "voice", device="cuda").speak("red").audio).all()

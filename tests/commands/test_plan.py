"""Test the step counts, disk space, timing and advice of `dstts plan`. test_plan_memory.py measures its memory."""

import json
import math

import pytest
import torch

from dstts.errors import UserError
from dstts.tools.plan import Hardware, make_plan
from dstts.tools.plan.budget import GB, ZeroConfig, rank_memory
from dstts.tools.plan.fake_tensors import FakeTensors
from dstts.tools.plan.timing import Work, step_time
from dstts.trainer.components import ComponentSize
from dstts.trainer.sampler import Assignment
from tests.support import xtts
from tests.support.commands import command

GPT_ONLY = [{"name": "pretrain", "steps": 2, "freeze": ["vocoder", "aligner"]}]


def gpus(count, gigabytes=80, bandwidth=12):
    return Hardware(count, gigabytes, tflops=100, bandwidth=bandwidth, on_gpu=True)


def test_it_foresees_the_updates_and_the_disk_and_creates_nothing(tmp_path, dataset, trained_run):
    path = xtts.write_config(tmp_path, dataset, save={"every": 1, "keep": 99})
    plan = json.loads(command("dstts", "plan", "--config", path, "--gpus", 2, "--gpu-memory", 24, "--json", env={}))
    assert [(phase["name"], phase["steps"]) for phase in plan["phases"]] == [(name, 2) for name in xtts.PHASES]
    tensors = {file.stat().st_ino: file.stat().st_size for file in trained_run.glob("step-*/*/*.safetensors")}
    native = sum(file.stat().st_size for file in trained_run.glob("step-*/*/*/*.pt"))
    assert plan["disk"]["peak"] == pytest.approx(sum(tensors.values()) + native, rel=0.3)
    assert not (tmp_path / "run").exists()


@pytest.fixture
def wide(tmp_path, dataset):
    """Write the config of a model with two billion parameters, none of which is ever allocated."""
    return xtts.write_config(tmp_path, dataset, phases=GPT_ONLY, model={"gpt": {"width": 8192, "heads": 64}})


def test_each_stage_saves_memory_and_the_fastest_that_fits_is_recommended(wide):
    roomy = make_plan(wide, [], gpus(8))
    used = {name: each.device for name, each in roomy.phases[0].memory.items()}
    assert used["zero1"] > used["zero2"] > used["zero2_offload"]
    assert used["zero2"] > used["zero3"] > used["zero3_offload"]
    assert (roomy.recommended.deepspeed, roomy.recommended.activation_checkpointing) == ("zero2", False)

    tight = make_plan(wide, [], gpus(8, gigabytes=used["zero2"] / GB))
    assert tight.recommended != roomy.recommended
    assert tight.recommended_peak.device < used["zero2"]
    assert "No setting fits" in make_plan(wide, [], gpus(8, gigabytes=1)).as_text()


def test_frozen_weights_are_held_once_while_zero2_builds_its_flat_buffer():
    size = ComponentSize(total=GB, trained=0, state_kinds=2, sharded=True, tensors=1, at_once=0)
    zero = ZeroConfig.of({"zero_optimization": {"stage": 2}}, on_gpu=True)
    held = rank_memory({"lm": size}, zero, 1, 2, 0, True, False)
    assert held.device == held.at_rest


def test_auto_is_expected_to_take_a_whole_share_or_what_fits(wide):
    auto = ["batch={clips: 512, micro_seconds: auto}"]
    (roomy,) = make_plan(wide, auto, gpus(8, gigabytes=1000)).phases
    assert roomy.seconds_of_audio < roomy.expected_micro_seconds["zero2"] < 1.5 * roomy.seconds_of_audio

    tight = make_plan(wide, auto, gpus(8, gigabytes=roomy.memory["zero2"].device / GB))
    sizes = tight.phases[0].expected_micro_seconds
    assert sizes["zero2"] < sizes["zero3_offload"] == roomy.expected_micro_seconds["zero2"]
    assert f"({sizes['zero2']:g} s)" in tight.as_text()
    assert "micro_seconds" not in str(tight.recommended)


def test_fake_tensors_are_counted_while_they_live_and_views_are_not():
    with FakeTensors() as mode:
        weight = torch.empty(1000, 3000, requires_grad=True)
        mode.measure([weight])
        for _ in range(2):  # The second time, the shapes are remembered.
            doubled = 2 * weight
            hidden = (torch.ones(10**5, 1000) @ doubled).relu_().T.contiguous()
            assert hidden.shape == (3000, 10**5)
            del hidden, doubled
    activations = 4 * 10**5 * (1000 + 2 * 3000)
    assert mode.peak == (activations + weight.nbytes, activations)


def test_too_little_work_for_the_link_gets_a_warning(wide):
    plan = make_plan(wide, [], gpus(8))
    (phase,) = plan.phases
    clips = math.ceil(4 * phase.communication_seconds / phase.compute_seconds)
    assert f"Raise the batch's size with batch.clips={clips} " in plan.warnings()[0]
    assert not make_plan(wide, [], gpus(8, bandwidth=1e6)).warnings()


@pytest.mark.parametrize(
    ("stage", "arithmetic", "on_gpu", "sent", "total"),
    [(2, 30, True, 5, 31.5), (2, 3, True, 5, 6), (2, 30, False, 5, 35), (1, 30, True, 5, 35), (3, 3, True, 8, 8)],
)
def test_communication_hides_behind_the_passes_that_it_can_overlap(stage, arithmetic, on_gpu, sent, total):
    """Time two micro-batches on each of two ranks. Sending half of the gradients takes 2 s, and of the weights 1 s."""
    size = ComponentSize(total=1000, trained=1000, state_kinds=2, sharded=True, tensors=0, at_once=0)
    zero = ZeroConfig.of({"zero_optimization": {"stage": stage, "reduce_bucket_size": 250}}, on_gpu)
    time = step_time({"gpt": size}, zero, Work(arithmetic, arithmetic, 2), 2, 2, 1000, on_gpu)
    assert (time.communication, time.total) == pytest.approx((sent, total))


def test_a_round_lasts_as_long_as_its_slowest_micro_batch():
    dealt = [[Assignment((0,)), Assignment((2,))], [Assignment((1,)), Assignment((2,), weight=0)]]
    assert Work.of([([6, 4, 2], dealt)], speeds=[2, 2], flops=sum) == Work(even=3, actual=4, micro_batches=2)


def test_recomputing_costs_most_of_another_forward_pass(wide):
    (kept,) = make_plan(wide, [], gpus(8)).phases
    (recomputed,) = make_plan(wide, ["activation_checkpointing=true"], gpus(8)).phases
    assert 1.1 < recomputed.compute_seconds / kept.compute_seconds < 4 / 3


def test_without_a_gpu_it_asks_for_the_memory():
    with pytest.raises(UserError, match="--gpu-memory"):
        Hardware.described(1, None, 100, 12, cpu=True)

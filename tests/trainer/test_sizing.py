"""Test `batch.micro_seconds: auto`, and the division of a batch among devices of different speeds."""

import os
import random
import re
import resource
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import torch

from dstts.api.plain_loop import plain_loop
from dstts.api.spec import Recipe
from dstts.api.testing import assert_matches_plain_loop
from dstts.config.schema import BatchSize, PhaseConfig, validate_settings
from dstts.errors import ConfigError
from dstts.trainer.perf.headroom import CPU_FLOPS, free_in_cgroups, safe_growth
from dstts.trainer.sampler import ClipStream
from dstts.trainer.schedule import PlannedPhase
from dstts.trainer.shares import measure_shares
from dstts.trainer.sizing import MicroBatchSearch, MicroBatchSizes
from tests.support import toy
from tests.support.ranks import run_ranks
from tests.support.toy_run import train

MB = 2**20
CLOCK = []
AUTO = {"clips": 40, "micro_seconds": "auto"}  # about 60 s for each of two ranks
# With activation checkpointing a rank maps each large tensor anew, so a limit on its addresses holds.
LIMITED = {"batch": AUTO, "deepspeed": "zero3", "activation_checkpointing": True}


def train_with(burden, config):
    """Train the toy family with a loss function that calls `burden(rank, seconds of audio)` in each micro-batch."""
    honest = toy.generator_losses

    def losses(parts, batch):
        burden(int(os.environ["RANK"]), len(batch.x))
        return honest(parts, batch)

    toy.generator_losses = losses
    train(config)


def little_memory_on_rank_1(rank, seconds):
    if rank == 1 and resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 480 * MB, resource.RLIM_INFINITY))
    torch.ones(seconds * 12 * MB if rank == 1 else 0, dtype=torch.uint8)


def slow_on_rank_1(rank, seconds):
    """Make rank 1 slower on a simulated clock, since the machine's load would drown a real difference."""
    from dstts.trainer import trial

    CLOCK.append(seconds * (0.004 if rank == 1 else 0.001))
    trial.time = SimpleNamespace(perf_counter=lambda: sum(CLOCK))


def slow_on_another_kind(rank, seconds):
    torch.set_num_threads(2 - rank)
    slow_on_rank_1(rank, seconds)


def chosen_sizes(output):
    return [float(size) for size in re.findall(r"chose batch.micro_seconds=([\d.]+)", output)]


def assert_same_result(config):
    expected = plain_loop(config, toy.recipe(config), toy.CORPUS)
    assert_matches_plain_loop(config.run_dir, expected, loss_tolerance=1e-5, update_tolerance=1e-4)


def test_each_phase_gets_what_fits_the_rank_with_the_least_memory(tmp_path):
    phases = [{"steps": 2, "batch": batch} for batch in ({}, {"clips": 2}, {"clips": 5, "micro_seconds": 7})]
    config = toy.config(tmp_path, phases, **LIMITED)
    limited, whole = chosen_sizes(output := run_ranks(2, train_with, little_memory_on_rank_1, config).output)
    assert 8 <= limited <= 23  # Half of the 480 MB holds 20 s.
    assert f"={whole:g}: 1 micro-batch(es)" in output
    assert output.count("tried toy") == 2  # The trial is off, and the last phase has a number.
    assert_same_result(config)

    greedy = toy.config(tmp_path / "greedy", [{}], **LIMITED | {"batch": AUTO | {"micro_seconds": 99}})
    assert "ran out of memory" in run_ranks(2, train_with, little_memory_on_rank_1, greedy, check=False).output


def test_a_slower_kind_of_device_gets_less(tmp_path):
    config = toy.config(tmp_path, [{"steps": 2}], batch=AUTO)
    output = run_ranks(2, train_with, slow_on_another_kind, config).output
    assert "measured batch.shares=[1,0.25]" in output
    assert_same_result(config)


@pytest.mark.parametrize(("burden", "shares"), [(slow_on_rank_1, None), (slow_on_another_kind, [1, 1])])
def test_devices_of_one_kind_and_given_shares_are_not_measured(tmp_path, burden, shares):
    config = toy.config(tmp_path, [{"steps": 1}], batch=AUTO | {"shares": shares})
    output = run_ranks(2, train_with, burden, config).output
    assert "measured" not in output
    assert "1 micro-batch(es)" in output


@pytest.mark.parametrize(
    ("slowness", "fixed", "expected"), [(4, 0, 0.25), (2, 50, 0.5), (1.05, 0, None), (3, 10_000, None)]
)
def test_shares_follow_the_speeds_whatever_a_step_costs_besides(slowness, fixed, expected):
    def time_turn(kind, clips):
        return fixed + len(clips) * (slowness if kind == "slow" else 1)

    shares = measure_shares(["fast", "slow", "fast"], list(range(100)), lambda clip: 1, time_turn)
    assert shares == (expected and pytest.approx((1, expected, 1), abs=0.06))


MEMORY = {
    "packed": sum,
    "padded": lambda lengths: len(lengths) * max(lengths),
    "cropped": lambda lengths: 10 * len(lengths),
    "attention": lambda lengths: len(lengths) * max(lengths) ** 2 / 20,
}


def sizes_of(batch, ranks, norm_clips=None, **place):
    generator = random.Random(0)
    stream = ClipStream([min(25, 1 + generator.expovariate(0.25)) for _ in range(500)], seed=0)
    phase = replace(PlannedPhase(0, PhaseConfig(name="any"), batch, 0, 20, 0), **place)
    return stream, MicroBatchSizes(stream, phase, Recipe({}, (), 1.5, norm_clips), ranks)


@pytest.mark.parametrize("kind", MEMORY)
@pytest.mark.parametrize(
    ("free", "shares", "norm_clips"), [([400, 400], None, None), ([900, 300], (1, 0.5), None), ([600, 900], None, 8)]
)
def test_no_probe_runs_out_of_memory_and_the_last_fills_much_of_it(kind, free, shares, norm_clips):
    stream, sizes = sizes_of(BatchSize(clips=256), 2, norm_clips)
    filled = {}

    def probe(size):
        piles = [
            [[stream.seconds[clip] for clip in pile] for pile in sizes.largest(size).clips_by_micro_batch(r)]
            for r in (0, 1)
        ]
        used = [20 + max(map(MEMORY[kind], own)) for own in piles]
        filled[size] = max(own / room for own, room in zip(used, free, strict=True))
        return [safe_growth(room, own, 0, on_gpu=True) for own, room in zip(used, free, strict=True)]

    size = MicroBatchSearch(sizes, probe).largest_that_fits(shares)
    assert 0.5 < filled[size] <= max(filled.values()) <= 0.8
    assert len(filled) <= 6, filled
    assert shares or size.seconds < 1.25 * sizes.largest(size).loads[0].seconds  # No more is allowed than was tried.


def test_with_room_to_spare_two_probes_find_one_size_wherever_the_run_stands():
    def search(**place):
        _, sizes = sizes_of(BatchSize(clips=16), 3, **place)
        probed = []
        size = MicroBatchSearch(sizes, lambda size: probed.append(size) or [1000] * 3).largest_that_fits(None)
        assert (len(probed), sizes.largest(size).micro_batches) == (2, 1)
        return size

    assert search() == search(steps=1, cursor=160)


def test_a_probe_that_overshoots_is_not_kept_and_single_clips_are_the_last_resort():
    _, sizes = sizes_of(BatchSize(clips=64), 1)
    size = MicroBatchSearch(sizes, lambda size: [1000 if size.seconds < 100 else 0.9]).largest_that_fits(None)
    assert 50 < size.seconds < 100
    size = MicroBatchSearch(sizes, lambda size: [-1]).largest_that_fits(None)
    assert sizes.largest(size).micro_batches == 64


def test_a_cpu_stops_at_a_size_that_it_finishes_in_time():
    assert safe_growth(10**12, 1, CPU_FLOPS / 3, on_gpu=False) == 3


@pytest.mark.parametrize(
    ("membership", "mount", "names"),
    [
        ("0::/job/step", ".", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/job/step\n0::/",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_the_limit_of_a_cgroup_above_counts_and_its_idle_cache_is_free(tmp_path, membership, mount, names):
    (tmp_path / "cgroup").write_text(membership)
    for group, limit in {"job/step": "max" if mount == "." else 2**62, "job": 1000}.items():
        (folder := tmp_path / mount / group).mkdir(parents=True, exist_ok=True)
        for name, text in {names[0]: limit, names[1]: 700, "memory.stat": f"anon 500\n{names[2]} 150"}.items():
            (folder / name).write_text(f"{text}\n")
    assert min(free_in_cgroups(tmp_path, tmp_path / "cgroup")) == 450


@pytest.mark.parametrize("wrong", [0, "most", [30], float("inf")])
def test_a_size_is_a_number_or_auto(wrong):
    with pytest.raises(ConfigError, match="micro_seconds: give a number above 0 or `auto`, not"):
        validate_settings(BatchSize, {"micro_seconds": wrong})

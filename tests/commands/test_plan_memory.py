"""Test the memory estimates of `dstts plan` against the bytes that torch really allocates in training."""

import gc
import json
import os
from functools import partial
from itertools import accumulate
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from torch.profiler import profile

from dstts import run
from dstts.api.testing import RELEASING, recipe_of
from dstts.tools.plan import Hardware
from dstts.tools.plan.budget import PROCESS
from dstts.tools.plan.estimator import Setting, estimating
from dstts.trainer.components import recompute_blocks
from dstts.trainer.engine.optimizer import SteeredOptimizer
from dstts.trainer.sampler import draw
from tests.support import llm
from tests.support.xtts import train

TWO_CPU_RANKS = Hardware(2, 100, on_gpu=False)


@pytest.fixture(scope="module")
def config(tmp_path_factory, dataset):
    """Write the config of a language model whose three million parameters outweigh every other tensor."""
    folder = tmp_path_factory.mktemp("memory")
    base = llm.write_base(folder / "base", hidden_size=256, intermediate_size=768, num_hidden_layers=4)
    return llm.write_config(
        folder,
        dataset,
        base,
        llm.write_mimi(folder / "mimi"),
        save={"deepspeed": "never"},
        phases=[{"name": "train", "steps": 2}],
    )


def live_bytes():
    """Add up the storages of all the tensors that this process holds, and of their gradients."""
    gc.collect()
    tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor) and not each.is_meta]
    tensors += [each.grad for each in tensors if each.is_leaf and each.grad is not None]
    return sum({each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}.values())


def train_and_measure(folder, arguments):
    """Train as one rank, and record the bytes that it holds when the gradients are ready for an optimizer step."""
    prepare = SteeredOptimizer.prepare

    def measure(optimizer, settings):
        (folder / f"rank-{os.environ['RANK']}").write_text(str(live_bytes()))
        prepare(optimizer, settings)

    with patch.object(SteeredOptimizer, "prepare", measure):
        run.main(arguments)


@pytest.mark.parametrize(
    ("stage", "keys"),
    [
        (2, "precision=bf16"),
        (3, "precision=fp32"),
        pytest.param(3, "precision=bf16", marks=pytest.mark.slow),
        pytest.param(2, "precision=fp32 model.lora.rank=16", marks=pytest.mark.slow),
    ],
)
def test_a_rank_holds_the_planned_bytes_of_weights_gradients_and_optimizer_state(tmp_path, config, stage, keys):
    deepspeed = str(tmp_path / "deepspeed.json")
    zero = {"stage": stage, "reduce_bucket_size": 10_000, **RELEASING}  # The usual bucket would outweigh this model.
    Path(deepspeed).write_text(json.dumps({"zero_optimization": zero}))
    overrides = [f"run_dir={tmp_path / 'run'}", f"deepspeed={deepspeed}", *keys.split()]
    with estimating(config, overrides, TWO_CPU_RANKS) as estimator:
        planned = estimator.memory(estimator.workload.phases[0], Setting(deepspeed, False), None).at_rest - PROCESS
    train(config, *overrides, ranks=2, main=partial(train_and_measure, tmp_path))
    # Rank 0 also maps the frozen weights from their file, to write them into checkpoints.
    assert int((tmp_path / "rank-1").read_text()) == pytest.approx(planned, rel=0.01)


def peak_allocation(work):
    """Return the most bytes that a function has allocated at any one time, as torch's profiler counts them."""
    with profile(profile_memory=True) as profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("mixed", [False, True])
def test_a_micro_batch_allocates_the_planned_activations(config, recompute, mixed):
    """Test how the plan extrapolates from the two clips that it traces to many, of one length or of mixed lengths."""
    _, recipe, corpus = recipe_of(config)
    (phase,) = recipe.phases
    clips = list(range(corpus.training_clips))
    clips = 2 * clips if mixed else 8 * [max(clips, key=corpus.seconds.__getitem__)]
    draws, shared = draw(clips, 0, 1)
    codes = phase.features["codes"]
    batch = phase.plan(draws, shared, {"codes": lambda clip: codes.blank(codes.load(clip))}).load(draws)
    model = recipe.components["lm"].build()
    if recompute:
        recompute_blocks(model, recipe.components["lm"])
    model(batch).backward()  # The plan does not count the gradients as activations, so allocate them first.

    measured = peak_allocation(lambda: model(batch).backward())

    with estimating(config, [], TWO_CPU_RANKS) as estimator:
        cost = estimator.workload.cost(0, recompute, torch.float32)
    planned = cost.activation_bytes([corpus.seconds[clip] for clip in clips])
    assert 0.99 < planned / measured < (1.15 if mixed else 1.02)  # It errs on the safe side for short clips.

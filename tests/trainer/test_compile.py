"""Test that compiled transformers train like eager ones, and are not compiled again for each length or layer."""

import json
import os
from functools import partial
from unittest.mock import patch

import pytest
import torch
from torch._dynamo.utils import counters
from torch.multiprocessing.reductions import StorageWeakRef

from dstts import run
from dstts.api.testing import releasing_zero3
from dstts.trainer.engine.zero import Engine
from dstts.trainer.step import Stepper
from tests.support import kokoro, llm, styletts2, xtts
from tests.support.results import values

pytestmark = pytest.mark.slow
STEPS = 5


def llm_config(folder, dataset, lora=None, **keys):
    base = llm.write_base(folder / "base", num_hidden_layers=4)
    phase = {"name": "train", "steps": STEPS, "lr": 0.01, "schedule": "constant"}
    codec = llm.write_mimi(folder / "mimi")
    return llm.write_config(folder, dataset, base, codec, model={"lora": lora}, phases=[phase], **keys)


def xtts_config(folder, dataset, **keys):
    phase = {"name": "pretrain", "steps": STEPS, "freeze": ["vocoder", "aligner"]}
    return xtts.write_config(folder, dataset, phases=[phase], **keys)


def kokoro_config(folder, dataset, **keys):
    model = {"base": str(kokoro.write_base(folder / "base", {"af_heart": 3}))}
    phase = styletts2.steady("tune", steps=STEPS, freeze=["decoder"])
    return kokoro.write_config(folder, dataset, model=model, phases=[phase], **keys)


def styletts2_config(folder, dataset, **keys):
    phase = styletts2.steady("diffusion", steps=STEPS, losses={"generator": 0, "slm_features": 0, "mel": 0})
    optimizers = {name: {"eps": 1e-3} for name in styletts2.COMPONENTS}
    phases = [styletts2.steady("stage1", steps=1), phase]
    return styletts2.write_config(folder, dataset, phases=phases, optimizers=optimizers, **keys)


def train_and_count(folder, arguments):
    """Train, and record the number of compiled graphs and of unreleased ZeRO-3 weights after each step."""
    torch.compiler.set_stance(force_backend="aot_eager")  # It traces both passes as Inductor does, but emits no code.
    records = []
    gathered = []
    unreleased = []

    def watch_weights(block, *_):
        gathered.extend(StorageWeakRef(each.untyped_storage()) for each in block.parameters())

    def gather_whole(engine, blocks, real=Engine.gather_whole):
        real(engine, blocks)
        for block in blocks if engine.engine.zero_optimization_stage() == 3 else ():
            block.register_forward_pre_hook(watch_weights)

    def backward(engine, *arguments, real=Engine.backward):
        unreleased.append(sum(not storage.expired() for storage in gathered))
        real(engine, *arguments)

    def step(*arguments, real=Stepper.step):
        result = real(*arguments)
        records.append({"graphs": counters["stats"]["unique_graphs"], "unreleased": max(unreleased, default=0)})
        return result

    with patch.multiple(Engine, gather_whole=gather_whole, backward=backward), patch.object(Stepper, "step", step):
        run.main(arguments)
    (folder / f"records-{os.environ['RANK']}.json").write_text(json.dumps(records))


@pytest.mark.parametrize(
    ("write_config", "stage", "recompute", "graphs"),
    [
        (llm_config, 3, False, 4),
        (partial(llm_config, lora={"rank": 2}), 3, True, 4),  # The first layer's input needs no gradient.
        (xtts_config, 3, False, 2),
        (kokoro_config, 2, False, 1),
        (styletts2_config, 3, False, 2),
    ],
    ids=["llm", "llm-lora", "xtts", "kokoro", "styletts2"],
)
def test_compiling_keeps_the_result_and_happens_once(tmp_path, dataset, write_config, stage, recompute, graphs):
    deepspeed = releasing_zero3(tmp_path) if stage == 3 else "zero2"
    path = write_config(tmp_path, dataset, deepspeed=deepspeed, activation_checkpointing=recompute)
    ranks = 2 if stage == 3 else 1
    xtts.train(path, f"run_dir={tmp_path / 'eager'}", ranks=ranks)
    xtts.train(path, "compile=true", ranks=ranks, main=partial(train_and_count, tmp_path))
    for kind in ("loss", "grad_norm"):
        expected = values(tmp_path / "eager", kind)
        assert len(expected) >= STEPS
        assert values(tmp_path / "run", kind) == [pytest.approx(step, rel=1e-4) for step in expected]
    records = json.loads((tmp_path / "records-0.json").read_text())
    # A phase's first step is not compiled.
    assert 0 < records[1 - STEPS]["graphs"] == records[-1]["graphs"] <= graphs, records
    assert records[-1]["unreleased"] == 0

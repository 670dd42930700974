"""Test the speed metrics and the optimisations of a training step, without depending on any measured time."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dstts import run
from dstts.api.plain_loop import uncached_feature
from dstts.api.spec import Loss
from dstts.api.testing import recipe_of
from dstts.nn.packed_attention import Packing
from dstts.storage.checkpoint import newest_checkpoint
from dstts.tools.bench import Parity, run_bench
from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.engine import ds_config, reduction
from dstts.trainer.engine.tape import Tape
from dstts.trainer.internals import TorchDispatchMode, collectives_begun
from dstts.trainer.perf.flops import FlopCounter
from dstts.trainer.perf.speed import Speedometer
from dstts.trainer.sampler import draw
from dstts.trainer.step import Stepper
from tests.support import xtts
from tests.support.commands import ON_CPU
from tests.support.ranks import run_ranks
from tests.support.results import values

GPT_ONLY = {"name": "pretrain", "steps": 3, "freeze": ["vocoder", "aligner"]}


@pytest.mark.parametrize("name", xtts.PHASES)
def test_the_count_from_the_forward_pass_is_torchs_count_of_both_passes(tmp_path, dataset, name):
    _, recipe, _ = recipe_of(xtts.write_config(tmp_path, dataset, phases=[{"name": name}]))
    phase = recipe.phases[0]
    modules = {name: component.build() for name, component in recipe.components.items()}
    draws, shared = draw(range(4), seed=0, step=1)
    batch = phase.plan(
        draws, shared, {key: uncached_feature(each, modules) for key, each in phase.features.items()}
    ).load(draws)
    for update in phase.updates:
        with FlopCounterMode(display=False) as theirs, sdpa_kernel(SDPBackend.MATH):
            with FlopCounter() as ours:
                terms = update.losses(SimpleNamespace(**modules), batch)
            sum(term.total for term in terms.values() if isinstance(term, Loss)).backward()
        # Torch also counts the half of causal attention that is masked.
        assert ours.total == pytest.approx(theirs.get_total_flops(), rel=0.02)


def test_padding_is_counted_apart():
    packing = Packing.of([8, 6])
    qkv = torch.randn(14, 3, 2, 4)
    with FlopCounter() as exact:
        packing.row_by_row(qkv)
    with FlopCounter() as padded:
        packing.bucketed(qkv)
    assert exact.total == exact.useful == padded.useful == 2 * 8 * (8 * 8 + 6 * 6)
    assert padded.total == 2 * 8 * (8 * 8 + 8 * 8)


def test_useful_work_is_the_same_with_a_filler_and_with_recomputation(tmp_path, dataset):
    def first_step(name, ranks, **keys):
        path = xtts.write_config(tmp_path / name, dataset, phases=[GPT_ONLY], batch={"clips": 1}, **keys)
        xtts.train(path, ranks=ranks)
        line = json.loads((tmp_path / name / "run/metrics.jsonl").read_text().splitlines()[0])
        return line["speed/flops_per_second"] * line["step_seconds"], line

    (alone, one) = first_step("one", 1)
    (shared, two) = first_step("two", 2, activation_checkpointing=True)
    assert shared == pytest.approx(alone)
    assert one["speed/padding"] < 0.1 < 0.5 <= two["speed/padding"]
    assert one["speed/communication_wait"] == 0 < two["speed/communication_wait"] < 1


def train_and_count_collectives(path):
    step = Stepper.step

    def counted(*arguments):
        before = collectives_begun()
        result = step(*arguments)
        (path.parent / "collectives").write_text(f"{collectives_begun() - before}")
        return result

    Stepper.step = counted
    run.main(["--config", str(path)])


def test_zero1_and_the_data_parallel_parts_reduce_once_however_many_micro_batches_there_are(tmp_path, dataset):
    def collectives(micro_seconds):
        batch = {"clips": 6, "micro_seconds": micro_seconds}
        phases = [{"name": "joint", "steps": 1}]
        path = xtts.write_config(tmp_path / str(micro_seconds), dataset, deepspeed="zero1", batch=batch, phases=phases)
        run_ranks(2, train_and_count_collectives, path)
        return int((path.parent / "collectives").read_text())

    assert collectives(0.1) == collectives(60) > 0


def train_and_list_events(path):
    """Record the last step's reads of tensor values, starts of reductions, and weight gradients, in order."""
    events = []
    arrived = Speedometer.data_arrived
    start_sum = Ranks.start_sum
    tolist = torch.Tensor.tolist
    step = Stepper.step
    figures = Speedometer.figures

    class Reads(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.overloadpacket.__name__ in ("_local_scalar_dense", "nonzero", "equal"):
                events.append("read")
            return function(*args, **kwargs or {})

    def begin(meter):
        arrived(meter)
        events.clear()

    def watched(stepper, *arguments):
        for name, part in stepper.parts.items():
            for weight in part.trained.values():
                weight.register_hook(lambda _, name=name: events.append(name))
        with Reads():
            return step(stepper, *arguments)

    def end(*arguments):
        line = figures(*arguments)
        (path.parent / "events").write_text(json.dumps(events))
        return line

    def started(ranks, tensor, owner=None):
        events.append(f"{'all' if owner is None else 'owner'} {len(tensor)}")
        return start_sum(ranks, tensor, owner)

    reduction.REPLICA_BUCKET = ds_config.CPU_BUCKET = 10_000
    torch.Tensor.tolist = lambda tensor: events.append("read") or tolist(tensor)
    Speedometer.data_arrived = begin
    Speedometer.figures = end
    Stepper.step = watched
    Ranks.start_sum = started
    run.main(["--config", str(path)])


def test_under_zero2_gradients_leave_during_the_backward_pass_and_the_host_waits_twice(tmp_path, dataset):
    phases = [{"name": "pretrain", "steps": 2, "freeze": ["aligner", "speaker_encoder"]}]
    path = xtts.write_config(tmp_path, dataset, batch={"clips": 4, "micro_seconds": 0.1}, phases=phases, trial=False)
    run_ranks(2, train_and_list_events, path)
    events = json.loads((tmp_path / "events").read_text())
    assert events.count("read") == 2

    _, recipe, _ = recipe_of(path)
    for name, kind, passes in (("gpt", "owner ", 2), ("vocoder", "all ", 1)):
        sent = {at: int(event.removeprefix(kind)) for at, event in enumerate(events) if event.startswith(kind)}
        assert sum(sent.values()) == passes * sum(map(torch.numel, recipe.components[name].build().parameters()))
        assert sum(events[at - 1] == name for at in sent) > passes  # more often than at the end of each
        assert name not in events[max(sent) :]


def train_and_count_compilations(path):
    torch.compiler.set_stance(force_backend=(counter := CompileCounter()))  # Torch's own backend needs a C++ compiler.
    run.main(["--config", str(path), "compile=true"])
    (path.parent / "compilations").write_text(f"{counter.frame_count}")


def test_compiling_keeps_the_result_and_is_not_repeated_for_each_length_or_layer(tmp_path, dataset):
    keys = {"phases": [GPT_ONLY | {"steps": 6}], "activation_checkpointing": True}
    xtts.train(xtts.write_config(tmp_path / "eager", dataset, **keys))
    run_ranks(1, train_and_count_compilations, xtts.write_config(tmp_path, dataset, **keys))
    assert values(tmp_path / "run", "loss") == [pytest.approx(step) for step in values(tmp_path / "eager/run", "loss")]
    assert (tmp_path / "compilations").read_text() == "4"  # two methods, for training and for evaluation


def test_the_generator_runs_once_and_a_read_only_part_gets_no_weight_gradient(tmp_path, dataset):
    path = xtts.write_config(tmp_path, dataset, phases=[{"name": "slm_adversarial", "steps": 1}])
    run_ranks(1, train_and_list_calls, path)
    calls = json.loads((tmp_path / "calls").read_text())
    # By name: whether its weights would get a gradient, at each call.
    assert calls["gpt"] == calls["vocoder"] == [True]
    assert calls["discriminators"] == calls["slm"] == [False, False, True]


def train_and_list_calls(path):
    call = Tape._call
    calls = defaultdict(list)

    def listed(tape, name, /, *args, **kwargs):
        if torch.is_grad_enabled():
            calls[name].append(any(weight.requires_grad for weight in tape._parts[name].module.parameters()))
        return call(tape, name, *args, **kwargs)

    Tape._call = listed
    run.main(["--config", str(path)])
    (path.parent / "calls").write_text(json.dumps(calls))


def test_bench_needs_no_config_tells_all_in_its_json_and_leaves_nothing_behind(tmp_path):
    line = [Path(sys.executable).with_name("dstts"), "bench", "--json", "--ranks=2", "--steps=1", "batch.seconds=12"]
    output = subprocess.run(line, cwd=tmp_path, env=os.environ | ON_CPU, check=True, stdout=subprocess.PIPE).stdout
    report = json.loads(output)
    assert (report["model"], report["ranks"], report["device"], report["precision"]) == ("tiny", 2, "CPU", "fp32")
    assert report["machine"]["versions"]["torch"] == version("torch") and report["machine"]["cores"] == os.cpu_count()
    assert str(tmp_path).encode() not in output
    for phase, parity, name in zip(report["phases"], report["parity"], xtts.PHASES, strict=True):
        assert phase["name"] == parity["name"] == name
        assert phase["audio_per_second"] > 0 < phase["micro_seconds"] and 0 <= phase["communication_wait"] <= 1
        assert parity["speedup"] > 0 <= parity["first_losses"] <= parity["losses"] < 0.01
    assert 0 < report["parity"][0]["first_gradient_norms"] < 1e-4  # The sums are taken in another order.
    assert not list(tmp_path.iterdir())


def test_bench_leaves_a_run_alone(tmp_path, dataset):
    xtts.train(path := xtts.write_config(tmp_path, dataset, phases=[GPT_ONLY]))
    before = newest_checkpoint(tmp_path / "run").manifest, (tmp_path / "run/metrics.jsonl").read_text()
    bench = run_bench(path, [], ranks=1, steps=2, parity=True)
    assert bench.phases[0].audio_per_second > 0 < bench.phases[0].save_share < 1 and bench.parity is None
    table = replace(bench, parity=[Parity("pretrain", 1.9, 2e-7, None, 3e-5)]).as_text().splitlines()
    assert table[0].startswith("tiny on 1 x CPU, zero2, fp32")
    assert table[-1].split() == ["pretrain", "1.90x", "2.0e-07", "-", "3.0e-05"]
    assert (newest_checkpoint(tmp_path / "run").manifest, (tmp_path / "run/metrics.jsonl").read_text()) == before
    assert sorted(each.name for each in tmp_path.iterdir()) == ["run", "run.yaml"]

"""The figures of speed, and what makes a step fast. Nothing here depends on how long anything takes."""

import json
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dstts import run
from dstts.api.plain_loop import computed
from dstts.api.spec import Loss
from dstts.api.testing import recipe_of
from dstts.errors import UserError
from dstts.families.xtts.networks.attention import Packing
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import newest_checkpoint
from dstts.tools.bench import run_bench
from dstts.train.engine.tape import Tape
from dstts.train.internals import collectives_begun
from dstts.train.perf.flops import FlopCounter
from dstts.train.sampler import draw
from dstts.train.step import Stepper
from tests.support import xtts
from tests.support.commands import command
from tests.support.ranks import run_ranks
from tests.support.results import values

GPT_ONLY = {"name": "pretrain", "steps": 3, "freeze": ["vocoder", "aligner"]}


@pytest.mark.parametrize("name", xtts.PHASES)
def test_the_count_from_the_forward_pass_is_torchs_count_of_both_passes(tmp_path, dataset, name):
    _, recipe, _ = recipe_of(xtts.write_config(tmp_path, dataset, phases=[{"name": name}]))
    phase, modules = recipe.phases[0], {name: component.build() for name, component in recipe.components.items()}
    draws, shared = draw(range(4), seed=0, step=1)
    batch = phase.plan(draws, shared, {key: computed(each, modules) for key, each in phase.features.items()}).load(
        draws
    )
    for update in phase.updates:
        with FlopCounterMode(display=False) as theirs, sdpa_kernel(SDPBackend.MATH):
            with FlopCounter() as ours:
                terms = update.losses(SimpleNamespace(**modules), batch)
            sum(term.total for term in terms.values() if isinstance(term, Loss)).backward()
        # Torch also counts the half of causal attention that is masked.
        assert ours.total == pytest.approx(theirs.get_total_flops(), rel=0.02)


def test_padding_is_counted_apart():
    packing, qkv = Packing.of([8, 6]), torch.randn(14, 3, 2, 4)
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

    (alone, one), (shared, two) = first_step("one", 1), first_step("two", 2, activation_checkpointing=True)
    assert shared == pytest.approx(alone)
    assert one["speed/padding"] < 0.1 < 0.5 <= two["speed/padding"]
    assert one["speed/communication_wait"] == 0 < two["speed/communication_wait"] < 1


def train_and_count_collectives(path):
    step = Stepper.step

    def counted(*arguments):
        before, result = collectives_begun(), step(*arguments)
        (path.parent / "collectives").write_text(f"{collectives_begun() - before}")
        return result

    Stepper.step = counted
    run.main(["--config", str(path)])


def test_zero1_and_the_data_parallel_parts_reduce_once_however_many_micro_batches_there_are(tmp_path, dataset):
    def collectives(micro_seconds):
        batch, phases = {"clips": 6, "micro_seconds": micro_seconds}, [{"name": "joint", "steps": 1}]
        path = xtts.write_config(tmp_path / str(micro_seconds), dataset, deepspeed="zero1", batch=batch, phases=phases)
        run_ranks(2, train_and_count_collectives, path)
        return int((path.parent / "collectives").read_text())

    assert collectives(0.1) == collectives(60) > 0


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


def test_compiling_is_refused_under_zero3(tmp_path, dataset):
    with pytest.raises(UserError, match=r"compile: ZeRO-3"):
        resolve_config(xtts.write_config(tmp_path, dataset, compile=True, deepspeed="zero3"))


def test_the_generator_runs_once_and_a_read_only_part_gets_no_weight_gradient(tmp_path, dataset):
    path = xtts.write_config(tmp_path, dataset, phases=[{"name": "slm_adversarial", "steps": 1}])
    run_ranks(1, train_and_list_calls, path)
    calls = json.loads((tmp_path / "calls").read_text())
    # By name: whether its weights would get a gradient, at each call.
    assert calls["gpt"] == calls["vocoder"] == [True]
    assert calls["discriminators"] == calls["slm"] == [False, False, True]


def train_and_list_calls(path):
    call, calls = Tape._call, defaultdict(list)

    def listed(tape, name, /, *args, **kwargs):
        if torch.is_grad_enabled():
            calls[name].append(any(weight.requires_grad for weight in tape._parts[name].module.parameters()))
        return call(tape, name, *args, **kwargs)

    Tape._call = listed
    run.main(["--config", str(path)])
    (path.parent / "calls").write_text(json.dumps(calls))


def test_bench_needs_no_config_and_leaves_nothing_behind(tmp_path):
    output = command("dstts", "bench", "--ranks", 2, "--steps", 1, "batch.seconds=20", cwd=tmp_path)
    assert "tiny on 2 x CPU, zero2, fp32" in output
    rows = [line.split() for line in output.splitlines()[-4:]]
    assert [row[0] for row in rows] == list(xtts.PHASES)
    assert all(float(row[1]) > 0 and all(0 <= float(share[:-1]) < 100 for share in row[2:7]) for row in rows)
    assert not list(tmp_path.iterdir())


def test_bench_leaves_a_run_alone(tmp_path, dataset):
    xtts.train(path := xtts.write_config(tmp_path, dataset, phases=[GPT_ONLY]))
    before = newest_checkpoint(tmp_path / "run").manifest, (tmp_path / "run/metrics.jsonl").read_text()
    (phase,) = run_bench(path, [], ranks=1, steps=2).phases
    assert phase.audio_per_second > 0 < phase.save_share < 1
    assert (newest_checkpoint(tmp_path / "run").manifest, (tmp_path / "run/metrics.jsonl").read_text()) == before
    assert sorted(each.name for each in tmp_path.iterdir()) == ["run", "run.yaml"]

"""Test each private name of torch and DeepSpeed that dstts uses. Run these before raising either's version bound."""

import ast
import json
import os
import re
import subprocess

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from dstts.api.spec import OptimizerSpec
from dstts.trainer import internals
from dstts.trainer.cluster import gloo
from dstts.trainer.cluster.supervision import supervise
from dstts.trainer.engine.optimizer import SteeredOptimizer, StepSettings
from tests.support.commands import CHECKOUT, ON_CPU, command
from tests.support.ranks import free_port, run_ranks

PUBLIC_DEEPSPEED = {"deepspeed", "deepspeed.utils"}
NAMED_TUPLES = {"_replace", "_make", "_asdict", "_fields"}


def private_uses(tree):
    own = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    own |= {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    own |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for path in (f"{module}.{each.name}" if module else each.name for each in node.names):
                if (path.startswith("torch") and "._" in path) or (
                    path.startswith("deepspeed") and path not in PUBLIC_DEEPSPEED
                ):
                    yield path
        elif isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            ours = node.attr in own | NAMED_TUPLES or ast.unparse(node.value) in ("self", "os", "sys")
            if not ours:
                yield ast.unparse(node)


def test_no_other_file_uses_a_private_name():
    found = {
        str(path.relative_to(CHECKOUT)): uses
        for path in (CHECKOUT / "dstts").rglob("*.py")
        if (uses := list(private_uses(ast.parse(path.read_text()))))
    }
    assert list(found) == ["dstts/trainer/internals.py"], found


def test_a_dispatch_mode_sees_operators():
    seen = []

    class Watch(internals.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    with Watch():
        torch.ones(2, 2) @ torch.ones(2, 3)
    assert "aten.mm.default" in seen


@pytest.mark.skipif(torch.__version__ < "2.11", reason="older torch has no causal kernel for packed rows")
def test_packed_attention_goes_through_the_operator_that_is_counted():
    from torch.nn.attention.varlen import varlen_attn

    seen = []

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    with FakeTensorMode():
        rows = torch.empty(10, 2, 8, dtype=torch.bfloat16, device="cuda")
        bounds = torch.empty(3, dtype=torch.int32, device="cuda")
        with Watch():
            varlen_attn(rows, rows, rows, bounds, bounds, 6, 6)
    operator = internals.packed_attention_operator()
    assert {operator, operator.default} & set(seen)


def test_tensors_are_scaled_in_place():
    tensors = [torch.ones(2), torch.full((3,), 4.0)]
    internals.scale_in_place(tensors, 0.5)
    assert torch.cat(tensors).tolist() == [0.5, 0.5, 2, 2, 2]
    internals.add_in_place(tensors, [torch.ones(2).bfloat16(), torch.ones(3).bfloat16()], 0.25)
    assert torch.cat(tensors).tolist() == [0.75, 0.75, 2.25, 2.25, 2.25]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_full_disk_is_told_from_other_errors():
    with pytest.raises(RuntimeError) as raised:
        torch.save(torch.zeros(100_000), "/dev/full")
    assert internals.is_full_disk(raised.value) and not internals.is_full_disk(RuntimeError("out of memory"))


@pytest.mark.slow
def test_the_launchers_exist_and_the_node_command_starts_a_rank_for_each_device(tmp_path):
    (tmp_path / "greet.py").write_text(
        "import json, os\nopen(os.environ['RANK'], 'w').write(json.dumps(dict(os.environ)))"
    )
    port = free_port()
    line = internals.node_command(["-1", "-1"], port, "greet")
    subprocess.run(line, cwd=tmp_path, env=os.environ | ON_CPU, check=True)
    for rank in "01":
        seen = json.loads((tmp_path / rank).read_text())
        assert (seen["WORLD_SIZE"], seen["LOCAL_RANK"], seen["MASTER_PORT"]) == ("2", rank, str(port))
    assert internals.has_parent_launcher(line)
    assert not internals.has_parent_launcher([word for word in line if "log_level" not in word])
    assert "--force_multi" in command("python", "-m", internals.CLUSTER_LAUNCHER, "--help")


def on_ranks(context):
    import deepspeed

    from dstts.trainer.engine.zero import Engine

    internals.skip_operator_probes()
    deepspeed.init_distributed()
    assert deepspeed.comm.comm.cdb.shm_comm_op is None
    with pytest.raises(ValueError, match="overlap_com"):
        internals.parse_config({"train_batch_size": 2, "zero_optimization": {"stage": 2, "overlap_com": True}})

    begun = internals.collectives_begun()
    calls = []
    dist.all_reduce(torch.ones(1))
    assert internals.collectives_begun() == begun + 1
    internals.use_world_group()
    internals.replace_collectives(gloo.reduce_scatter, gloo.all_gather)
    internals.wrap_collectives(lambda collective: lambda *a, **k: calls.append(1) or collective(*a, **k))

    for stage, precision in ((1, "fp32"), (1, "bf16"), (2, "fp32"), (3, "fp32")):
        layer = nn.Linear(7, 1, bias=False)
        nn.init.zeros_(layer.weight)
        spec = OptimizerSpec(torch.optim.SGD, {"momentum": 0.5})
        engine = Engine(
            layer,
            lambda parameters, spec=spec: SteeredOptimizer(spec, "layer", parameters, {}, ()),
            lambda kind: {"weight": torch.full((1, 7), 2.0)},
            {"zero_optimization": {"stage": stage, "stage3_param_persistence_threshold": 0}},
            precision,
            context.ranks,
            layer.state_dict(),
        )
        assert stage < 3 or internals.partition_size(layer.weight) == 4
        calls.clear()
        # The gradients are 1 on one rank and 3 on the other.
        output = engine.forward([torch.full((1, 7), 1.0 + 2 * context.ranks.rank)], {}, training=True)
        engine.backward([output], [torch.ones_like(output)], last=True)
        norm = context.ranks.sum_in_place(engine.squared_norm()).sqrt().item()
        assert norm == pytest.approx(2 * 7**0.5, rel=0.01 if precision == "bf16" else 1e-6)
        assert calls or stage == 2, "DeepSpeed has reduced the gradients through a collective that is not wrapped"
        engine.step(StepSettings(lr=0.25, gradient_factor=1, gradient_scales={}))
        assert dict(engine.gather("momentum_buffer"))["weight"].unique().tolist() == [0.5 * 2 + 2]
        assert dict(engine.gather(None))["weight"].unique().tolist() == [-0.25 * 3]
        assert engine.engine.optimizer.dp_process_group is dist.group.WORLD  # A copy would have a time-out.
        engine.close()


def test_collectives_are_counted_and_each_stage_gives_its_masters_state_and_norm():
    run_ranks(2, supervise, on_ranks)

"""Test that weights are loaded from files and saved to them one tensor at a time."""

import gc
import resource
import weakref
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from dstts import files
from dstts.api.spec import Component, OptimizerSpec, Phase, Recipe, Update, derive_seed
from dstts.api.testing import RELEASING
from dstts.storage.checkpoint import Position
from dstts.storage.mapped import release_pages
from dstts.storage.meta_init import build_selectively
from dstts.storage.pickles import read_pickle
from dstts.storage.tensor_files import read_tensors, stream_tensors, write_tensors
from dstts.storage.tensors import named_tensors, not_finite
from dstts.trainer.cluster.ranks import SharedError
from dstts.trainer.cluster.supervision import supervise
from dstts.trainer.components import recompute_blocks
from dstts.trainer.engine.optimizer import SteeredOptimizer
from dstts.trainer.job import Job
from dstts.trainer.perf.flops import FlopCounter
from dstts.trainer.sampler import ClipStream
from dstts.trainer.schedule import plan_phases
from tests.support import toy
from tests.support.ranks import run_ranks

assert_same = partial(torch.testing.assert_close, rtol=0, atol=0)
on_linux = pytest.mark.skipif(not Path("/proc/self/pagemap").exists(), reason="needs Linux's map of pages")


def test_a_written_file_is_the_one_that_safetensors_writes(tmp_path):
    tensors = {
        "turned": torch.randn(3, 5).T,
        "größe": torch.tensor(3),
        "column": torch.randn(1, 5)[:, 0],
        "empty": torch.zeros(0, 2),
        "mask": torch.tensor([True, False, True]),
        "half": torch.randn(3).bfloat16(),
    }
    write_tensors(tmp_path / "ours", tensors)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, tmp_path / "theirs", {"format": "pt"})
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


def test_a_stream_drops_each_tensor_before_it_fetches_the_next(tmp_path):
    fetched = []

    def fetch(name):
        assert not any(earlier() is not None for earlier in fetched)
        fetched.append(weakref.ref(tensor := torch.full((3,), len(fetched), dtype=torch.bfloat16)))
        return tensor

    checksum = stream_tensors(tmp_path / "file", dict.fromkeys("ba", torch.empty(3, device="meta")), fetch)
    assert checksum == files.checksum(tmp_path / "file")
    assert_same(load_file(tmp_path / "file"), {"b": torch.zeros(3), "a": torch.ones(3)})


def resident(path):
    """Return how many kilobytes of a mapped file are resident in this process."""
    mappings = Path("/proc/self/smaps").read_text().split(f"{path}\n")[1:]
    return sum(int(mapping.partition("Rss:")[2].split()[0]) for mapping in mappings)


@on_linux
@pytest.mark.parametrize(("write", "read"), [(save_file, read_tensors), (torch.save, read_pickle)])
def test_reading_mapped_tensors_leaves_them_out_of_memory_and_valid(tmp_path, write, read):
    write(tensors := {"a": torch.rand(1 << 22)}, path := tmp_path / "file")
    mapped = read(path)
    assert not_finite(mapped) == []
    assert resident(path) < 4096
    assert_same(mapped, tensors)
    assert resident(path) >= 16384


@on_linux
def test_pages_that_no_file_backs_are_not_released(tmp_path):
    write_tensors(tmp_path / "file", {"a": torch.ones(1 << 20)})
    for tensor in (read_tensors(tmp_path / "file")["a"], torch.ones(1 << 20)):
        tensor[1 << 19] = 2
        release_pages(tensor)
        assert tensor.sum() == (1 << 20) + 1


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Parameter(torch.randn(9999))  # more than a file's buffer takes
        self.table = nn.Embedding(9, 7)
        self.head = nn.Linear(7, 9)
        self.head.weight = self.table.weight
        self.gain = self.same_gain = nn.Parameter(torch.randn(7))
        self.normed = weight_norm(nn.Linear(7, 7))
        self.spectral = spectral_norm(nn.Linear(7, 7))
        self.lstm = nn.LSTM(7, 7)
        self.adapter = nn.Linear(7, 2, bias=False)
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("ramp", torch.arange(7.0), persistent=False)

    def forward(self, tokens):
        x = self.lstm(self.normed(self.table(tokens) * self.same_gain + self.ramp.to(self.gain.dtype)))[0]
        return self.head(x).sum(1) + self.adapter(x).sum(1)


def test_a_selective_build_gives_the_initial_values_of_a_full_build():
    torch.manual_seed(0)
    whole = Awkward()
    torch.manual_seed(0)
    spared = build_selectively(Awkward, [(2, 7)])
    assert_same(spared.adapter.weight, whole.adapter.weight)
    assert spared.lstm.weight_ih_l0.data_ptr() == spared.lstm.weight_hh_l0.data_ptr()
    assert named_tensors(spared).keys() == named_tensors(whole).keys()


def test_a_component_has_one_way_to_its_pretrained_weights():
    with pytest.raises(TypeError, match="not both"):
        Component(Awkward, load_pretrained=print, pretrained=named_tensors)


def with_a_buffer_like_a_parameter():
    module = Awkward()
    module.register_buffer("ones", torch.ones_like(module.gain), persistent=False)
    return module


def in_shards(folder, context):
    from dstts.trainer.assembly import assemble, blueprint
    from dstts.trainer.engine.zero import start_deepspeed
    from dstts.trainer.internals import unsharded_shape
    from dstts.trainer.saving import Saver

    def pretrained(shell):
        assert all(parameter.is_meta for parameter in shell.parameters())
        return read_tensors(folder / "base") | {"adapter.weight": shell.adapter.weight, "wide": lambda first: 2 * first}

    adamw = OptimizerSpec(torch.optim.AdamW)
    components = {
        "net": Component(Awkward, adamw, sharded=True, pretrained=pretrained),
        "twin": Component(with_a_buffer_like_a_parameter, adamw, starts_as="net"),
        "unused": Component(Awkward, exported=True, starts_as="net"),
    }
    recipe = Recipe(components, (Phase((Update(("net", "twin"), None),), None),))
    torch.manual_seed(derive_seed(0, "init", "net"))
    whole = Awkward()
    from_seed = {"adapter.weight": whole.adapter.weight, "wide": 2 * whole.wide}
    whole.load_state_dict(read_tensors(folder / "base") | from_seed, strict=False)
    expected = named_tensors(whole)
    tokens = torch.arange(5)
    ranks = context.ranks

    checkpoint = None  # Each round resumes from the one before.
    for step, (stage, precision) in enumerate([(3, "bf16"), (2, "bf16"), (3, "fp32")], start=1):
        zero = {"zero_optimization": {"stage": stage, "stage3_param_persistence_threshold": 0}}
        config = toy.config(folder, [{"freeze": ["net.lstm", "net.head"], "lr": {"net": 0, "twin": 0}}])
        job = Job(config, recipe, toy.CORPUS, str, {}, zero, precision, context, writer=ranks.rank == 0)
        if step == 1:
            start_deepspeed(zero, precision, ranks)
        assert all(parameter.is_meta for parameter in blueprint(job, "net", checkpoint).module.parameters())
        (phase,) = plan_phases(config, ClipStream(toy.CORPUS.seconds, 0), Position())
        parts, _ = assemble(job, phase, checkpoint)

        net = parts["net"].module
        assert net.head.weight is net.table.weight and net.gain is net.same_gain
        assert unsharded_shape(net.table.weight) == (9, 7) and net.table.weight.numel() == (0 if stage == 3 else 63)
        assert parts["twin"].module.ones.tolist() == [1] * 7
        with torch.no_grad():
            tolerance = 0.2 if precision == "bf16" else 0
            for part in parts.values():
                output = part.forward([tokens], {}, training=False).float()
                torch.testing.assert_close(output, whole(tokens), rtol=0, atol=tolerance)

        # The disk fills up between two tensors of a file, while the other rank goes on gathering.
        saver = Saver(job, parts, checkpoint)
        (_, most) = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 14, most))
        with pytest.raises(SharedError, match=r"cannot write to .*File too large"):
            saver.save(Position(step=step), native=False, prune=False)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        assert not files.drafts_in(folder)
        ranks.barrier()

        checkpoint = saver.save(Position(step=step), native=False, prune=False)
        checkpoint.verify()
        for name in components:
            assert_same(checkpoint.weights(name), expected)
        assert not parts["net"].originals
        parts["net"].close()


def test_a_meta_module_gets_the_stored_values_at_each_stage_and_a_full_disk_leaves_the_ranks_in_step(tmp_path):
    base = named_tensors(Awkward()) | {"count": torch.tensor(5)}
    del base["adapter.weight"]
    # A frozen and a trained one are published in 16 bits.
    write_tensors(tmp_path / "base", base | {name: base[name].half() for name in ("lstm.bias_hh_l0", "gain")})
    run_ranks(2, supervise, partial(in_shards, tmp_path))


def releases_what_it_has_gathered(context):
    from dstts.trainer.engine.zero import Engine, start_deepspeed

    zero = {"zero_optimization": {"stage": 3, **RELEASING}}
    start_deepspeed(zero, "fp32", context.ranks)
    torch.manual_seed(0)
    net = nn.Sequential(*(nn.Linear(8, 8) for _ in range(3)))
    adamw = OptimizerSpec(torch.optim.AdamW)
    net[1].requires_grad_(False)
    engine = Engine(
        net,
        lambda own: SteeredOptimizer(adamw, "net", own, {}, ()),
        lambda kind: {},
        zero,
        "fp32",
        context.ranks,
        net.state_dict(),
    )
    kept = []
    noting = torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each)
    with noting, FlopCounter() as counter:
        output = engine.forward([torch.ones(5, 8)], {}, training=True)
    assert {tensor.numel() for tensor in kept} == {0, 5 * 8}, "only activations wait for the backward pass"
    assert counter.total == 2 * 5 * 8 * 8 * (2 + 2 + 3)
    engine.backward([output], [torch.ones_like(output)], last=True)
    assert engine.squared_norm() > 0


def test_zero3_holds_no_gathered_weight_between_the_passes():
    run_ranks(2, supervise, releases_what_it_has_gathered)


def leaves_nothing_behind(context):
    from dstts.trainer.engine.zero import Engine, start_deepspeed

    def train_once():
        net = nn.Sequential(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)))
        adamw = OptimizerSpec(torch.optim.AdamW)
        recompute_blocks(net, Component(nn.Identity, recomputed=list))
        optimizer = partial(SteeredOptimizer, adamw, "net", steps={}, scaled_patterns=())
        engine = Engine(net, optimizer, lambda kind: {}, zero, "fp32", context.ranks, net.state_dict())
        output = engine.forward([torch.ones(5, 8)], {}, training=True)
        engine.backward([output], [torch.ones_like(output)], last=True)
        engine.close()
        return weakref.ref(net[0][1].weight)

    zero = {"zero_optimization": {"stage": 3, **RELEASING}}
    start_deepspeed(zero, "fp32", context.ranks)
    weight = train_once()
    gc.collect()
    assert weight() is None


def test_a_closed_engine_that_has_recomputed_gives_its_memory_back():
    run_ranks(1, supervise, leaves_nothing_behind)

"""Test the feature cache on real ranks. Each computation of a feature leaves a line in a log."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from dstts.api.spec import Feature, derive_seed
from dstts.data.corpus import Corpus
from dstts.errors import UserError
from dstts.trainer import feature_values, features
from dstts.trainer.cluster.ranks import Ranks, SharedError
from dstts.trainer.cluster.supervision import supervise
from dstts.trainer.job import Job
from tests.support import toy
from tests.support.ranks import run_ranks

CONTENTS = tuple(range(1, 13))


@dataclass(frozen=True)
class Case:
    folder: Path
    contents: tuple[int, ...] = CONTENTS  # what each clip holds, and so its key
    settings: str = "first"
    seed: int = 0
    disks: str = "aaa"  # the one that each rank sees
    precision: str = "fp32"
    cached: bool = True
    killed_at: int | None = None
    unreadable: int | None = None
    workers: int = 0

    def run(self, ranks, check=True):
        """Return the pairs of a rank and the content that it computed, and the ranks' output."""
        (self.folder / "log").write_text("")
        output = run_ranks(ranks, self.on_rank, check=check).output
        return [tuple(map(int, line.split())) for line in (self.folder / "log").read_text().splitlines()], output

    def computed(self, ranks):
        return sorted(content for _, content in self.run(ranks)[0])

    def on_rank(self):
        features.ROUND_CLIPS = 4
        supervise(self.work)

    def work(self, context):
        ranks = context.ranks

        def source(clip):
            return torch.full((1 + self.contents[clip] % 3, toy.WIDTH), self.contents[clip] / 10)

        def load(clip):
            if self.contents[clip] == self.killed_at:
                os.kill(os.getpid(), signal.SIGKILL)
            if self.contents[clip] == self.unreadable:
                raise UserError("cannot read it.")
            with (self.folder / "log").open("a") as log:
                log.write(f"{ranks.rank} {self.contents[clip]}\n")
            return source(clip)

        cache = self.folder / self.disks[ranks.rank]
        data = {"train": "unused", "cache": cache, "workers": self.workers}
        config = toy.config(self.folder / "run", seed=self.seed, data=data)
        recipe = toy.recipe(config)
        count = len(self.contents)
        corpus = Corpus([1] * count, [content.to_bytes(16, "little") for content in self.contents], count, "toy")
        job = Job(config, recipe, corpus, str, {}, {}, self.precision, context, ranks.rank == 0)
        phase = replace(recipe.phases[0], features={"x": Feature(self.settings, load, "front", toy.Net.forward)})
        try:
            value = (features.cached_features if self.cached else features.uncached_features)(job, phase, None)["x"]
        except SharedError as error:
            print(f"rank {ranks.rank}: {error}\n", end="", flush=True)
        else:
            torch.manual_seed(derive_seed(self.seed, "init", "front"))
            net = toy.Net()
            assert all(torch.equal(value(clip), net(source(clip))) for clip in range(count))
            assert not value(0).requires_grad


def test_the_ranks_share_the_work_and_only_what_changed_is_made_again(tmp_path):
    case = Case(tmp_path)
    work, output = case.run(3)
    assert sorted(content for _, content in work) == list(CONTENTS)
    assert Counter(rank for rank, _ in work) == {0: 4, 1: 4, 2: 4}
    assert output.count("caching x 12/12") == 1
    assert len([path for path in (tmp_path / "a").rglob("*") if path.is_file()]) == 1

    assert case.run(2) == ([], "")
    assert replace(case, contents=(20, *CONTENTS[:2:-1], 21, 20)).computed(2) == [20, 21]
    assert replace(case, settings="second").computed(1) == list(CONTENTS)
    assert replace(case, seed=1).computed(1) == list(CONTENTS), "another seed gives other weights"


def test_cached_features_do_not_depend_on_the_runs_precision(tmp_path):
    assert Case(tmp_path, precision="bf16").computed(1) == list(CONTENTS)
    assert Case(tmp_path, precision="fp32").computed(1) == []


def test_nodes_without_a_shared_disk_each_get_all_and_copy_what_another_has(tmp_path):
    assert Case(tmp_path, CONTENTS[:5], disks="b").computed(1) == list(CONTENTS[:5])
    assert Case(tmp_path, disks="abb").computed(3) == list(CONTENTS[5:])
    assert Case(tmp_path, disks="a").computed(1) == []


def test_a_killed_run_loses_only_its_last_round(tmp_path):
    work, _ = Case(tmp_path, killed_at=11).run(1, check=False)
    assert len(work) == 10
    assert Case(tmp_path).computed(2) == [9, 10, 11, 12]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_clip_that_cannot_be_read_stops_all_ranks_and_keeps_the_earlier_rounds(tmp_path, workers):
    _, output = Case(tmp_path, unreadable=6, workers=workers).run(2)
    assert sorted(output.splitlines()) == ["rank 0: cannot read it.", "rank 1: cannot read it."]
    assert Case(tmp_path).computed(1) == list(CONTENTS[4:])


def test_a_damaged_file_on_any_node_is_named_and_made_again(tmp_path):
    Case(tmp_path, disks="b").run(1)
    (path,) = (tmp_path / "b").rglob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    work, output = Case(tmp_path, disks="ab").run(2)
    assert len(work) == len(CONTENTS)
    assert output.count(f"warning: the cache file {path} was damaged") == 1


def test_two_runs_can_fill_one_cache_at_once(tmp_path):
    cases = [Case(tmp_path, tuple(range(first, first + 200))) for first in (1, 101)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda case: run_ranks(2, case.on_rank), cases))
    assert Case(tmp_path, tuple(range(1, 301))).computed(1) == []


def test_uncached_features_compute_on_demand_and_store_nothing(tmp_path):
    assert Case(tmp_path, (5, 6), cached=False).computed(2) == [5, 5, 5, 5, 6, 6]
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def values_of(feature, clips, seconds, workers):
    job = SimpleNamespace(
        config=toy.config(Path("unused"), data={"train": "unused", "workers": workers}),
        corpus=SimpleNamespace(seconds=seconds),
        ranks=Ranks(0, ("node",), torch.device("cpu")),
    )
    return {clip: value.tolist() for clip, value in feature_values.compute_values(job, feature, None, clips)}


def test_workers_take_turns_in_loading_the_clips():
    feature = Feature("", lambda clip: torch.tensor([clip, os.getpid()]))
    values = values_of(feature, [4, 0, 3, 1, 2], [1] * 5, workers=2)
    assert [value[0] for value in values.values()] == list(values) == [4, 0, 3, 1, 2]
    assert len({value[1] for value in values.values()} - {os.getpid()}) == 2


def test_the_shape_of_a_clips_batch_does_not_depend_on_the_other_clips(monkeypatch):
    monkeypatch.setitem(feature_values.BATCH_ELEMENTS, "cpu", 2 * 3 * 72)
    lengths = [65, 5, 70, 300, 72, 66, 5]
    calls = []

    def sums_and_shapes(module, batch, counts):
        calls.append(list(counts))
        return [torch.tensor([batch[row].sum(), *batch.shape]) for row in range(len(counts))]

    feature = Feature("", lambda clip: torch.ones(2, lengths[clip]), "front", compute_padded=sums_and_shapes)
    together = values_of(feature, range(len(lengths)), lengths, workers=0)
    assert calls == [[300], [72, 70, 66], [65], [5, 5]]
    assert together[0] == [130, 3, 2, 72]
    assert together == {clip: values_of(feature, [clip], lengths, workers=0)[clip] for clip in together}

"""Provide a phase's per-clip features, either from a disk cache that all ranks fill together or on demand."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dstts.api.spec import Feature, Features, Phase
from dstts.console import Bar
from dstts.data.cache import ABSENT, Entries, FeatureCache, Keys, RowNumbers, as_keys, cache_root
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.tensors import fingerprint
from dstts.trainer.assembly import build_module
from dstts.trainer.cluster.ranks import SharedError
from dstts.trainer.feature_values import compute_value, compute_values
from dstts.trainer.job import Job

# The ranks store their results after this many seconds or this many clips in total, so an interruption loses no more.
ROUND_SECONDS = 10.0
ROUND_CLIPS = 16_384

Values = dict[int, NDArray[Any]]  # The key is the clip's index.


def uncached_features(job: Job, phase: Phase, checkpoint: Checkpoint | None) -> Features:
    """Return functions that compute a phase's features on demand, without caching. Every rank must call this.

    The components involved stay on the device for as long as the result exists. A feature that has a placeholder uses
    it, so that a large codec does not count towards the phase's memory.
    """

    def values(feature: Feature) -> Callable[[int], Tensor]:
        if blank := feature.blank:
            return lambda clip: blank(feature.load(clip))
        module = job.ranks.run_on_all_ranks(partial(_module, job, feature, checkpoint))
        return lambda clip: compute_value(feature, module, feature.load(clip), job.ranks.device).cpu()

    return {name: values(feature) for name, feature in phase.features.items()}


def cached_features(job: Job, phase: Phase, checkpoint: Checkpoint | None) -> Features:
    """Fill the cache with any missing features of a phase, and return functions that read them by clip.

    Every rank must call this, and can then read the features of all clips.
    """
    writer = bool(phase.features) and job.ranks.elect_writer(cache_root(job.config))
    return {name: _cached(job, name, feature, checkpoint, writer) for name, feature in phase.features.items()}


def _cached(
    job: Job, name: str, feature: Feature, checkpoint: Checkpoint | None, writer: bool
) -> Callable[[int], Tensor]:
    ranks = job.ranks
    module = cache(partial(_module, job, feature, checkpoint))
    settings = ranks.run_once(lambda: f"{feature.settings} {fingerprint(module())}")
    store = FeatureCache.of(job.config, name, settings)
    for warnings in ranks.gather(ranks.run_on_all_ranks(lambda: store.repair() if writer else [])):
        for warning in warnings:
            job.console.warn(warning)

    keys = as_keys(feature.keys() if feature.keys else job.corpus.keys)
    entries, rows = ranks.run_on_all_ranks(partial(_look_up, store, keys))
    lacking = rows == ABSENT
    copied, computed, total = _divide_work(job, keys, lacking)
    if total:

        def supply() -> Generator[tuple[int, Tensor], None, None]:
            yield from ((clip, torch.from_numpy(entries[rows[clip]])) for clip in copied)
            if computed:
                yield from compute_values(job, feature, module(), computed)

        def store_round(results: list[Values]) -> None:
            if writer:
                new = {clip: array for values in results for clip, array in values.items() if lacking[clip]}
                store.add(keys[list(new)], list(new.values()))

        with job.console.progress(f"caching {name}", total) as bar, closing(supply()) as supplied:
            _fill(job, supplied, total, store_round, bar)
        ranks.run_where(writer, store.merge)
        entries, rows = ranks.run_on_all_ranks(partial(_look_up, store, keys))
        if any(ranks.gather(ABSENT in rows)):
            raise SharedError(
                f"files have vanished from {store.folder}, or a node cannot see them. Start again, and if this "
                "comes back, set data.cache to a folder on each node's own disk."
            )
    return lambda clip: torch.from_numpy(entries[rows[clip]])


def _look_up(store: FeatureCache, keys: Keys) -> tuple[Entries, RowNumbers]:
    entries = store.open()
    return entries, entries.index().find(keys)


def _divide_work(job: Job, keys: Keys, lacking: NDArray[np.bool_]) -> tuple[list[int], list[int], int]:
    """Return the clips whose values this rank must copy, those it must compute, and how many clips any rank lacks.

    A value that one node has and another lacks is copied instead of being computed twice. Clips with the same key count
    as one.
    """
    ranks = job.ranks
    wanted = np.zeros(len(keys), bool)
    holders = np.full(len(keys), ABSENT, np.int32)
    if any(ranks.gather(bool(lacking.any()))):
        for rank, packed in enumerate(ranks.gather(np.packbits(lacking))):
            lacks = np.unpackbits(packed, count=len(keys)).view(bool)
            wanted |= lacks
            holders[~lacks] = rank
    clips = wanted.nonzero()[0]
    clips = np.sort(clips[np.unique(keys[clips], return_index=True)[1]])
    copied = clips[holders[clips] == ranks.rank]
    computed = clips[holders[clips] == ABSENT][ranks.rank :: ranks.size]
    return copied.tolist(), computed.tolist(), len(clips)


def _fill(
    job: Job, supplied: Iterator[tuple[int, Tensor]], total: int, store_round: Callable[[list[Values]], None], bar: Bar
) -> None:
    """Compute features in rounds, sending each round's values to all ranks and storing them before the next round."""

    def one_round() -> Values:
        values = {}
        deadline = time.monotonic() + ROUND_SECONDS
        for clip, value in supplied:
            values[clip] = value
            if len(values) * job.ranks.size >= ROUND_CLIPS or time.monotonic() >= deadline:
                break
        if job.ranks.device.type == "cuda":  # This is the round's only wait for the device.
            torch.cuda.synchronize(job.ranks.device)
        return {clip: value.numpy() for clip, value in values.items()}

    while total:
        results = job.ranks.gather(job.ranks.run_on_all_ranks(one_round))
        job.ranks.run_on_all_ranks(partial(store_round, results))
        count = sum(map(len, results))
        total -= count
        bar.advance(count)


def _module(job: Job, feature: Feature, checkpoint: Checkpoint | None) -> nn.Module:
    if feature.component is None:
        return nn.Identity()
    return build_module(job, feature.component, checkpoint).to(job.ranks.device).eval()

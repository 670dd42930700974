"""A phase's features: from the cache, which all ranks fill together, or computed on demand."""

import time
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dstts.api.spec import Feature, Features, Phase
from dstts.console import Bar
from dstts.data.cache import ABSENT, Entries, FeatureCache, Keys, Rows, as_keys, cache_root
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.tensors import fingerprint
from dstts.trainer.assembly import build_module
from dstts.trainer.cluster.ranks import SharedError
from dstts.trainer.job import Job

# The ranks store what they have made after this long, or this many clips between them. An interruption loses no more.
ROUND_SECONDS = 10.0
ROUND_CLIPS = 16_384

Values = dict[int, NDArray[Any]]  # by clip


def uncached_features(job: Job, phase: Phase, checkpoint: Checkpoint | None) -> Features:
    """Every rank calls this. Nothing is stored, and the components stay on the device while the result lives.

    Blanks serve where a feature has them, so that a large codec does not count towards the phase's memory.
    """

    def values(feature: Feature) -> Callable[[int], Tensor]:
        if feature.blank:
            return partial(_blank, feature.blank, feature)
        return partial(_compute, job, feature, job.ranks.together(partial(_module, job, feature, checkpoint)))

    return {name: values(feature) for name, feature in phase.features.items()}


def _blank(blank: Callable[[Any], Tensor], feature: Feature, clip: int) -> Tensor:
    return blank(feature.load(clip))


def cached_features(job: Job, phase: Phase, checkpoint: Checkpoint | None) -> Features:
    """Every rank calls this, and gets the values of all clips."""
    writer = bool(phase.features) and job.ranks.claim(cache_root(job.config))
    return {name: _cached(job, name, feature, checkpoint, writer) for name, feature in phase.features.items()}


def _cached(
    job: Job, name: str, feature: Feature, checkpoint: Checkpoint | None, writer: bool
) -> Callable[[int], Tensor]:
    ranks = job.ranks
    module = cache(partial(_module, job, feature, checkpoint))
    settings = ranks.once(lambda: f"{feature.settings} {fingerprint(module())}")
    store = FeatureCache.of(job.config, name, settings)
    for warnings in ranks.gather(ranks.together(lambda: store.repair() if writer else [])):
        for warning in warnings:
            job.console.warn(warning)

    keys = as_keys(feature.keys() if feature.keys else job.corpus.keys)
    entries, rows = ranks.together(partial(_look_up, store, keys))
    lacking = rows == ABSENT
    share, total = _share_out(job, keys, lacking)
    if total:

        def value(clip: int) -> NDArray[Any]:
            return _compute(job, feature, module(), clip).numpy() if lacking[clip] else entries[rows[clip]]

        def keep(made: list[Values]) -> None:
            if writer:
                new = {clip: array for values in made for clip, array in values.items() if lacking[clip]}
                store.add(keys[list(new)], list(new.values()))

        with job.console.progress(f"caching {name}", total) as bar:
            _fill(job, share, total, value, keep, bar)
        ranks.together(lambda: store.merge() if writer else None)
        entries, rows = ranks.together(partial(_look_up, store, keys))
        if any(ranks.gather(ABSENT in rows)):
            raise SharedError(
                f"files have vanished from {store.folder}, or a node cannot see them. Start again, and if this "
                "comes back, set data.cache to a folder on each node's own disk."
            )
    return partial(_read, entries, rows)


def _look_up(store: FeatureCache, keys: Keys) -> tuple[Entries, Rows]:
    entries = store.open()
    return entries, entries.index().find(keys)


def _share_out(job: Job, keys: Keys, lacking: NDArray[np.bool_]) -> tuple[deque[int], int]:
    """This rank's part of the clips that some rank lacks, and how many those are.

    What one node has and another lacks is copied, so that it is not made twice. Clips with one key count as one.
    """
    ranks = job.ranks
    wanted = np.zeros(len(keys), bool)
    givers = np.full(len(keys), ABSENT, np.int32)
    if any(ranks.gather(bool(lacking.any()))):
        for rank, packed in enumerate(ranks.gather(np.packbits(lacking))):
            lacks = np.unpackbits(packed, count=len(keys)).view(bool)
            wanted |= lacks
            givers[~lacks] = rank
    clips = wanted.nonzero()[0]
    clips = np.sort(clips[np.unique(keys[clips], return_index=True)[1]])
    copied = clips[givers[clips] == ranks.rank]
    computed = clips[givers[clips] == ABSENT][ranks.rank :: ranks.size]
    return deque([*copied.tolist(), *computed.tolist()]), len(clips)


def _fill(
    job: Job,
    share: deque[int],
    total: int,
    value: Callable[[int], NDArray[Any]],
    keep: Callable[[list[Values]], None],
    bar: Bar,
) -> None:
    def one_round() -> Values:
        own: Values = {}
        deadline = time.monotonic() + ROUND_SECONDS
        while share and len(own) * job.ranks.size < ROUND_CLIPS:
            clip = share.popleft()
            own[clip] = value(clip)
            if time.monotonic() >= deadline:
                break
        return own

    while total:
        made = job.ranks.gather(job.ranks.together(one_round))
        job.ranks.together(partial(keep, made))
        total -= (count := sum(map(len, made)))
        bar.advance(count)


def _module(job: Job, feature: Feature, checkpoint: Checkpoint | None) -> nn.Module:
    if feature.component is None:
        return nn.Identity()
    return build_module(job, feature.component, checkpoint).to(job.ranks.device).eval()


@torch.no_grad()
def _compute(job: Job, feature: Feature, module: nn.Module, clip: int) -> Tensor:
    # Clip by clip, so that a value does not depend on which rank made it, or on its neighbours.
    loaded = feature.load(clip)
    return feature.compute(module, loaded.to(job.ranks.device)).cpu() if feature.component else loaded


def _read(entries: Entries, rows: Rows, clip: int) -> Tensor:
    return torch.from_numpy(entries[rows[clip]])

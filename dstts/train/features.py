"""Filling the feature cache, with all ranks sharing the work."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from dstts.checkpoint import Checkpoint
from dstts.data.cache import FeatureCache
from dstts.spec import Feature
from dstts.tensors import fingerprint
from dstts.train.assembly import build_module
from dstts.train.job import Job

CLIPS_PER_FILE = 4096


def cached_feature(job: Job, name: str, feature: Feature, checkpoint: Checkpoint | None) -> Callable[[int], Tensor]:
    ranks, keys = job.ranks, job.corpus.keys
    module = ranks.together(partial(build_module, job, feature.component, checkpoint))
    version = xxhash.xxh3_64_hexdigest(f"{feature.settings}/{fingerprint(module)}".encode())
    folder = (job.config.data.cache or job.config.run_dir / "cache") / f"{name}-{version}"
    writer = ranks.claim(folder)
    cache = FeatureCache(folder)
    ranks.together(cache.refresh)

    absent = [clip for clip, key in enumerate(keys) if key not in cache] if writer else []
    missing = sorted(set().union(*ranks.gather(absent)))
    if missing:
        module.to(ranks.device).eval()
        with job.console.progress(f"caching {name}", len(missing)) as bar:
            for start in range(0, len(missing), CLIPS_PER_FILE):
                share = missing[start : start + CLIPS_PER_FILE][ranks.rank :: ranks.size]
                own = ranks.together(partial(_compute, job, feature, module, share, bar.advance))
                entries = {key: value for entries in ranks.gather(own) for key, value in entries.items()}
                ranks.together(partial(cache.add, entries if writer else {}))
        ranks.together(cache.refresh)
    return lambda clip: torch.from_numpy(cache[keys[clip]])


@torch.no_grad()
def _compute(
    job: Job, feature: Feature, module: nn.Module, clips: list[int], advance: Callable[[int], None]
) -> dict[bytes, Any]:
    # Clip by clip, so that a value does not depend on which rank made it, or on its neighbours.
    entries = {}
    for clip in clips:
        entries[job.corpus.keys[clip]] = feature.compute(module, feature.load(clip).to(job.ranks.device)).cpu().numpy()
        advance(job.ranks.size)
    return entries

"""Screen a dataset for `dstts check`, speaker by speaker, and take only a sample of a large dataset."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dstts.data.cache import FeatureCache, StringCache
from dstts.data.clips import Clips
from dstts.data.measures import Bar, Progress
from dstts.data.report import Finding, Screening
from dstts.tools.screening.problems import recording_problems, screen
from dstts.tools.screening.profile import VERSION, Profile, Profiler
from dstts.tools.screening.speakers import main_speaker

SAMPLE_SECONDS = 20 * 60
_SAMPLED_SPEAKERS = 10  # Each needs enough of the sample for a stranger to stand out.
_CLIPS_PER_BATCH = 500
_MIN_SECONDS_FOR_PROGRESS = 300

Indices = NDArray[np.intp]


def screen_dataset(
    clips: Clips, whole: bool, cache: Path | None, progress: Progress
) -> tuple[Screening, list[Finding]]:
    """Look for other speakers, music and noise in all clips if `whole` is true, or else in about 20 minutes of them."""
    groups = list(_by_speaker(clips, math.inf if whole else SAMPLE_SECONDS))
    chosen = np.concatenate(groups)
    seconds = clips.select(chosen).seconds().sum()
    profiler = Profiler(seconds)
    store = None
    if cache:
        store = StringCache(
            FeatureCache.under(cache, "profiles", str(VERSION)), "the clips will have to be screened again next time"
        )
    snr = np.full(len(clips), np.nan, np.float32)
    reverb = snr.copy()
    reasons: dict[str, dict[int, str]] = defaultdict(dict)  # by kind and clip
    with progress("screening, clip", len(chosen)) if seconds > _MIN_SECONDS_FOR_PROGRESS else nullcontext() as bar:
        for group in groups:
            speaker = None
            for start in range(0, len(group), _CLIPS_PER_BATCH):
                batch = group[start : start + _CLIPS_PER_BATCH]
                measured = _profile(clips.select(batch), profiler, store, bar)
                speaker = speaker or main_speaker(measured)
                for clip, profile, problem in zip(batch, measured, screen(measured, speaker), strict=True):
                    if profile.may_be_speech:
                        snr[clip] = profile.snr
                        reverb[clip] = profile.reverb or np.nan
                    for kind, reason in filter(None, [problem, *recording_problems(profile)]):
                        reasons[kind][clip] = reason.removesuffix(".")
    findings = [_finding(kind, clips, found) for kind, found in sorted(reasons.items())]
    return Screening(len(chosen), snr, reverb, profiler.skipped), findings


def _finding(kind: str, clips: Clips, reasons: dict[int, str]) -> Finding:
    hits = sorted(reasons)
    return Finding.of(kind, clips.select(np.array(hits)), np.array([reasons[clip] for clip in hits], object))


def _by_speaker(clips: Clips, budget: float) -> Iterator[Indices]:
    """Yield the indices of each speaker's clips to screen, largest speaker first, until `budget` seconds are used.

    The clips are ordered by their audio's hash, so a sample stays nearly the same when the dataset changes a little.
    """
    names, speakers = clips.groups("speaker")
    speakers = speakers + clips.which.astype(np.uint32) * len(names)  # Two datasets may use one name for two people.
    seconds = clips.seconds()
    totals = np.bincount(speakers, seconds)
    order = np.lexsort((clips.column("digest").view(np.uint64)[::2], speakers))
    bounds = np.concatenate([[0], np.bincount(speakers).cumsum()])
    count = int(np.count_nonzero(totals))
    quota = budget / min(count, _SAMPLED_SPEAKERS) if totals.sum() > budget else math.inf
    for speaker in np.argsort(-totals, kind="stable")[:count]:
        indices = order[bounds[speaker] : bounds[speaker + 1]]
        indices = indices[: seconds[indices].cumsum().searchsorted(quota) + 1]
        yield indices
        budget -= seconds[indices].sum()
        if budget <= 0:
            return


def _profile(clips: Clips, profiler: Profiler, store: StringCache | None, bar: Bar | None) -> list[Profile]:
    """Return each clip's acoustic measurements and speaker embeddings, computing and caching those not yet cached."""
    profiles = []
    new = {}
    for clip, digest in zip(clips, map(bytes, clips.column("digest")), strict=True):
        if store and (stored := store.get(digest)):
            profiles.append(Profile.from_json(json.loads(stored)))
        else:
            profiles.append(profiler(clip.audio))
            new[digest] = json.dumps(profiles[-1].to_json())
        if bar:
            bar.advance(1)
    # A profile that was computed without a model must be computed again once that model is available.
    if store and not profiler.skipped:
        store.add(new)
    return profiles

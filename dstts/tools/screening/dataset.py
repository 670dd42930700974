"""Screen a dataset for `dstts check`: each speaker's clips together, and of a large dataset only a sample."""

import json
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dstts.data.cache import ABSENT, FeatureCache, as_keys
from dstts.data.clips import Clips
from dstts.data.measures import Progress
from dstts.data.report import Finding, Screening
from dstts.errors import UserError
from dstts.tools.screening.problems import recording_problems, screen
from dstts.tools.screening.profile import VERSION, Profile, Profiler
from dstts.tools.screening.speakers import main_speaker

SAMPLE_SECONDS = 20 * 60
_SAMPLED_SPEAKERS = 10  # Each needs enough of the sample for a stranger to stand out.
_CLIPS_AT_ONCE = 500
_SECONDS_FOR_A_BAR = 300

Indices = NDArray[np.intp]


def screen_dataset(
    clips: Clips, whole: bool, cache: Path | None, progress: Progress
) -> tuple[Screening, list[Finding]]:
    """Screen all clips, or unless `whole` is set, a sample of about SAMPLE_SECONDS."""
    groups = list(_by_speaker(clips, math.inf if whole else SAMPLE_SECONDS))
    chosen = np.concatenate(groups)
    seconds = clips.select(chosen).seconds().sum()
    profiles = _CachedProfiles(Profiler(seconds), cache)
    snr = np.full(len(clips), np.nan, np.float32)
    reverb = snr.copy()
    reasons: dict[str, dict[int, str]] = defaultdict(dict)  # by kind and clip
    with progress("screening, clip", len(chosen)) if seconds > _SECONDS_FOR_A_BAR else nullcontext() as bar:
        for group in groups:
            speaker = None
            for start in range(0, len(group), _CLIPS_AT_ONCE):
                batch = group[start : start + _CLIPS_AT_ONCE]
                measured = profiles(clips.select(batch), bar.advance if bar else lambda count: None)
                speaker = speaker or main_speaker(measured)
                for clip, profile, problem in zip(batch, measured, screen(measured, speaker), strict=True):
                    if profile.may_be_speech:
                        snr[clip] = profile.snr
                        reverb[clip] = profile.reverb or np.nan
                    for kind, reason in filter(None, [problem, *recording_problems(profile)]):
                        reasons[kind][clip] = reason.removesuffix(".")
    findings = [_finding(kind, clips, found) for kind, found in sorted(reasons.items())]
    return Screening(len(chosen), snr, reverb, profiles.skipped), findings


def _finding(kind: str, clips: Clips, reasons: dict[int, str]) -> Finding:
    hits = sorted(reasons)
    return Finding.of(kind, clips.select(np.array(hits)), np.array([reasons[clip] for clip in hits], object))


def _by_speaker(clips: Clips, budget: float) -> Iterator[Indices]:
    """Yield the clips to screen of each speaker, the largest speaker first, until `budget` seconds are spent.

    They are shuffled by their audio's hash, so a sample stays nearly the same when the dataset changes a little.
    """
    names, speakers = clips.groups("speaker")
    speakers = speakers + clips.which.astype(np.uint32) * len(names)  # Two datasets may use one name for two people.
    seconds = clips.seconds()
    totals = np.bincount(speakers, seconds)
    order = np.lexsort((clips.column("digest").view(np.uint64)[::2], speakers))
    bounds = np.concatenate([[0], np.bincount(speakers).cumsum()])
    count = int(np.count_nonzero(totals))
    quota = math.inf
    if totals.sum() > budget:
        quota = budget / min(count, _SAMPLED_SPEAKERS)
    for speaker in np.argsort(-totals, kind="stable")[:count]:
        own = order[bounds[speaker] : bounds[speaker + 1]]
        own = own[: seconds[own].cumsum().searchsorted(quota) + 1]
        yield own
        budget -= seconds[own].sum()
        if budget <= 0:
            return


class _CachedProfiles:
    def __init__(self, profiler: Profiler, folder: Path | None) -> None:
        self._profiler = profiler
        self.skipped = self._profiler.skipped
        self._cache = FeatureCache.under(folder, "profiles", str(VERSION)) if folder else None
        if self._cache:
            self._cache.repair_and_warn()
            self._stored = self._cache.open()
            self._index = self._stored.index()

    def __call__(self, clips: Clips, advance: Callable[[int], None]) -> list[Profile]:
        profiles = []
        new = {}
        for clip, digest in zip(clips, map(bytes, clips.column("digest")), strict=True):
            row = self._index.row(digest) if self._cache else ABSENT
            if row == ABSENT:
                profile = new[digest] = self._profiler(clip.audio)
            else:
                profile = Profile.from_json(json.loads(self._stored[row].tobytes()))
            profiles.append(profile)
            advance(1)
        # A profile that was made without a model must be made again once that model is there.
        if self._cache and not self.skipped:
            values = [np.frombuffer(json.dumps(each.to_json()).encode(), np.uint8) for each in new.values()]
            try:
                self._cache.add(as_keys(new), values)
            except UserError as error:  # A shared cache may be read-only.
                warnings.warn(f"the clips will have to be screened again next time: {error}", stacklevel=1)
        return profiles

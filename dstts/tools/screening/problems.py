"""Decide from the clips' acoustic profiles what is wrong with each, and word that for the user."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dstts.tools.screening.profile import HOP_SECONDS, MOSTLY_TONES, Profile
from dstts.tools.screening.speakers import Speaker, foreign_windows, main_speaker

Kind = Literal["no_speech", "other_speaker", "music", "noise", "reverb"]

NOISY_BELOW = 25  # dB
# A short clip may have no pause in which to hear the noise alone, so its ratio is often underestimated.
_SHORT_CLIP = 2  # seconds
_SHORT_CLIP_NOISY_BELOW = 15
REVERBERANT_ABOVE = 0.3  # seconds
_MAX_MUSIC = 0.35
_NEARLY_ALL = 0.8


class Problem(NamedTuple):
    kind: Kind
    reason: str  # a sentence about the clip, such as "it is music or a tone, not speech."


def screen(profiles: Sequence[Profile], speaker: Speaker | None = None) -> list[Problem | None]:
    """Return for each clip a reason not to train on it (no speech, another speaker or music), or None.

    `speaker` defaults to the main speaker of these clips.
    """
    speaker = speaker or main_speaker(profiles)
    if speaker is None:
        return [_problem(profile, np.zeros(0, bool)) for profile in profiles]
    return list(map(_problem, profiles, foreign_windows(profiles, speaker)))


def recording_problems(profile: Profile) -> list[Problem]:
    """Return warnings about a clip's audible noise and reverberation, which do not exclude it from training."""
    if not profile.may_be_speech:
        return []
    problems = []
    if profile.snr < (NOISY_BELOW if profile.seconds >= _SHORT_CLIP else _SHORT_CLIP_NOISY_BELOW):
        problems.append(Problem("noise", f"its background noise is only {profile.snr:.0f} dB below the speech."))
    if _is_reverberant(profile):
        problems.append(Problem("reverb", f"the room echoes for about {profile.reverb:.1f} s."))
    return problems


def _is_reverberant(profile: Profile) -> bool:
    return profile.reverb is not None and profile.reverb > REVERBERANT_ABOVE


def _problem(profile: Profile, foreign: NDArray[np.bool_]) -> Problem | None:
    """Return the most serious reason not to train on a clip. `foreign` marks its windows with another speaker."""
    if not profile.may_be_speech:
        if profile.tonal >= MOSTLY_TONES or profile.music > _MAX_MUSIC:
            return Problem("no_speech", "it is music or a tone, not speech.")
        return Problem("no_speech", "no speech was found in it.")
    if foreign.any():
        if foreign.mean() >= _NEARLY_ALL:
            return Problem("other_speaker", "it sounds like someone other than the main speaker.")
        seconds = max(1, foreign.sum() * HOP_SECONDS)
        return Problem("other_speaker", f"someone else seems to speak in about {seconds:.0f} s of it.")
    # A long echo also fills the pauses with steady tones, and is reported as reverberation instead.
    if profile.music > _MAX_MUSIC and not _is_reverberant(profile):
        return Problem("music", "music plays behind the speech.")
    return None

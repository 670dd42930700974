"""Judge clips by their profiles, and say what is wrong with each in words for the user."""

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
_MOST_MUSIC = 0.35
_NEARLY_ALL = 0.8


class Problem(NamedTuple):
    kind: Kind
    reason: str  # a sentence about the clip, such as "it is music or a tone, not speech."


def screen(profiles: Sequence[Profile], speaker: Speaker | None = None) -> list[Problem | None]:
    """Return each clip's reason not to train on it, or None. `speaker` defaults to these clips' main speaker."""
    speaker = speaker or main_speaker(profiles)
    if speaker is None:
        return [_no_speech(profile) or _music(profile) for profile in profiles]
    return [
        _no_speech(profile) or _other_speaker(foreign) or _music(profile)
        for profile, foreign in zip(profiles, foreign_windows(profiles, speaker), strict=True)
    ]


def recording_problems(profile: Profile) -> list[Problem]:
    """Return a clip's noise and reverberation, where they are audible. Such a clip can still be trained on."""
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


def _no_speech(profile: Profile) -> Problem | None:
    if profile.may_be_speech:
        return None
    if profile.tonal >= MOSTLY_TONES or profile.music > _MOST_MUSIC:
        return Problem("no_speech", "it is music or a tone, not speech.")
    return Problem("no_speech", "no speech was found in it.")


def _other_speaker(foreign: NDArray[np.bool_]) -> Problem | None:
    if not foreign.any():
        return None
    if foreign.mean() >= _NEARLY_ALL:
        return Problem("other_speaker", "it sounds like someone other than the main speaker.")
    seconds = max(1, foreign.sum() * HOP_SECONDS)
    return Problem("other_speaker", f"someone else seems to speak in about {seconds:.0f} s of it.")


def _music(profile: Profile) -> Problem | None:
    # A long echo also fills the pauses with steady tones, and is reported as what it is.
    if profile.music > _MOST_MUSIC and not _is_reverberant(profile):
        return Problem("music", "music plays behind the speech.")
    return None

"""Judge clips by their profiles, and say what is wrong with each in words for the user."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from dstts.tools.screening.profile import MOSTLY_TONES, Profile
from dstts.tools.screening.speakers import SAME_PERSON, Speaker, main_speaker

Kind = Literal["no_speech", "other_speaker", "music", "noise", "reverb"]

NOISY_BELOW = 25  # dB
REVERBERANT_ABOVE = 0.4  # seconds
_LEAST_SPEECH = 0.1
_MOST_MUSIC = 0.7


class Problem(NamedTuple):
    kind: Kind
    reason: str  # a sentence about the clip, such as "it is music or a tone, not speech."


def screen(profiles: Sequence[Profile], speaker: Speaker | None = None) -> list[Problem | None]:
    """Return each clip's reason not to train on it, or None. `speaker` defaults to these clips' main speaker."""
    speaker = speaker or main_speaker(profiles)
    return [_no_speech(profile) or _other_speaker(profile, speaker) or _music(profile) for profile in profiles]


def recording_problems(profile: Profile) -> list[Problem]:
    """Return a clip's noise and reverberation, where they are audible. Such a clip can still be trained on."""
    problems = []
    if _no_speech(profile):
        return []
    if profile.snr < NOISY_BELOW:
        problems.append(Problem("noise", f"its background noise is only {profile.snr:.0f} dB below the speech."))
    if profile.reverb and profile.reverb > REVERBERANT_ABOVE:
        problems.append(Problem("reverb", f"the room's reverberation lasts about {profile.reverb:.1f} s."))
    return problems


def _no_speech(profile: Profile) -> Problem | None:
    if profile.tonal >= MOSTLY_TONES:
        return Problem("no_speech", "it is music or a tone, not speech.")
    if profile.speech is not None and profile.speech < _LEAST_SPEECH:
        return Problem("no_speech", "no speech was found in it.")
    return None


def _other_speaker(profile: Profile, speaker: Speaker | None) -> Problem | None:
    if speaker is None or not profile.voice:
        return None
    similarity = speaker.similarity(profile)
    if similarity < SAME_PERSON - 0.1 / len(profile.embeddings):
        return Problem("other_speaker", f"it sounds like another speaker (similarity {similarity:.2f}).")
    return None


def _music(profile: Profile) -> Problem | None:
    if profile.music > _MOST_MUSIC:
        return Problem("music", "music plays behind the speech.")
    return None

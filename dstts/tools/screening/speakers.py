"""Find the main speaker of some clips, and the parts of clips in which someone else speaks.

Speaker embeddings of short windows of all clips are clustered into voices. One person can have several voices, such as
one for each room. The main speaker is the voice that, together with the voices that resemble it, has the most time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dstts.tools.screening.profile import HOP_SECONDS, WINDOW_SECONDS, Profile, Vectors

# These thresholds are cosine similarities.
_SAME_VOICE = 0.74  # between a window and its voice's centroid
_SAME_PERSON = 0.85  # between two centroids, each of very much speech
_LEEWAY = 0.3  # That limit is lowered by this, divided by a voice's seconds.
_MAX_LEEWAY = 0.16
_CLEARLY_NEARER = 0.03
_INTERJECTION = 0.63

_WELL_KNOWN_SECONDS = 15
_MAX_VOICES = 64
_MAX_CANDIDATES = 500  # windows that are compared with each other to find the densest spot
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Voice:
    """Hold one cluster of speaker embeddings, such as one person in one room, and the seconds of speech in it."""

    centroid: Vectors
    variants: Vectors  # the centroid, and where it would be at other pitches and in another room
    seconds: float

    def resembles(self, other: "Voice") -> bool:
        """Tell whether two voice clusters may be one person, with more leeway for a cluster that has little speech."""
        leeway = sum(min(_LEEWAY / voice.seconds, _MAX_LEEWAY) for voice in (self, other))
        return self.similarity(other) >= _SAME_PERSON - leeway

    def similarity(self, other: "Voice") -> float:
        return float(max((self.variants @ other.centroid).max(), (other.variants @ self.centroid).max()))


@dataclass(frozen=True, eq=False)
class Speaker:
    """Hold the voice clusters that are attributed to one person."""

    voice: Voice  # the most typical one
    voices: list[Voice]  # all that resemble it, itself included

    @property
    def known_voices(self) -> list[Voice]:
        return [voice for voice in self.voices if voice is self.voice or voice.seconds >= _WELL_KNOWN_SECONDS]

    def owns(self, voice: Voice) -> bool:
        """Tell whether a cluster of speaker embeddings belongs to this speaker.

        A cluster with little speech may resemble any of the speaker's large clusters. A larger one must resemble the
        speaker's most typical cluster, or a chain of similar clusters could lead to another person.
        """
        if self.voice.resembles(voice):
            return True
        return voice.seconds < _WELL_KNOWN_SECONDS and any(known.resembles(voice) for known in self.known_voices)


def main_speaker(profiles: Sequence[Profile]) -> Speaker | None:
    """Return the speaker who talks for the longest time in these clips, or None if no clip has speaker embeddings."""
    voices = _find_voices(profiles)
    # Only a large voice can be the typical one. A small one has so much leeway that it resembles two people.
    largest = max((voice.seconds for voice in voices), default=0)
    candidates = [voice for voice in voices if voice.seconds >= largest / 3]
    speakers = [Speaker(voice, list(filter(voice.resembles, voices))) for voice in candidates]
    return max(
        speakers, key=lambda each: (sum(member.seconds for member in each.voices), each.voice.seconds), default=None
    )


def foreign_windows(profiles: Sequence[Profile], speaker: Speaker) -> list[NDArray[np.bool_]]:
    """Return for each window of each clip whether someone other than `speaker` speaks in it."""
    voices = _find_voices(profiles)
    speaker_centroids = [voice.centroid for voice in (speaker.voice, *filter(speaker.owns, voices))]
    other_centroids = [voice.centroid for voice in voices if not speaker.owns(voice)]
    known = [voice.centroid for voice in speaker.known_voices]
    results = []
    for windows in (profile.embeddings for profile in profiles):
        strangers = _nearest(windows, other_centroids) > _nearest(windows, speaker_centroids) + _CLEARLY_NEARER
        # One interjection is too short to make a voice, but it is unlike both the speaker and the rest of its clip.
        interjections = np.maximum(_nearest(windows, known), _similarity_to_rest(windows)) < _INTERJECTION
        results.append(strangers | interjections)
    return results


def _similarity_to_rest(windows: Vectors) -> NDArray[np.float32]:
    """Return each window's cosine similarity to the mean of the clip's windows that do not overlap it.

    The result is 1 for a window that has fewer than two such windows.
    """
    places = np.arange(len(windows))
    apart = np.abs(places[:, None] - places) >= round(WINDOW_SECONDS / HOP_SECONDS)
    similarities = (windows * _normalise(apart.astype(np.float32) @ windows)).sum(axis=1)
    return np.where(apart.sum(axis=1) >= 2, similarities, 1)


def _nearest(windows: Vectors, centroids: list[Vectors]) -> NDArray[np.float32]:
    """Return each window's highest cosine similarity to any of the centroids."""
    return (windows @ np.reshape(centroids, (-1, windows.shape[1])).T).max(axis=1, initial=0)


def _find_voices(profiles: Sequence[Profile]) -> list[Voice]:
    """Cluster the clips' speaker embeddings into voices by k-means, starting from the modes that mean shift finds."""
    voiced = [profile for profile in profiles if profile.voice]
    if not voiced:
        return []
    embeddings = [profile.embeddings for profile in voiced]
    windows = np.concatenate(embeddings)
    clip_of = np.repeat(np.arange(len(voiced)), list(map(len, embeddings)))
    centroids = _modes(windows)
    for _ in range(_ROUNDS):
        nearest = (windows @ centroids.T).argmax(axis=1)
        members = [nearest == label for label in np.unique(nearest)]
        centroids = _normalise(np.stack([windows[in_cluster].sum(axis=0) for in_cluster in members]))
    shifts = np.stack([profile.shifts for profile in voiced])
    voices = []
    for centroid, in_cluster in zip(centroids, members, strict=True):
        counts = np.bincount(clip_of[in_cluster], minlength=len(voiced))
        moved = windows[in_cluster].sum(axis=0) + np.tensordot(counts, shifts, axes=1)
        seconds = HOP_SECONDS * counts.sum() + (WINDOW_SECONDS - HOP_SECONDS) * np.count_nonzero(counts)
        voices.append(Voice(centroid, np.vstack([centroid, _normalise(moved)]), float(seconds)))
    return voices


def _modes(windows: Vectors) -> Vectors:
    """Find cluster centres among embeddings by repeatedly locating the densest spot by mean shift and removing it."""
    modes: list[Vectors] = []
    while len(windows) and len(modes) < _MAX_VOICES:
        sample = windows[:: 1 + len(windows) // _MAX_CANDIDATES]
        mode = sample[(sample @ sample.T >= _SAME_VOICE).sum(axis=1).argmax()]
        for _ in range(_ROUNDS):
            near = windows @ mode >= _SAME_VOICE
            mode = _normalise(windows[near].sum(axis=0))
        modes.append(mode)
        windows = windows[~near]
    return np.stack(modes)


def _normalise(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-6)

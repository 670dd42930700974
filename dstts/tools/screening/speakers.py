"""Find the main speaker of some clips, and the parts of clips in which someone else speaks.

The windows of all clips are clustered into voices. One person can have several voices, such as one for each room.
The main speaker is the voice that, together with the voices that resemble it, has the most time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dstts.tools.screening.profile import HOP_SECONDS, WINDOW_SECONDS, Profile, Vectors

# Cosine similarities
_SAME_VOICE = 0.74  # between a window and its voice's centroid
_SAME_PERSON = 0.85  # between two centroids, each of very much speech
_DOUBT = 0.3  # That limit is lowered by this, divided by a voice's seconds.
_MOST_DOUBT = 0.16
_CLEARLY_NEARER = 0.03
_INTERJECTION = 0.63

_WELL_KNOWN = 15  # seconds
_MOST_VOICES = 64
_MOST_CANDIDATES = 500  # windows that are compared with each other to find the densest spot
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Voice:
    centroid: Vectors
    variants: Vectors  # the centroid, and where it would be at other pitches and in another room
    seconds: float

    def resembles(self, other: "Voice") -> bool:
        """Tell whether both may be the same person. A centroid of little speech is uncertain, and gets more leeway."""
        leeway = sum(min(_DOUBT / voice.seconds, _MOST_DOUBT) for voice in (self, other))
        return self.similarity(other) >= _SAME_PERSON - leeway

    def similarity(self, other: "Voice") -> float:
        return float(max((self.variants @ other.centroid).max(), (other.variants @ self.centroid).max()))


@dataclass(frozen=True, eq=False)
class Speaker:
    voice: Voice  # the most typical one
    voices: list[Voice]  # all that resemble it, itself included

    @property
    def known_voices(self) -> list[Voice]:
        return [own for own in self.voices if own is self.voice or own.seconds >= _WELL_KNOWN]

    def owns(self, voice: Voice) -> bool:
        """Tell whether a voice is this speaker's.

        A few odd windows may resemble any of the speaker's well-known voices. More speech must resemble the most
        typical one, or a chain of similar voices could lead to another person.
        """
        if self.voice.resembles(voice):
            return True
        return voice.seconds < _WELL_KNOWN and any(own.resembles(voice) for own in self.known_voices)


def main_speaker(profiles: Sequence[Profile]) -> Speaker | None:
    """Return the speaker who has the most time, or None if no clip has speaker embeddings."""
    voices = _find_voices(profiles)
    # Only a large voice can be the typical one. A small one has so much leeway that it resembles two people.
    largest = max((voice.seconds for voice in voices), default=0)
    candidates = [voice for voice in voices if voice.seconds >= largest / 3]
    speakers = [Speaker(voice, list(filter(voice.resembles, voices))) for voice in candidates]
    return max(speakers, key=lambda each: (sum(own.seconds for own in each.voices), each.voice.seconds), default=None)


def same_person(first: Sequence[Profile], second: Sequence[Profile]) -> bool:
    """Tell whether two groups of clips have the same main speaker. Without evidence against it, they do."""
    one = main_speaker(first)
    other = main_speaker(second)
    return one is None or other is None or one.voice.resembles(other.voice)


def foreign_windows(profiles: Sequence[Profile], speaker: Speaker) -> list[NDArray[np.bool_]]:
    """Return for each window of each clip whether someone other than `speaker` speaks in it."""
    own = [speaker.voice.centroid]
    foreign = []
    for voice in _find_voices(profiles):
        if speaker.owns(voice):
            own.append(voice.centroid)
        else:
            foreign.append(voice.centroid)
    known = [voice.centroid for voice in speaker.known_voices]
    results = []
    for windows in (profile.embeddings for profile in profiles):
        strangers = _nearest(windows, foreign) > _nearest(windows, own) + _CLEARLY_NEARER
        # One interjection is too short to make a voice, but it is unlike both the speaker and the rest of its clip.
        interjections = np.maximum(_nearest(windows, known), _similarity_to_rest(windows)) < _INTERJECTION
        results.append(strangers | interjections)
    return results


def _similarity_to_rest(windows: Vectors) -> NDArray[np.float32]:
    """Compare each window with the mean of those that do not overlap it, or return 1 if there are too few."""
    places = np.arange(len(windows))
    apart = np.abs(places[:, None] - places) >= round(WINDOW_SECONDS / HOP_SECONDS)
    similarities = (windows * _unit(apart.astype(np.float32) @ windows)).sum(axis=1)
    return np.where(apart.sum(axis=1) >= 2, similarities, 1)


def _nearest(windows: Vectors, centroids: list[Vectors]) -> NDArray[np.float32]:
    return (windows @ np.reshape(centroids, (-1, windows.shape[1])).T).max(axis=1, initial=0)


def _find_voices(profiles: Sequence[Profile]) -> list[Voice]:
    """Cluster the windows by k-means, with as many clusters as it takes to cover them."""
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
        centroids = _unit(np.stack([windows[own].sum(axis=0) for own in members]))
    shifts = np.stack([profile.shifts for profile in voiced])
    voices = []
    for centroid, own in zip(centroids, members, strict=True):
        counts = np.bincount(clip_of[own], minlength=len(voiced))
        moved = windows[own].sum(axis=0) + np.tensordot(counts, shifts, axes=1)
        seconds = HOP_SECONDS * counts.sum() + (WINDOW_SECONDS - HOP_SECONDS) * np.count_nonzero(counts)
        voices.append(Voice(centroid, np.vstack([centroid, _unit(moved)]), float(seconds)))
    return voices


def _modes(windows: Vectors) -> Vectors:
    """Find the densest spot by mean shift, set its windows aside, and repeat until none is left."""
    modes: list[Vectors] = []
    while len(windows) and len(modes) < _MOST_VOICES:
        sample = windows[:: 1 + len(windows) // _MOST_CANDIDATES]
        mode = sample[(sample @ sample.T >= _SAME_VOICE).sum(axis=1).argmax()]
        for _ in range(_ROUNDS):
            near = windows @ mode >= _SAME_VOICE
            mode = _unit(windows[near].sum(axis=0))
        modes.append(mode)
        windows = windows[~near]
    return np.stack(modes)


def _unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-6)

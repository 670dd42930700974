"""Find the main speaker of some clips, and tell whether other clips are of the same person."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dstts.tools.screening.profile import Profile

Vectors = NDArray[np.float32]

SAME_PERSON = 0.75


@dataclass(frozen=True, eq=False)
class Speaker:
    centroid: Vectors
    seconds: float  # of the clips that it was made from

    def similarity(self, profile: Profile) -> float:
        return float(_unit(profile.embeddings.sum(axis=0)) @ self.centroid)


def main_speaker(profiles: Sequence[Profile]) -> Speaker | None:
    """Return the speaker who has the most time, or None if no clip has speaker embeddings."""
    voiced = [profile for profile in profiles if profile.voice]
    if not voiced:
        return None
    vectors = _unit(np.stack([profile.embeddings.sum(axis=0) for profile in voiced]))
    seconds = np.array([profile.seconds for profile in voiced], np.float32)
    centroid = vectors[((vectors @ vectors.T > SAME_PERSON) @ seconds).argmax()]
    for _ in range(3):
        own = vectors @ centroid > SAME_PERSON
        centroid = _unit(seconds[own] @ vectors[own])
    return Speaker(centroid, float(seconds[own].sum()))


def same_person(first: Sequence[Profile], second: Sequence[Profile]) -> bool:
    """Tell whether two groups of clips have the same main speaker. Without evidence against it, they do."""
    one = main_speaker(first)
    other = main_speaker(second)
    return one is None or other is None or float(one.centroid @ other.centroid) > SAME_PERSON


def _unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-6)

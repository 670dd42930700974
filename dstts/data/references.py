"""Store some audio of each speaker among a run's assets, so that a checkpoint can be exported without its dataset."""

import json
from collections.abc import Mapping
from typing import Any

from safetensors.torch import load, save
from torch import Tensor

from dstts.data.survey import MOST_VOICES, Survey
from dstts.files import to_json

METADATA_ASSET = "facts.json"  # This holds `speakers`, and whatever else a family needs to keep.
_RECORDINGS = "recordings.safetensors"  # This maps "SPEAKER/N" to 16-bit audio. SPEAKER is an index into `speakers`.


def reference_assets(survey: Survey, rate: int, metadata: Mapping[str, Any]) -> dict[str, bytes]:
    """Return two assets: a few recordings of the speakers who have the most audio, and `metadata` with their names."""
    by_speaker = survey.first_clips(MOST_VOICES)
    recordings = {
        f"{index}/{number}": (clip.audio.read(rate).clamp(-1, 1) * 32767).round().short()
        for index, clips in enumerate(by_speaker.values())
        for number, clip in enumerate(clips)
    }
    return {METADATA_ASSET: to_json({**metadata, "speakers": list(by_speaker)}), _RECORDINGS: save(recordings)}


def load_references(assets: Mapping[str, bytes]) -> dict[str, list[Tensor]]:
    """Return each speaker's reference recordings from the assets that `reference_assets` made."""
    speakers = json.loads(assets[METADATA_ASSET])["speakers"]
    stored = load(assets[_RECORDINGS])
    recordings: dict[str, list[Tensor]] = {speaker: [] for speaker in speakers}
    for index, number in sorted(tuple(map(int, key.split("/"))) for key in stored):
        recordings[speakers[index]].append(stored[f"{index}/{number}"] / 32767)
    return recordings

"""Some audio of each speaker, kept among the assets so that a checkpoint can be exported without its dataset."""

import json

from safetensors.torch import load, save
from torch import Tensor

from dstts.api.family import Assets
from dstts.data.survey import MOST_VOICES, Survey

FACTS = "facts.json"  # `speakers`, and what else a family wants to keep
RECORDINGS = "recordings.safetensors"  # "SPEAKER/N" -> 16-bit audio, with speakers by their index in the facts


def voice_recordings(survey: Survey, rate: int) -> tuple[list[str], bytes]:
    """The speakers with the most audio, and the content of `RECORDINGS`."""
    by_speaker = survey.first_clips(MOST_VOICES)
    recordings = {
        f"{index}/{number}": (clip.audio.read(rate).clamp(-1, 1) * 32767).round().short()
        for index, clips in enumerate(by_speaker.values())
        for number, clip in enumerate(clips)
    }
    return list(by_speaker), save(recordings)


def reference_recordings(assets: Assets) -> dict[str, list[Tensor]]:
    speakers = json.loads(assets[FACTS])["speakers"]
    stored = load(assets[RECORDINGS])
    recordings: dict[str, list[Tensor]] = {speaker: [] for speaker in speakers}
    for index, number in sorted(tuple(map(int, key.split("/"))) for key in stored):
        recordings[speakers[index]].append(stored[f"{index}/{number}"] / 32767)
    return recordings

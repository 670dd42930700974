"""Which style each speaker of a run trains, and where a new speaker's style starts."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from dstts import files
from dstts.api.family import Assets
from dstts.data.clips import Clip, Clips
from dstts.data.renames import new_speaker_name
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.export import FIRST_STYLES, style_for, style_rows
from dstts.families.kokoro.speak import KokoroSpeaker
from dstts.families.references import FACTS

_USUAL_PHONEMES = 100  # Training starts from a stock voice's style for a text of this length.
NO_SPEAKERS: dict[str, Any] = {"voices": [], "rows": {}, "origins": {}}


def with_speakers(settings: Settings, assets: Assets, first_clips: Mapping[str, Sequence[Clip]]) -> Assets:
    """Return the assets with a style for every speaker in `first_clips`. Existing styles keep their rows."""
    facts = json.loads(assets[FACTS])
    rows = style_rows(facts)
    newcomers = {speaker: clips for speaker, clips in first_clips.items() if speaker not in rows}
    changed = {}
    if newcomers:
        styles, origins = _first_styles(settings, newcomers)
        if facts["voices"]:
            styles = torch.cat([load(assets[FIRST_STYLES])["weight"], styles])
        changed[FIRST_STYLES] = save({"weight": styles})
        rows |= {speaker: row for row, speaker in enumerate(newcomers, start=len(facts["voices"]))}
        facts["voices"] += newcomers
        facts["origins"] |= origins
    languages = {speaker: clips[0].language for speaker, clips in first_clips.items()}
    facts["voice_languages"] = facts.get("voice_languages", {}) | languages
    # The first voice is an export's default, so it must be one that still trains.
    facts["rows"] = dict(sorted(rows.items(), key=lambda item: item[0] not in first_clips))
    return {**assets, **changed, FACTS: files.to_json(facts)}


def rows_after_renames(rows: Mapping[str, int], clips: Clips, earlier_marks: bytes) -> dict[str, int]:
    """Give a renamed speaker's style to the new name. A speaker who was merged into another loses theirs."""
    speakers, _ = clips.groups("speaker")
    renamed: dict[str, int] = {}
    for speaker, row in rows.items():
        new_name = None if speaker in speakers else new_speaker_name(speaker, clips, earlier_marks)
        if new_name is None:
            renamed[speaker] = row
        elif new_name not in rows:
            renamed.setdefault(new_name, row)
    return renamed


def _first_styles(settings: Settings, first_clips: Mapping[str, Sequence[Clip]]) -> tuple[Tensor, dict[str, str]]:
    """Return a style for each speaker, and the name of the base's voice that it is taken from."""
    styles = torch.zeros(len(first_clips), 2 * settings.style_width)
    origins: dict[str, str] = {}
    if settings.base:
        stock = KokoroSpeaker(BASES.read(settings.base), torch.device("cpu"))
        for row, (speaker, own) in enumerate(first_clips.items()):
            chosen = settings.voice or (speaker if speaker in stock.voices else None)
            origins[speaker] = chosen or stock.nearest_voice([clip.audio for clip in own], own[0].language)
            styles[row] = style_for(stock.voices[origins[speaker]], _USUAL_PHONEMES)
    return styles, origins

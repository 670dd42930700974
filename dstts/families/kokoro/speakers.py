"""Assign each speaker of a Kokoro run a trainable style vector, and choose its initial value."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from dstts.api import Assets, Clip, files
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.export import FIRST_STYLES, style_for, style_rows
from dstts.families.kokoro.speak import KokoroSpeaker

_USUAL_PHONEMES = 100  # Training starts from a published voice's style for a text of this length.
NO_SPEAKERS: dict[str, Any] = {"voices": [], "rows": {}, "origins": {}}


def with_speakers(settings: Settings, assets: Assets, first_clips: Mapping[str, Sequence[Clip]]) -> Assets:
    """Return the run's assets with an initial style vector added for each new speaker in `first_clips`.

    Existing speakers keep their rows in the matrix of styles.
    """
    metadata = json.loads(assets[files.METADATA_ASSET])
    rows = style_rows(metadata)
    newcomers = {speaker: clips for speaker, clips in first_clips.items() if speaker not in rows}
    changed = {}
    if newcomers:
        styles, origins = _first_styles(settings, newcomers)
        if metadata["voices"]:
            styles = torch.cat([load(assets[FIRST_STYLES])["weight"], styles])
        changed[FIRST_STYLES] = save({"weight": styles})
        rows |= {speaker: row for row, speaker in enumerate(newcomers, start=len(metadata["voices"]))}
        metadata["voices"] += newcomers
        metadata["origins"] |= origins
    languages = {speaker: clips[0].language for speaker, clips in first_clips.items()}
    metadata["voice_languages"] = metadata.get("voice_languages", {}) | languages
    # The first voice is an export's default, so it must be one that still trains.
    metadata["rows"] = dict(sorted(rows.items(), key=lambda item: item[0] not in first_clips))
    return {**assets, **changed, files.METADATA_ASSET: files.to_json(metadata)}


def rows_after_renames(rows: Mapping[str, int], new_names: Mapping[str, str]) -> dict[str, int]:
    """Update the map from speakers to style rows after speakers were renamed in the dataset.

    A renamed speaker keeps their style. A speaker who was merged into another loses theirs.
    """
    renamed: dict[str, int] = {}
    for speaker, row in rows.items():
        if speaker not in new_names:
            renamed[speaker] = row
        elif new_names[speaker] not in rows:
            renamed.setdefault(new_names[speaker], row)
    return renamed


def _first_styles(settings: Settings, first_clips: Mapping[str, Sequence[Clip]]) -> tuple[Tensor, dict[str, str]]:
    """Return an initial style vector for each speaker, and the name of the base model's voice that it copies."""
    styles = torch.zeros(len(first_clips), 2 * settings.style_width)
    origins: dict[str, str] = {}
    if settings.base:
        stock = KokoroSpeaker(BASES.read(settings.base), torch.device("cpu"))
        for row, (speaker, clips) in enumerate(first_clips.items()):
            chosen = settings.voice or (speaker if speaker in stock.voices else None)
            origins[speaker] = chosen or stock.nearest_voice([clip.audio for clip in clips], clips[0].language)
            styles[row] = style_for(stock.voices[origins[speaker]], _USUAL_PHONEMES)
    return styles, origins

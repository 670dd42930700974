"""Prepare a Kokoro run before its first step, and extract training targets from recordings.

Kokoro is published without networks that extract durations, pitch or energy, so they are computed here.
"""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.api import Assets, Clip, Config, Mel, Preparation, Survey, files, styletts
from dstts.api.audio import estimate_pitch, trim_silence
from dstts.api.nn import with_slm_config
from dstts.api.text import Readability, TextMemo, short_list, short_symbol_list
from dstts.families.kokoro import alignment, text
from dstts.families.kokoro.bases import BASES, NEUTRAL
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.export import style_rows
from dstts.families.kokoro.speakers import NO_SPEAKERS, rows_after_renames, with_speakers

MAX_CLIP_SECONDS = 60  # This is in seconds. The memory that alignment takes grows with the square of the length.
TARGETS_VERSION = 2  # Raise this cache version when `pad_with_silence`, `contours` or alignment.py changes.

_TRIM_DB = 40
_SILENCE = (0.4, 0.6)  # The published voices have about this many seconds before and after the speech.
# These two convert StyleTTS2's energy to the scale of Kokoro's predictor.
_ENERGY_SCALE = 0.98
_ENERGY_SHIFT = 0.32
_PAUSE_DEPTH = 9  # A frame whose energy is this far (39 dB) below the loud frames is a pause.


def prepare(config: Config, clips: Sequence[Clip], stored: Assets, resuming: bool) -> Preparation:
    """Set up a Kokoro run's vocabulary and initial speaker styles, and decide which clips it must reject."""
    settings = config.settings(Settings)
    base = BASES.read(settings.base) if settings.base and not resuming else None
    metadata = json.loads(stored.get(files.METADATA_ASSET, b"{}"))
    vocabulary = metadata.setdefault("vocabulary", base.config["vocabulary"] if base else text.VOCABULARY)
    phonemize = TextMemo(config, "phonemes", text.version(), text.phonemize)
    # A resumed run keeps the languages that it has been learning.
    readability = Readability(trained=metadata.get("languages", ()), reads_cjk=True)
    rejection_reason = partial(_rejection_reason, settings, vocabulary, readability, phonemize)
    survey = Survey(clips, rejection_reason)
    if resuming:
        rows = style_rows(metadata)
        metadata["rows"] = rows_after_renames(rows, files.renamed_speakers(rows, clips, config.run_dir))
    else:
        metadata |= NO_SPEAKERS | {"alignment": alignment.VERSION}
    metadata["languages"] = list(dict.fromkeys([*survey.languages, *metadata.get("languages", ())]))
    metadata["in_ipa"] = styletts.mostly_phonemes(clips, survey)
    assets = with_speakers(settings, {**stored, files.METADATA_ASSET: files.to_json(metadata)}, survey.first_clips())
    return Preparation(
        sample_rate=settings.mel.sample_rate,
        assets=with_slm_config(settings.slm.name, assets) if any(map(styletts.uses_slm, config.phase_list)) else assets,
        rejection_reason=rejection_reason,
        notes=_notes(json.loads(assets[files.METADATA_ASSET])),
        limits={
            "length": f"at most {MAX_CLIP_SECONDS} s",
            "text": f"at most {settings.bert.positions - 2} phonemes, and {_pairs_per_second(settings):g} a second",
            "sample rate": f"{settings.mel.sample_rate} Hz",
        },
        unknown_characters=partial(_unknown_characters, vocabulary, readability),
        reads_phonemes=True,
    )


def _notes(metadata: Mapping[str, Any]) -> list[str]:
    notes = []
    origins = [(speaker, voice) for speaker, voice in metadata["origins"].items() if speaker in metadata["rows"]]
    if stock := [f"{speaker} from {voice}" for speaker, voice in origins if voice not in (NEUTRAL, speaker)]:
        notes.append(f"the styles start from the base's voices: {short_list(stock)}. model.voice chooses another.")
    if metadata["in_ipa"]:
        notes.append(
            "the transcripts are phonemes, and are taken as they are. Kokoro expects misaki's spelling, and a "
            "recogniser's error rates mean nothing against them. Plain text has neither problem."
        )
    return notes


def _rejection_reason(
    settings: Settings, vocabulary: Mapping[str, int], readability: Readability, phonemize: TextMemo, clip: Clip
) -> str | None:
    """Return the reason why Kokoro cannot train on a clip, or None if it can."""
    if problem := readability.problem(clip.text, clip.language):
        return problem
    phonemes = phonemize(clip.text, clip.language)
    if unknown := text.unknown_in(phonemes, vocabulary):
        return f"the model has no token for {short_symbol_list(unknown)} in its phonemes."
    if not text.has_sound(phonemes, vocabulary):
        return "its text has no phoneme that the model knows."
    symbols = len(text.tokens_of(phonemes, vocabulary)) - 2
    max_symbols = settings.bert.positions - 2
    if symbols > max_symbols:
        return f"its text has {symbols} phonemes, and Kokoro reads at most {max_symbols}. Split the clip."
    pairs = int(clip.audio.seconds * _pairs_per_second(settings))
    if symbols > pairs:
        return f"its text has {symbols} phonemes, and {clip.audio.seconds:.2f} s have room for {pairs}."
    if clip.audio.seconds > MAX_CLIP_SECONDS:
        return f"it lasts {clip.audio.seconds:.1f} s, and the limit is {MAX_CLIP_SECONDS} s. `dstts segment` cuts it."
    return None


def _unknown_characters(vocabulary: Mapping[str, int], readability: Readability, clip: Clip) -> list[str]:
    if readability.problem(clip.text, clip.language):
        return []
    return text.unknown_in(text.phonemize(clip.text, clip.language), vocabulary)


def _pairs_per_second(settings: Settings) -> float:
    return settings.mel.sample_rate / settings.mel.hop / 2


def pad_with_silence(settings: Settings, recording: Tensor, tokens: int) -> Tensor:
    """Trim the silence around a recording, and pad it with as much silence as Kokoro's published voices have.

    The result lasts a whole number of frame pairs, and at least one pair for each token.
    """
    mel = settings.mel
    pair = 2 * mel.hop
    speech = trim_silence(
        recording, _TRIM_DB, Mel(sample_rate=mel.sample_rate, fft=mel.fft, window=mel.window, hop=mel.hop)
    )
    before, after = (round(seconds * mel.sample_rate) for seconds in _SILENCE)
    pairs = max(tokens, (before + len(speech) + after) // pair)
    return F.pad(speech, (before, pairs * pair - before - len(speech)))


def contours(settings: Settings, audio: Tensor) -> Tensor:
    """Return a recording's pitch and energy for each mel frame, with shape (frames, 2).

    As Kokoro expects, the pitch is interpolated through unvoiced consonants, and is 0 only in pauses.
    """
    frames = len(audio) // settings.mel.hop
    loudness = styletts.frame_energy(styletts.LogMel(settings)(audio))[:frames]
    pitch = estimate_pitch(audio, settings.mel.sample_rate, settings.mel.hop)[:frames]
    voiced = pitch.nonzero()[:, 0]
    if len(voiced):
        pitch = torch.from_numpy(np.interp(np.arange(frames), voiced, pitch[voiced].log())).float().exp()
    audible = loudness > loudness.quantile(0.95) - _PAUSE_DEPTH
    return torch.stack([pitch * audible, _ENERGY_SCALE * loudness + _ENERGY_SHIFT], dim=1)

"""What a run takes from its data and its base before step 1, and which clips it can use."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from dstts import files
from dstts.api.family import Assets
from dstts.config.schema import Config
from dstts.data.clips import Clip
from dstts.data.text_memo import TextMemo
from dstts.errors import some, some_symbols
from dstts.families._old import Limits, Objection
from dstts.families.kokoro import text
from dstts.families.kokoro.bases import NEUTRAL, open_base
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.export import style_for
from dstts.families.kokoro.speak import KokoroSpeaker
from dstts.families.references import FACTS, Survey
from dstts.families.styletts2.switches import uses_slm
from dstts.families.styletts2.text import can_phonemize, looks_like_phonemes
from dstts.nn.slm import with_backbone

FIRST_STYLES = "first_styles.safetensors"
LONGEST_CLIP = 60  # seconds. Aligning takes memory by their square.
_USUAL_PHONEMES = 100  # Of a stock voice's rows, that for so many phonemes is where training starts.
_SAMPLED = 100  # texts, to tell whether the transcripts are phonemes


def make_assets(config: Config, clips: Sequence[Clip], resumed: Assets) -> Assets:
    settings = Settings.model_validate(config.model)
    if not resumed:
        vocabulary = open_base(settings.base).vocabulary if settings.base else text.VOCABULARY
        resumed = with_new_speakers(config, clips, {FACTS: files.to_json({"vocabulary": vocabulary})})
    return with_backbone(settings.slm.name, resumed) if any(map(uses_slm, config.phase_list)) else resumed


def with_new_speakers(config: Config, clips: Sequence[Clip], earlier: Assets) -> Assets:
    settings, facts = Settings.model_validate(config.model), facts_of(earlier)
    survey = Survey(clips, objection(config, earlier))
    first_clips, origins = survey.first_clips(), {}
    styles = torch.zeros(len(first_clips), 2 * settings.style_width)
    if settings.base:
        base = KokoroSpeaker(open_base(settings.base), torch.device("cpu"))
        for row, (speaker, own) in enumerate(first_clips.items()):
            chosen = settings.voice or (speaker if speaker in base.voices else None)
            origins[speaker] = chosen or base.nearest_voice([clip.audio for clip in own], own[0].language)
            styles[row] = style_for(base.voices[origins[speaker]], _USUAL_PHONEMES)
    sample = [clips[index] for index in survey.usable[:: max(1, len(survey.usable) // _SAMPLED)]]
    facts |= {
        "voices": list(first_clips),
        "origins": origins,
        "languages": list(dict.fromkeys([*survey.languages, *facts.get("languages", ())])),
        "in_ipa": 2 * sum(looks_like_phonemes(clip.text, clip.language) for clip in sample) > len(sample),
    }
    return {**earlier, FACTS: files.to_json(facts), FIRST_STYLES: save({"weight": styles})}


def facts_of(assets: Assets) -> dict[str, Any]:
    return json.loads(assets[FACTS])


def first_styles(assets: Assets) -> Tensor:
    return load(assets[FIRST_STYLES])["weight"]


def notes(config: Config, assets: Assets) -> list[str]:
    facts, found = facts_of(assets), []
    origins = facts["origins"].items()
    if stock := [f"{speaker} from {voice}" for speaker, voice in origins if voice not in (NEUTRAL, speaker)]:
        found.append(f"the styles start from the base's voices: {some(stock)}. model.voice chooses another.")
    if facts["in_ipa"]:
        found.append(
            "the transcripts are phonemes, and are taken as they are. Kokoro expects misaki's spelling, and a "
            "recogniser's error rates mean nothing against them. Plain text has neither problem."
        )
    return found


def objection(config: Config, assets: Assets) -> Objection:
    settings, vocabulary = Settings.model_validate(config.model), facts_of(assets)["vocabulary"]
    phonemize, most = TextMemo(config, "phonemes", text.version(), text.phonemize), settings.bert.positions - 2

    def reason(clip: Clip) -> str | None:
        if not _readable(clip):
            return f"it is plain text, and espeak-ng has no voice for its language, {clip.language}. Give phonemes."
        phonemes = phonemize(clip.text, clip.language)
        if unknown := text.unknown_in(phonemes, vocabulary):
            return f"the model has no token for {some_symbols(unknown)} in its phonemes."
        if not text.has_sound(phonemes, vocabulary):
            return "its text has no phoneme that the model knows."
        if (symbols := len(text.tokens_of(phonemes, vocabulary)) - 2) > most:
            return f"its text has {symbols} phonemes, and Kokoro reads at most {most}. Split the clip."
        if symbols > (room := int(clip.audio.seconds * _pairs_per_second(settings))):
            return f"its text has {symbols} phonemes, and {clip.audio.seconds:.2f} s have room for {room}."
        if clip.audio.seconds > LONGEST_CLIP:
            return f"it lasts {clip.audio.seconds:.1f} s, and the limit is {LONGEST_CLIP} s. `dstts segment` cuts it."
        return None

    return reason


def limits(config: Config, assets: Assets) -> Limits:
    settings, vocabulary = Settings.model_validate(config.model), facts_of(assets)["vocabulary"]
    described = {
        "length": f"at most {LONGEST_CLIP} s",
        "text": f"at most {settings.bert.positions - 2} phonemes, and {_pairs_per_second(settings):g} a second",
        "sample rate": f"{settings.mel.sample_rate} Hz",
    }

    def unknown(clip: Clip) -> list[str]:
        return text.unknown_in(text.phonemize(clip.text, clip.language), vocabulary) if _readable(clip) else []

    return Limits(settings.mel.sample_rate, described, unknown)


def _readable(clip: Clip) -> bool:
    return looks_like_phonemes(clip.text, clip.language) or can_phonemize(clip.language)


def _pairs_per_second(settings: Settings) -> float:
    return settings.mel.sample_rate / settings.mel.hop / 2

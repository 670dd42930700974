"""What a run takes from its data or its base before step 1: tokenizer, mel statistics and reference recordings."""

import json
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from dstts.config.schema import Config, overlay
from dstts.data.clips import Clip
from dstts.data.dataset import Objection
from dstts.errors import UserError, some
from dstts.families import Assets
from dstts.families.xtts.base import LONGEST_SENTENCE, TOKENIZER
from dstts.families.xtts.bases import open_base
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks.rows import EXTRA_CODE_POSITIONS, EXTRA_TEXT_POSITIONS
from dstts.families.xtts.normalisation import language_tag
from dstts.families.xtts.phases import uses_slm
from dstts.families.xtts.settings import Settings
from dstts.families.xtts.text import TextTokenizer
from dstts.families.xtts.text_check import TextCheck
from dstts.families.xtts.vocabulary import extend_tokenizer, learn_tokenizer
from dstts.files import to_json
from dstts.speech import slm

FACTS = "facts.json"  # mel_stats, languages, added_languages, longest_sentence, speakers
RECORDINGS = "recordings.safetensors"  # "SPEAKER/N" -> 16-bit audio, with speakers by their index in the facts
SLM_CONFIG = "slm.json"

SHORTEST_CLIP = 0.3
CLIPS_FOR_STATISTICS = 500
MOST_VOICES = 100
SECONDS_PER_VOICE = 15


def make_assets(config: Config, clips: Sequence[Clip], resumed: Assets) -> Assets:
    settings = Settings.model_validate(config.model)
    assets = dict(resumed or _first_assets(settings, clips))
    if any(map(uses_slm, config.phase_list)):
        known = json.loads(assets.get(SLM_CONFIG, "{}"))
        if known.get("name") != settings.slm.name:
            assets[SLM_CONFIG] = to_json({"name": settings.slm.name, "config": slm.backbone_config(settings.slm.name)})
    return assets


def with_new_voices(config: Config, clips: Sequence[Clip], earlier: Assets) -> Assets:
    """The tokenizer and the mel statistics belong to the weights, and stay."""
    settings, facts = Settings.model_validate(config.model), json.loads(earlier[FACTS])
    survey = _survey(settings, clips)
    facts["speakers"], recordings = _reference_recordings(settings, clips, survey)
    facts["longest_sentence"] = min(max(facts["longest_sentence"], survey.longest_text), LONGEST_SENTENCE)
    return {**earlier, FACTS: to_json(facts), RECORDINGS: save(recordings)}


class _Survey:
    """What one pass over the usable clips tells. It keeps no clip, since there may be millions."""

    def __init__(self) -> None:
        self.usable, self.longest_text = array("q"), 0
        self.languages: dict[str, None] = {}  # in the order of their first clips
        self.seconds: dict[str, float] = defaultdict(float)  # by speaker
        self.first_clips: dict[str, list[int]] = defaultdict(list)  # by speaker, enough for a voice

    def add(self, index: int, clip: Clip) -> None:
        self.usable.append(index)
        self.longest_text = max(self.longest_text, len(clip.text))
        self.languages[clip.language] = None
        if self.seconds[clip.speaker] < SECONDS_PER_VOICE:
            self.first_clips[clip.speaker].append(index)
        self.seconds[clip.speaker] += clip.audio.seconds


def _survey(settings: Settings, clips: Sequence[Clip]) -> _Survey:
    survey, length_objection = _Survey(), _length_objection(settings)
    for index, clip in enumerate(clips):
        if not length_objection(clip):
            survey.add(index, clip)
    if not survey.usable:
        first = clips[0]
        raise UserError(f"no clip of {first.source} fits the model. Line {first.line}: {length_objection(first)}")
    return survey


def _first_assets(settings: Settings, clips: Sequence[Clip]) -> dict[str, bytes]:
    survey = _survey(settings, clips)
    languages, longest = list(dict.fromkeys(map(language_tag, survey.languages))), survey.longest_text
    texts = ((clip.text, clip.language) for clip in map(clips.__getitem__, survey.usable))
    added = []
    if settings.base:
        base = open_base(settings.base)
        statistics, known = base.weights["mel_stats"], TextTokenizer(base.tokenizer).languages
        added = [language for language in languages if language not in known]
        tokenizer = base.tokenizer
        if added:
            tokenizer = extend_tokenizer(tokenizer, settings.gpt.text_tokens, texts, settings.new_tokens)
        languages += [language for language in known if language not in languages]
        longest = max(longest, base.longest_sentence)
    else:
        tokenizer = learn_tokenizer(texts, languages, settings.gpt.text_tokens)
        sample = survey.usable[:: max(1, len(survey.usable) // CLIPS_FOR_STATISTICS)]
        statistics = _mel_statistics(settings, [clips[index] for index in sample])
    speakers, recordings = _reference_recordings(settings, clips, survey)
    facts = {
        "mel_stats": statistics.tolist(),
        "languages": languages,
        "added_languages": added,
        "longest_sentence": min(longest, LONGEST_SENTENCE),
        "speakers": speakers,
    }
    return {TOKENIZER: tokenizer.encode(), FACTS: to_json(facts), RECORDINGS: save(recordings)}


def _mel_statistics(settings: Settings, clips: Sequence[Clip]) -> Tensor:
    """Each band's root mean square, which the log-mels are divided by."""
    raw = Mels(settings.mel, torch.ones(settings.mel.bands))
    frames = torch.cat([raw.for_codec(clip.audio.read(settings.mel.sample_rate)) for clip in clips], dim=1)
    return frames.double().square().mean(dim=1).sqrt().float()


def _reference_recordings(
    settings: Settings, clips: Sequence[Clip], survey: _Survey
) -> tuple[list[str], dict[str, Tensor]]:
    """Some audio of the speakers with the most, kept so that a checkpoint can be exported without its dataset."""
    speakers = sorted(survey.seconds, key=lambda name: -survey.seconds[name])[:MOST_VOICES]
    recordings = {
        f"{index}/{number}": (clips[clip].audio.read(settings.mel.sample_rate).clamp(-1, 1) * 32767).round().short()
        for index, speaker in enumerate(speakers)
        for number, clip in enumerate(survey.first_clips[speaker])
    }
    return speakers, recordings


def reference_recordings(assets: Assets) -> dict[str, list[Tensor]]:
    speakers, stored = json.loads(assets[FACTS])["speakers"], load(assets[RECORDINGS])
    recordings: dict[str, list[Tensor]] = {speaker: [] for speaker in speakers}
    for index, number in sorted(tuple(map(int, key.split("/"))) for key in stored):
        recordings[speakers[index]].append(stored[f"{index}/{number}"] / 32767)
    return recordings


def mel_statistics(assets: Assets) -> Tensor:
    return torch.tensor(json.loads(assets[FACTS])["mel_stats"])


def grown_settings(model: Mapping[str, Any], assets: Assets) -> Settings:
    """The settings with text tables large enough for the run's vocabulary."""
    size = max(model["gpt"]["text_tokens"], TextTokenizer(assets[TOKENIZER].decode()).size)
    return Settings.model_validate(overlay(model, {"gpt": {"text_tokens": size}}))


def notes(config: Config, assets: Assets) -> list[str]:
    if added := json.loads(assets[FACTS])["added_languages"]:
        count = grown_settings(config.model, assets).gpt.text_tokens - config.model["gpt"]["text_tokens"]
        return [f"the base does not know the language {some(added)}, so it is added, with {count} new tokens."]
    if not (config.model["base"] or config.start_from) and config.phase_list[0].name != "codec":
        return ["this run starts from scratch without a codec phase, so the GPT learns the codes of a random codec."]
    return []


def objection(config: Config, assets: Assets) -> Objection:
    settings, tokenizer = grown_settings(config.model, assets), TextTokenizer(assets[TOKENIZER].decode())
    length_objection = _length_objection(settings)
    text_objection = TextCheck(config, tokenizer, settings.gpt.text_positions - EXTRA_TEXT_POSITIONS)
    return lambda clip: length_objection(clip) or text_objection(clip.text, clip.language)


def _length_objection(settings: Settings) -> Objection:
    longest = (settings.gpt.code_positions - EXTRA_CODE_POSITIONS) * settings.samples_per_code
    rate = settings.mel.sample_rate

    def reason(clip: Clip) -> str | None:
        if SHORTEST_CLIP * rate <= clip.audio.samples(rate) <= longest:
            return None
        return f"it lasts {clip.audio.seconds:.2f} s, and the model takes {SHORTEST_CLIP} to {longest / rate:.1f} s."

    return reason

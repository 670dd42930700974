"""What a run takes from its data or its base before step 1: tokenizer, mel statistics and reference recordings."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dstts.api.family import Assets
from dstts.audio.levels import raised
from dstts.config.schema import Config, overlay
from dstts.data.clips import Clip
from dstts.errors import some
from dstts.families._old import Objection
from dstts.families.references import FACTS, RECORDINGS, Survey
from dstts.families.xtts.base import LONGEST_SENTENCE, TOKENIZER
from dstts.families.xtts.bases import open_base
from dstts.families.xtts.config import Settings
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks.rows import EXTRA_CODE_POSITIONS, EXTRA_TEXT_POSITIONS
from dstts.families.xtts.normalisation import language_tag
from dstts.families.xtts.phases import uses_slm
from dstts.families.xtts.text import TextTokenizer
from dstts.families.xtts.text_check import TextCheck
from dstts.families.xtts.vocabulary import extend_tokenizer, learn_tokenizer
from dstts.files import to_json
from dstts.nn.slm import with_backbone

SHORTEST_CLIP = 0.3
CLIPS_FOR_STATISTICS = 500


def make_assets(config: Config, clips: Sequence[Clip], resumed: Assets) -> Assets:
    settings = Settings.model_validate(config.model)
    assets = dict(resumed or _first_assets(settings, clips))
    return with_backbone(settings.slm.name, assets) if any(map(uses_slm, config.phase_list)) else assets


def with_new_voices(config: Config, clips: Sequence[Clip], earlier: Assets) -> Assets:
    """The tokenizer and the mel statistics belong to the weights, and stay."""
    settings, facts = Settings.model_validate(config.model), json.loads(earlier[FACTS])
    survey = Survey(clips, _length_objection(settings))
    facts["speakers"], recordings = survey.recordings(settings.mel.sample_rate)
    facts["longest_sentence"] = min(max(facts["longest_sentence"], survey.longest_text), LONGEST_SENTENCE)
    return {**earlier, FACTS: to_json(facts), RECORDINGS: recordings}


def _first_assets(settings: Settings, clips: Sequence[Clip]) -> dict[str, bytes]:
    survey = Survey(clips, _length_objection(settings))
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
    speakers, recordings = survey.recordings(settings.mel.sample_rate)
    facts = {
        "mel_stats": statistics.tolist(),
        "languages": languages,
        "added_languages": added,
        "longest_sentence": min(longest, LONGEST_SENTENCE),
        "speakers": speakers,
    }
    return {TOKENIZER: tokenizer.encode(), FACTS: to_json(facts), RECORDINGS: recordings}


def _mel_statistics(settings: Settings, clips: Sequence[Clip]) -> Tensor:
    """Each band's root mean square, which the log-mels are divided by."""
    raw = Mels(settings.mel, torch.ones(settings.mel.bands))
    sounds = (raised(clip.audio.read(settings.mel.sample_rate), settings.training.lowest_peak) for clip in clips)
    frames = torch.cat([raw.for_codec(sound) for sound in sounds], dim=1)
    return frames.double().square().mean(dim=1).sqrt().float()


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

"""What a run takes from its clips or its base before step 1, and which clips it cannot use."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dstts.api import Assets, Clip, Config, Preparation, Survey, merge_settings
from dstts.api.audio import raise_peak, reference_assets
from dstts.api.files import METADATA_ASSET
from dstts.api.nn import with_slm_config
from dstts.api.text import TextMemo, short_list
from dstts.families.xtts.bases import BASES
from dstts.families.xtts.config import Settings, uses_slm
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.normalisation import language_tag
from dstts.families.xtts.text import LONGEST_SENTENCE, TOKENIZER, TextTokenizer, extend_tokenizer, learn_tokenizer

SHORTEST_CLIP = 0.3
CLIPS_FOR_STATISTICS = 500
TEXT_CHECK_VERSION = 1  # Raise it when `text_check` refuses other texts, or words its reasons anew.


class Frontend:
    """A run's tokenizer and mels, from its assets, and its settings with text tables that hold that vocabulary."""

    def __init__(self, model: Mapping[str, Any], assets: Assets) -> None:
        self.facts = json.loads(assets[METADATA_ASSET])
        self.tokenizer = TextTokenizer(assets[TOKENIZER])
        self.added_tokens = max(0, self.tokenizer.size - model["gpt"]["text_tokens"])
        grown = {"gpt": {"text_tokens": model["gpt"]["text_tokens"] + self.added_tokens}}
        self.settings = Settings.model_validate(merge_settings(model, grown))
        self.mels = Mels(self.settings.mel, torch.tensor(self.facts["mel_stats"]))


def prepare(config: Config, clips: Sequence[Clip], stored: Assets, resuming: bool) -> Preparation:
    settings = Settings.model_validate(config.model)
    assets = dict(stored)
    if not stored:
        assets = _first_assets(settings, clips)
    else:  # The tokenizer and the mel statistics belong to the weights, and stay.
        assets |= _with_voices(
            settings, Survey(clips, partial(_length_check, settings)), json.loads(stored[METADATA_ASSET])
        )
    if any(map(uses_slm, config.phase_list)):
        assets = with_slm_config(settings.slm.name, assets)

    frontend = Frontend(config.model, assets)
    tokenizer = frontend.tokenizer
    rate = settings.mel.sample_rate
    check_text = text_check(config, tokenizer, settings.gpt.most_tokens)
    return Preparation(
        rate,
        assets,
        rejection_reason=lambda clip: _length_check(settings, clip) or check_text(clip.text, clip.language) or None,
        notes=_notes(config, frontend),
        limits={
            "length": f"{SHORTEST_CLIP} to {settings.most_samples / rate:.1f} s",
            "text": f"at most {settings.gpt.most_tokens - 1} tokens",
            "sample rate": f"{rate} Hz",
            "languages": short_list(tokenizer.languages, 30),
        },
        unknown_characters=lambda clip: tokenizer.unknown(clip.text, clip.language),
    )


def _first_assets(settings: Settings, clips: Sequence[Clip]) -> dict[str, bytes]:
    survey = Survey(clips, partial(_length_check, settings))
    languages = list(dict.fromkeys(map(language_tag, survey.languages)))
    texts = ((clip.text, clip.language) for clip in map(clips.__getitem__, survey.usable))
    if settings.base:
        base = BASES.read(settings.base)
        tokenizer = base.file(TOKENIZER)
        statistics = base.weights["mel_stats"]
        longest = base.config["longest_sentence"]
        known = TextTokenizer(tokenizer).languages
        added = [language for language in languages if language not in known]
        if added:
            tokenizer = extend_tokenizer(tokenizer, settings.gpt.text_tokens, texts, settings.new_tokens)
        languages += [language for language in known if language not in languages]
    else:
        tokenizer = learn_tokenizer(texts, languages, settings.gpt.text_tokens)
        sample = survey.usable[:: max(1, len(survey.usable) // CLIPS_FOR_STATISTICS)]
        statistics = _mel_statistics(settings, [clips[index] for index in sample])
        added = []
        longest = 0
    facts = {"mel_stats": statistics.tolist(), "languages": languages, "added_languages": added}
    return {TOKENIZER: tokenizer, **_with_voices(settings, survey, facts | {"longest_sentence": longest})}


def _with_voices(settings: Settings, survey: Survey, facts: dict[str, Any]) -> dict[str, bytes]:
    """The facts with these clips' speakers, and their recordings."""
    longest = min(max(facts["longest_sentence"], survey.longest_text), LONGEST_SENTENCE)
    return reference_assets(survey, settings.mel.sample_rate, facts | {"longest_sentence": longest})


def _mel_statistics(settings: Settings, clips: Sequence[Clip]) -> Tensor:
    """Each band's root mean square, which the log-mels are divided by."""
    raw = Mels(settings.mel, torch.ones(settings.mel.bands))
    sounds = (raise_peak(clip.audio.read(settings.mel.sample_rate), settings.training.lowest_peak) for clip in clips)
    frames = torch.cat([raw.for_codec(sound) for sound in sounds], dim=1)
    return frames.double().square().mean(dim=1).sqrt().float()


def _notes(config: Config, frontend: Frontend) -> list[str]:
    if added := short_list(frontend.facts["added_languages"]):
        return [
            f"the base does not know the language {added}, so it is added, with {frontend.added_tokens} new tokens."
        ]
    if not (config.model["base"] or config.start_from) and config.phase_list[0].name != "codec":
        return ["this run starts from scratch without a codec phase, so the GPT learns the codes of a random codec."]
    return []


def _length_check(settings: Settings, clip: Clip) -> str | None:
    rate = settings.mel.sample_rate
    longest = settings.most_samples
    if SHORTEST_CLIP * rate <= clip.audio.samples(rate) <= longest:
        return None
    return f"it lasts {clip.audio.seconds:.2f} s, and the model takes {SHORTEST_CLIP} to {longest / rate:.1f} s."


def text_check(config: Config, tokenizer: TextTokenizer, most_tokens: int) -> Callable[[str, str], str]:
    """Says why the model cannot use a text in a language, or nothing. It is cached, since a million take minutes."""

    def reason(text: str, language: str) -> str:
        if language_tag(language) not in tokenizer.languages:
            return f"the model has no tag for its language, {language}."
        normalised = tokenizer.read(text, language)
        if unknown := tokenizer.lacks(normalised):
            return f"the model has no token for {short_list([repr(character) for character in unknown])}."
        # A character is at most one token, so most texts need not be encoded here, on one rank.
        if 0 < len(normalised) < most_tokens:
            return ""
        tokens = len(tokenizer.encode(text, language))
        if 1 < tokens <= most_tokens:
            return ""
        return f"its text has {tokens - 1} tokens, and the model takes 1 to {most_tokens - 1}."

    return TextMemo(config, "verdicts", f"{TEXT_CHECK_VERSION} {tokenizer.version} {most_tokens}", reason)

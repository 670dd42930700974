"""Prepare an XTTS run before its first step: build its tokenizer and mel statistics, and reject unusable clips."""

import json
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from dstts.api import Assets, Clip, Config, Preparation, Survey, files
from dstts.api.audio import raise_peak, reference_assets
from dstts.api.nn import with_slm_config
from dstts.api.text import TextMemo, short_list
from dstts.families.xtts.bases import BASES
from dstts.families.xtts.config import Settings, uses_slm
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.normalisation import language_tag
from dstts.families.xtts.text import LONGEST_SENTENCE, TOKENIZER, TextTokenizer, extend_tokenizer, learn_tokenizer

SHORTEST_CLIP = 0.3
CLIPS_FOR_STATISTICS = 500
TEXT_CHECK_VERSION = 1  # Raise this cache version when `text_check` changes what it rejects, or its messages.


class Frontend:
    """Hold an XTTS run's tokenizer and mel transforms, and its settings with that tokenizer's vocabulary size."""

    def __init__(self, settings: Settings, assets: Assets) -> None:
        self.metadata = json.loads(assets[files.METADATA_ASSET])
        self.tokenizer = TextTokenizer(assets[TOKENIZER])
        self.added_tokens = max(0, self.tokenizer.size - settings.gpt.text_tokens)
        gpt = settings.gpt.model_copy(update={"text_tokens": settings.gpt.text_tokens + self.added_tokens})
        self.settings: Settings = settings.model_copy(update={"gpt": gpt})
        self.mels = Mels(self.settings.mel, torch.tensor(self.metadata["mel_stats"]))


def prepare(config: Config, clips: Sequence[Clip], stored: Assets, resuming: bool) -> Preparation:
    settings = config.settings(Settings)
    survey = Survey(clips, partial(_length_check, settings))
    # A stored tokenizer and stored mel statistics belong to the weights, and stay.
    assets = dict(stored or _first_assets(settings, clips, survey))
    metadata = json.loads(assets[files.METADATA_ASSET])
    metadata["longest_sentence"] = min(max(metadata["longest_sentence"], survey.longest_text), LONGEST_SENTENCE)
    assets |= reference_assets(survey, settings.mel.sample_rate, metadata)
    if any(map(uses_slm, config.phase_list)):
        assets = with_slm_config(settings.slm.name, assets)

    frontend = Frontend(settings, assets)
    tokenizer = frontend.tokenizer
    rate = settings.mel.sample_rate
    check_text = text_check(config, tokenizer, settings.gpt.max_tokens)
    return Preparation(
        rate,
        assets,
        rejection_reason=lambda clip: _length_check(settings, clip) or check_text(clip.text, clip.language) or None,
        notes=_notes(config, frontend),
        limits={
            "length": f"{SHORTEST_CLIP} to {settings.max_samples / rate:.1f} s",
            "text": f"at most {settings.gpt.max_tokens - 1} tokens",
            "sample rate": f"{rate} Hz",
            "languages": short_list(tokenizer.languages, 30),
        },
        unknown_characters=lambda clip: tokenizer.unknown(clip.text, clip.language),
    )


def _first_assets(settings: Settings, clips: Sequence[Clip], survey: Survey) -> dict[str, bytes]:
    """Return a new run's tokenizer and metadata, taken from the base model or else learnt from the clips."""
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
    metadata = {"mel_stats": statistics.tolist(), "languages": languages, "added_languages": added}
    return {TOKENIZER: tokenizer, files.METADATA_ASSET: files.to_json(metadata | {"longest_sentence": longest})}


def _mel_statistics(settings: Settings, clips: Sequence[Clip]) -> Tensor:
    """Return the root mean square of each log-mel band over some clips. XTTS divides its log-mels by these values."""
    raw = Mels(settings.mel, torch.ones(settings.mel.bands))
    sounds = (raise_peak(clip.audio.read(settings.mel.sample_rate), settings.training.lowest_peak) for clip in clips)
    frames = torch.cat([raw.for_codec(sound) for sound in sounds], dim=1)
    return frames.double().square().mean(dim=1).sqrt().float()


def _notes(config: Config, frontend: Frontend) -> list[str]:
    if added := short_list(frontend.metadata["added_languages"]):
        return [
            f"the base does not know the language {added}, so it is added, with {frontend.added_tokens} new tokens."
        ]
    if not (frontend.settings.base or config.start_from) and config.phase_list[0].name != "codec":
        return ["this run starts from scratch without a codec phase, so the GPT learns the codes of a random codec."]
    return []


def _length_check(settings: Settings, clip: Clip) -> str | None:
    rate = settings.mel.sample_rate
    longest = settings.max_samples
    if SHORTEST_CLIP * rate <= clip.audio.samples(rate) <= longest:
        return None
    return f"it lasts {clip.audio.seconds:.2f} s, and the model takes {SHORTEST_CLIP} to {longest / rate:.1f} s."


def text_check(config: Config, tokenizer: TextTokenizer, max_tokens: int) -> Callable[[str, str], str]:
    """Return a function of a text and its language that says why XTTS cannot train on it, or returns "" if it can.

    The results are cached, since checking a million texts takes minutes.
    """

    def reason(text: str, language: str) -> str:
        if language_tag(language) not in tokenizer.languages:
            return f"the model has no tag for its language, {language}."
        normalised = tokenizer.read(text, language)
        if unknown := tokenizer.lacks(normalised):
            return f"the model has no token for {short_list([repr(character) for character in unknown])}."
        # A character is at most one token, so most texts need not be encoded here, on only one rank.
        if 0 < len(normalised) < max_tokens:
            return ""
        tokens = len(tokenizer.encode(text, language))
        if 1 < tokens <= max_tokens:
            return ""
        return f"its text has {tokens - 1} tokens, and the model takes 1 to {max_tokens - 1}."

    return TextMemo(config, "verdicts", f"{TEXT_CHECK_VERSION} {tokenizer.version} {max_tokens}", reason)

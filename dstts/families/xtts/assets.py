"""What a run takes from its data or its base before step 1: tokenizer, mel statistics and reference recordings."""

import json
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


def _first_assets(settings: Settings, clips: Sequence[Clip]) -> dict[str, bytes]:
    if not (usable := [clip for clip in clips if not _length_objection(clip, settings)]):
        first = clips[0]
        raise UserError(
            f"no clip of {first.source} fits the model. Line {first.line}: {_length_objection(first, settings)}"
        )
    languages = list(dict.fromkeys(language_tag(clip.language) for clip in usable))
    longest, texts = max(len(clip.text) for clip in usable), [(clip.text, clip.language) for clip in usable]
    added = []
    if settings.base:
        base = open_base(settings.base)
        tokenizer = extend_tokenizer(base.tokenizer, settings.gpt.text_tokens, texts, settings.new_tokens)
        statistics, known = base.weights["mel_stats"], TextTokenizer(base.tokenizer).languages
        added = [language for language in languages if language not in known]
        languages += [language for language in known if language not in languages]
        longest = max(longest, base.longest_sentence)
    else:
        tokenizer = learn_tokenizer(texts, languages, settings.gpt.text_tokens)
        statistics = _mel_statistics(settings, usable)
    speakers, recordings = _reference_recordings(settings, usable)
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
    sample = clips[:: max(1, len(clips) // CLIPS_FOR_STATISTICS)]
    frames = torch.cat([raw.for_codec(clip.audio.read(settings.mel.sample_rate)) for clip in sample], dim=1)
    return frames.double().square().mean(dim=1).sqrt().float()


def _reference_recordings(settings: Settings, clips: Sequence[Clip]) -> tuple[list[str], dict[str, Tensor]]:
    """Some audio of the speakers with the most, kept so that a checkpoint can be exported without its dataset."""
    by_speaker = defaultdict(list)
    for clip in clips:
        by_speaker[clip.speaker].append(clip.audio)
    speakers = sorted(by_speaker, key=lambda name: -sum(audio.seconds for audio in by_speaker[name]))[:MOST_VOICES]
    recordings = {}
    for index, speaker in enumerate(speakers):
        seconds = 0.0
        for number, audio in enumerate(by_speaker[speaker]):
            recordings[f"{index}/{number}"] = (
                (audio.read(settings.mel.sample_rate).clamp(-1, 1) * 32767).round().short()
            )
            if (seconds := seconds + audio.seconds) >= SECONDS_PER_VOICE:
                break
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
    if not config.model["base"] and config.phase_list[0].name != "codec":
        return ["this run starts from scratch without a codec phase, so the GPT learns the codes of a random codec."]
    return []


def objection(config: Config, assets: Assets) -> Objection:
    settings, tokenizer = grown_settings(config.model, assets), TextTokenizer(assets[TOKENIZER].decode())
    most_tokens = settings.gpt.text_positions - EXTRA_TEXT_POSITIONS

    def reason(clip: Clip) -> str | None:
        if too_long_or_short := _length_objection(clip, settings):
            return too_long_or_short
        if language_tag(clip.language) not in tokenizer.languages:
            return f"the model has no tag for its language, {clip.language}."
        if unknown := tokenizer.unknown(clip.text, clip.language):
            return f"the model has no token for {some([repr(character) for character in unknown])}."
        if not 1 < (tokens := len(tokenizer.encode(clip.text, clip.language))) <= most_tokens:
            return f"its text has {tokens - 1} tokens, and the model takes 1 to {most_tokens - 1}."
        return None

    return reason


def _length_objection(clip: Clip, settings: Settings) -> str | None:
    longest = (settings.gpt.code_positions - EXTRA_CODE_POSITIONS) * settings.samples_per_code
    rate = settings.mel.sample_rate
    if SHORTEST_CLIP * rate <= clip.audio.samples(rate) <= longest:
        return None
    return f"it lasts {clip.audio.seconds:.2f} s, and the model takes {SHORTEST_CLIP} to {longest / rate:.1f} s."

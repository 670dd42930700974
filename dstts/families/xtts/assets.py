"""What a run takes from its data or its base before step 1: tokenizer, mel statistics and reference recordings."""

import json
from collections import defaultdict
from collections.abc import Sequence

import torch
from safetensors.torch import load, save
from torch import Tensor

from dstts.config.schema import Config
from dstts.data.clips import Clip
from dstts.data.dataset import Objection
from dstts.errors import UserError, some
from dstts.exported import Export
from dstts.families import Assets
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks.rows import EXTRA_CODE_POSITIONS, EXTRA_TEXT_POSITIONS
from dstts.families.xtts.phases import uses_slm
from dstts.families.xtts.settings import Settings
from dstts.families.xtts.text import TextTokenizer, learn_tokenizer
from dstts.files import read_text, to_json
from dstts.speech import slm

TOKENIZER = "tokenizer.json"
FACTS = "facts.json"  # mel_stats, languages, longest_sentence, speakers
RECORDINGS = "recordings.safetensors"  # "SPEAKER/N" -> 16-bit audio, with speakers by their index in the facts
SLM_CONFIG = "slm.json"

SHORTEST_CLIP = 0.3
LONGEST_SENTENCE = 250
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
    languages = sorted({clip.language for clip in usable})
    longest = max(len(clip.text) for clip in usable)
    if settings.base:
        base = Export.open(settings.base)
        tokenizer, statistics = read_text(base.folder / TOKENIZER), base.weights()["mel_stats"]
        known = TextTokenizer(tokenizer).languages
        if foreign := [language for language in languages if language not in known]:
            raise UserError(f"data.language: the base knows {some(known, 20)}, but not '{foreign[0]}'.")
        languages += [language for language in known if language not in languages]
        longest = max(longest, base.config["longest_sentence"])
    else:
        tokenizer = learn_tokenizer(((c.text, c.language) for c in usable), languages, settings.gpt.text_tokens)
        statistics = _mel_statistics(settings, usable)
    speakers, recordings = _reference_recordings(settings, usable)
    facts = {
        "mel_stats": statistics.tolist(),
        "languages": languages,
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


def objection(config: Config, assets: Assets) -> Objection:
    settings, tokenizer = Settings.model_validate(config.model), TextTokenizer(assets[TOKENIZER].decode())
    most_tokens = settings.gpt.text_positions - EXTRA_TEXT_POSITIONS

    def reason(clip: Clip) -> str | None:
        if too_long_or_short := _length_objection(clip, settings):
            return too_long_or_short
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

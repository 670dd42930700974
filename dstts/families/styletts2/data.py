"""What a run takes from its data and its pretrained files before step 1."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dstts import files
from dstts.api.family import Assets
from dstts.config.schema import Config
from dstts.data.clips import Clip
from dstts.data.text_memo import TextMemo
from dstts.errors import some_symbols
from dstts.families._old import Objection
from dstts.families.references import FACTS, RECORDINGS, Survey
from dstts.families.styletts2 import bases, text
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.convert.layout import STORED
from dstts.families.styletts2.framing import pair_count
from dstts.families.styletts2.limits import text_notes
from dstts.families.styletts2.outside_texts import PackedTexts, pack_texts
from dstts.families.styletts2.switches import uses_slm
from dstts.nn.slm import backbone_of, with_backbone

OUTSIDE_TEXTS = "outside_texts.bin"
LONGEST_SENTENCE = 250


def make_assets(config: Config, clips: Sequence[Clip], resumed: Assets) -> Assets:
    settings = Settings.model_validate(config.model)
    assets = dict(resumed or with_new_voices(config, clips, {FACTS: b"{}"}))
    facts, with_slm = json.loads(assets[FACTS]), any(map(uses_slm, config.phase_list))
    if with_slm:
        assets = with_backbone(settings.slm.name, assets)
    backbone = slm_backbone(settings, assets) if with_slm else None
    found, remarks = _find_pretrained(settings, facts.get("pretrained"), backbone)
    facts |= {"pretrained": found, "notes": [*text_notes(settings, clips), *remarks]}
    if settings.adversarial.texts and any(phase.name == "slm_adversarial" for phase in config.phase_list):
        facts["notes"] += _add_outside_texts(settings.adversarial.texts, settings, config.data.language, assets, facts)
    return assets | {FACTS: files.to_json(facts)}


def with_new_voices(config: Config, clips: Sequence[Clip], earlier: Assets) -> Assets:
    settings, facts = Settings.model_validate(config.model), json.loads(earlier[FACTS])
    survey = Survey(clips, lambda clip: None)
    facts["speakers"], recordings = survey.recordings(settings.mel.sample_rate)
    facts["languages"] = list(dict.fromkeys([*survey.languages, *facts.get("languages", ())]))
    longest = LONGEST_SENTENCE if settings.base else max(survey.longest_text, facts.get("longest_sentence", 0))
    facts["longest_sentence"] = min(longest, LONGEST_SENTENCE)
    sample = [clips[index] for index in survey.usable[:: max(1, len(survey.usable) // 100)]]
    facts["in_ipa"] = 2 * sum(text.looks_like_phonemes(clip.text, clip.language) for clip in sample) > len(sample)
    return {**earlier, FACTS: files.to_json(facts), RECORDINGS: recordings}


def _find_pretrained(
    settings: Settings, earlier: list[str] | None, backbone: dict[str, Any] | None
) -> tuple[list[str], list[str]]:
    """The components that have pretrained weights, each checked, and notes. A checkpoint holds the `earlier` ones."""
    found, remarks = list(earlier or ()), []
    if earlier is not None and settings.base and not Path(settings.base).exists():
        settings = settings.model_copy(update={"base": None})
    for name in STORED:
        if name in found or (name == "slm" and backbone is None) or not (source := bases.source_of(settings, name)):
            continue
        if earlier is None:
            remarks += [note for note in source.notes if note not in remarks]
        if name != "slm":
            bases.check_pretrained(settings, name, source)
        elif backbone and not bases.head_fits(settings, source, backbone):
            remarks.append(
                f"the SLM head in {source.source} does not fit {settings.slm.name}, so a new one is trained."
            )
            continue
        if name == "diffusion" and bases.changes_speakers(settings, source):
            remarks.append(f"model.multispeaker is not as in {source.source}, so the denoiser's norms start anew.")
        found.append(name)
    if earlier is None and settings.base and settings.base_stage == "first":
        remarks.append(
            f"{settings.base} counts as a first stage. As in StyleTTS2, its PL-BERT, predictor, prosodic style "
            "encoder, diffusion, discriminators and SLM head are not loaded. model.base_stage: all loads them."
        )
    return found, remarks


def _add_outside_texts(
    path: Path, settings: Settings, language: str, assets: dict[str, bytes], facts: dict[str, Any]
) -> list[str]:
    """Unless the assets have them as they would come out, or the file has gone since."""
    if OUTSIDE_TEXTS in assets and not path.exists():
        return []
    with files.reading(path):
        origin = [
            files.checksum(path),
            text.Tokenizer(settings.text).version,
            language,
            settings.adversarial.shortest_text,
        ]
    if facts.get("outside_texts") == origin:
        return []
    assets[OUTSIDE_TEXTS], remarks = pack_texts(path, settings, language)
    facts["outside_texts"] = origin
    return remarks


def notes(config: Config, assets: Assets) -> list[str]:
    settings, facts = Settings.model_validate(config.model), json.loads(assets[FACTS])
    found = list(facts["notes"])
    if settings.pitch == "jdc" and "pitch_extractor" not in facts["pretrained"]:
        found.append(
            "the pitch extractor has no pretrained weights and is never trained, so the pitch will be noise. "
            "Give model.pretrained.pitch (StyleTTS2's F0_path), or set model.pitch to `yin`."
        )
    if config.evaluate.recogniser and facts["in_ipa"]:
        found.append("the recogniser writes words and the transcripts are phonemes, so their error rates mean nothing.")
    return found


def speaking_mode(settings: Settings, assets: Assets) -> str:
    """The `model.text` to speak with. A model that has learnt from letters must not be given phonemes."""
    return "phonemes" if settings.text == "phonemes" and not json.loads(assets[FACTS])["in_ipa"] else "auto"


def objection(config: Config, assets: Assets) -> Objection:
    settings = Settings.model_validate(config.model)
    memo = TextMemo(config, "phonemes", text.Tokenizer("plain").version, text.phonemize)
    tokenizer, positions = text.Tokenizer(settings.text, memo), settings.bert.positions

    def reason(clip: Clip) -> str | None:
        if tokenizer.is_plain(clip.text, clip.language):
            if text.looks_like_phonemes(clip.text, clip.language):
                return "its text is phonemes already, and model.text is `plain`. Use `auto`."
            if not text.can_phonemize(clip.language):
                return f"it is plain text, and espeak-ng has no voice for its language, {clip.language}. Give phonemes."
        phonemes = tokenizer.phonemes(clip.text, clip.language)
        if unknown := text.unknown_in(phonemes):
            return f"the model has no token for {some_symbols(unknown)} in its phonemes."
        if not text.has_sound(phonemes):
            return "its text has nothing to pronounce."
        if (tokens := len(text.tokens_of(phonemes))) > positions:
            return f"its text has {tokens - 2} symbols, and PL-BERT reads at most {positions - 2}. Split the clip."
        if tokens > (pairs := pair_count(settings, clip.audio.samples(settings.mel.sample_rate))):
            return f"its text has {tokens - 2} symbols, and {clip.audio.seconds:.2f} s have room for {pairs - 2}."
        return None

    return reason


def pretrained(assets: Assets) -> frozenset[str]:
    """The components that `bases.load_pretrained` has weights for. `slm` stands for its head."""
    return frozenset(json.loads(assets[FACTS])["pretrained"])


def slm_backbone(settings: Settings, assets: Assets) -> dict[str, Any]:
    return backbone_of(settings.slm.name, assets)


def ood_texts(settings: Settings, assets: Assets) -> Sequence[Sequence[int]]:
    return PackedTexts(assets[OUTSIDE_TEXTS]) if settings.adversarial.texts and OUTSIDE_TEXTS in assets else ()

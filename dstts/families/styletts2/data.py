"""What a run takes from its data and its pretrained files before step 1, and which clips it can use."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dstts import files
from dstts.api.family import Assets, Preparation
from dstts.audio.files import ENDINGS
from dstts.config.schema import Config
from dstts.data.cache import TextMemo
from dstts.data.clips import Clip
from dstts.data.readers.rows import TextFile
from dstts.data.survey import Survey
from dstts.errors import UserError, some_symbols
from dstts.families.references import FACTS, RECORDINGS, voice_recordings
from dstts.families.styletts2 import bases, text
from dstts.families.styletts2.config import LONGEST_SENTENCE, Settings
from dstts.families.styletts2.mels import pair_count
from dstts.families.styletts2.networks import STORED
from dstts.nn.slm import backbone_of, with_backbone
from dstts.nn.styletts.training import mostly_phonemes, uses_slm
from dstts.text.pronunciations import is_phonemes
from dstts.text.readability import Readability

OUTSIDE_TEXTS = "outside_texts.bin"  # the out-of-distribution texts of slm_adversarial, which have no recordings

_PHONEMIZED_FOR_NOTES = 200
_END = b"\xff"  # of a packed text. A token fits a byte, and none is this high.
_Check = Callable[[Clip], str | None]


def prepare(config: Config, clips: Sequence[Clip], stored: Assets, resuming: bool) -> Preparation:
    settings = Settings.model_validate(config.model)
    assets = dict(stored)
    mel = settings.mel
    facts = json.loads(stored.get(FACTS, b"{}"))
    survey = Survey(clips, lambda clip: None)
    facts["speakers"], assets[RECORDINGS] = voice_recordings(survey, mel.sample_rate)
    trained = facts.get("languages", ())
    unreadable = partial(_unreadable, text.Tokenizer(settings.text), Readability(trained))
    readable = [code for code in survey.languages if any(c.language == code and not unreadable(c) for c in clips)]
    facts["languages"] = list(dict.fromkeys([*readable, *trained]))
    longest = LONGEST_SENTENCE if settings.base else max(survey.longest_text, facts.get("longest_sentence", 0))
    facts["longest_sentence"] = min(longest, LONGEST_SENTENCE)
    facts["in_ipa"] = mostly_phonemes(clips, survey)
    backbone = {}
    if any(map(uses_slm, config.phase_list)):
        assets = dict(with_backbone(settings.slm.name, assets))
        backbone = backbone_of(settings.slm.name, assets)
    facts["pretrained"], notes = _find_pretrained(settings, facts.get("pretrained"), backbone)
    facts["notes"] = _text_notes(settings, unreadable, clips) + notes
    if settings.adversarial.texts and any(phase.name == "slm_adversarial" for phase in config.phase_list):
        facts["notes"] += _add_outside_texts(settings.adversarial.texts, settings, config.data.language, assets, facts)
    return Preparation(
        sample_rate=mel.sample_rate,
        assets=assets | {FACTS: files.to_json(facts)},
        rejection_reason=partial(_rejection_reason, settings, unreadable, _caching_tokenizer(config, settings)),
        notes=facts["notes"] + _config_notes(config, settings, facts),
        limits={
            "text": f"at most {settings.bert.positions - 2} symbols, and {mel.sample_rate / mel.hop / 2:g} a second",
            "sample rate": f"{mel.sample_rate} Hz",
        },
        unknown_characters=partial(_unknown_characters, unreadable, text.Tokenizer(settings.text, text.phonemize)),
        reads_phonemes=settings.text != "phonemes" or facts["in_ipa"],
    )


def _find_pretrained(
    settings: Settings, earlier: list[str] | None, backbone: dict[str, Any]
) -> tuple[list[str], list[str]]:
    """The components that have pretrained weights, each checked, and notes. A checkpoint holds the `earlier` ones."""
    found = list(earlier or ())
    notes = []
    if earlier is not None and settings.base and not Path(settings.base).exists():
        settings = settings.model_copy(update={"base": None})
    for name in STORED:
        needed = name not in found and (name != "slm" or backbone)
        source = bases.source_of(settings, name) if needed else None
        if source is None:
            continue
        if earlier is None:
            notes += [note for note in source.notes if note not in notes]
        if not bases.check_pretrained(settings, name, source, backbone):
            notes.append(f"the SLM head in {source.source} does not fit {settings.slm.name}, so a new one is trained.")
            continue
        if name == "diffusion" and bases.changes_speakers(settings, source):
            notes.append(f"model.multispeaker is not as in {source.source}, so the denoiser's norms start anew.")
        found.append(name)
    if earlier is None and settings.base and settings.base_stage == "first":
        notes.append(
            f"{settings.base} counts as a first stage. As in StyleTTS2, its PL-BERT, predictor, prosodic style "
            "encoder, diffusion, discriminators and SLM head are not loaded. model.base_stage: all loads them."
        )
    return found, notes


def _caching_tokenizer(config: Config, settings: Settings) -> text.Tokenizer:
    return text.Tokenizer(settings.text, TextMemo(config, "phonemes", text.Tokenizer("plain").version, text.phonemize))


def _unreadable(tokenizer: text.Tokenizer, readability: Readability, clip: Clip) -> str | None:
    """Return why a clip's text cannot be turned into phonemes."""
    if not tokenizer.is_plain(clip.text, clip.language):
        return None
    if is_phonemes(clip.text, clip.language):
        return "its text is phonemes already, and model.text is `plain`. Use `auto`."
    return readability.problem(clip.text, clip.language)


def _rejection_reason(settings: Settings, unreadable: _Check, tokenizer: text.Tokenizer, clip: Clip) -> str | None:
    if problem := unreadable(clip):
        return problem
    phonemes = tokenizer.phonemes(clip.text, clip.language)
    if unknown := text.unknown_in(phonemes):
        return f"the model has no token for {some_symbols(unknown)} in its phonemes."
    if not text.has_sound(phonemes):
        return "its text has nothing to pronounce."
    tokens = len(text.tokens_of(phonemes))
    positions = settings.bert.positions
    if tokens > positions:
        return f"its text has {tokens - 2} symbols, and PL-BERT reads at most {positions - 2}. Split the clip."
    pairs = pair_count(settings, clip.audio.samples(settings.mel.sample_rate))
    if tokens > pairs:
        return f"its text has {tokens - 2} symbols, and {clip.audio.seconds:.2f} s have room for {pairs - 2}."
    return None


def _unknown_characters(unreadable: _Check, tokenizer: text.Tokenizer, clip: Clip) -> list[str]:
    return [] if unreadable(clip) else text.unknown_in(tokenizer.phonemes(clip.text, clip.language))


def _text_notes(settings: Settings, unreadable: _Check, clips: Sequence[Clip]) -> list[str]:
    tokenizer = text.Tokenizer(settings.text, text.phonemize)
    first = None
    plain = 0
    left_out: set[str] = set()
    for clip in clips:
        if not is_phonemes(clip.text, clip.language):
            first = first or clip
            plain = plain + 1
        is_plain = tokenizer.is_plain(clip.text, clip.language)
        if not is_plain or (plain <= _PHONEMIZED_FOR_NOTES and not unreadable(clip)):
            phonemes = tokenizer.phonemes(clip.text, clip.language)
            left_out |= set(text.without_token(phonemes)) - set(text.unknown_in(phonemes))
    notes = []
    if first and settings.text != "plain":
        fate = "espeak-ng turns them into phonemes. Set model.text to `plain` or `phonemes` to say what they are"
        if settings.text == "phonemes":
            fate = "They are read letter by letter, since model.text is `phonemes`. `auto` would phonemize them"
        where = f"{first.source}, line {first.line}"
        notes.append(f"{plain} of {len(clips)} transcripts look like plain text (first: {where}). {fate}.")
    if left_out:
        notes.append(f"StyleTTS2 has no token for {some_symbols(sorted(left_out))}, which is left out of the phonemes.")
    if settings.tokens != len(text.SYMBOLS):
        notes.append(f"the model has {settings.tokens} tokens, and only StyleTTS2's own {len(text.SYMBOLS)} are used.")
    return notes


def _config_notes(config: Config, settings: Settings, facts: Mapping[str, Any]) -> list[str]:
    notes = []
    if settings.pitch == "jdc" and "pitch_extractor" not in facts["pretrained"]:
        notes.append(
            "the pitch extractor has no pretrained weights and is never trained, so the pitch will be noise. "
            "Give model.pretrained.pitch (StyleTTS2's F0_path), or set model.pitch to `yin`."
        )
    if config.evaluate.recogniser and facts["in_ipa"]:
        notes.append("the recogniser writes words and the transcripts are phonemes, so their error rates mean nothing.")
    return notes


def _add_outside_texts(
    path: Path, settings: Settings, language: str, assets: dict[str, bytes], facts: dict[str, Any]
) -> list[str]:
    """Unless the assets have them as they would come out, or the file has gone since."""
    if OUTSIDE_TEXTS in assets and not path.exists():
        return []
    with files.reading(path):
        checksum = files.checksum(path)
    origin = [checksum, text.Tokenizer(settings.text).version, language, settings.adversarial.shortest_text]
    if facts.get("outside_texts") == origin:
        return []
    assets[OUTSIDE_TEXTS], notes = pack_texts(path, settings, language)
    facts["outside_texts"] = origin
    return notes


def pack_texts(path: Path, settings: Settings, language: str) -> tuple[bytes, list[str]]:
    """What `PackedTexts` reads, and what the user should know."""
    file = TextFile(path, None, language)
    texts = [(number, _text_of(line)) for number, line in file]
    in_ipa = 2 * sum(is_phonemes(line, language) for _, line in texts) > len(texts)
    tokenizer = text.Tokenizer("phonemes" if in_ipa or settings.text == "phonemes" else "auto", text.phonemize)
    shortest = settings.adversarial.shortest_text
    most = settings.bert.positions
    kept = []
    unfit = []
    for number, line in texts:
        phonemes = tokenizer.phonemes(line, language)
        if len(phonemes) < shortest:
            continue
        tokens = text.tokens_of(phonemes)
        stray = in_ipa and not is_phonemes(line, language)
        if stray or len(tokens) > most or text.unknown_in(phonemes) or not text.has_sound(phonemes):
            unfit.append(number)
        else:
            kept.append(bytes(tokens) + _END)
    if not kept:
        raise UserError(
            f"{path} has no usable out-of-distribution text. A line reads `phonemes|anything` or "
            f"`clip.wav|phonemes|speaker`, with {shortest} to {most - 2} known symbols. Mend the file, or lower "
            "model.adversarial.shortest_text (StyleTTS2's data_params.min_length)."
        )
    notes = list(file.notes)
    if not in_ipa:
        fate = "is read letter by letter" if settings.text == "phonemes" else "espeak-ng turns into phonemes"
        notes.append(f"{path} holds plain text, which {fate}.")
    if unfit:
        notes.append(
            f"{len(unfit)} line(s) of {path} are left out, first line {unfit[0]}: "
            f"they are not phonemes that the model knows, or have more than {most - 2} of them."
        )
    return zlib.compress(b"".join(kept), 1), notes


def _text_of(line: str) -> str:
    first, *others = (cell.strip() for cell in line.split("|"))
    return others[0] if others and first.lower().endswith(tuple(ENDINGS)) else first


class PackedTexts(Sequence[Sequence[int]]):
    """Each text's tokens, in a byte a token."""

    def __init__(self, packed: bytes) -> None:
        self._tokens = zlib.decompress(packed)
        self._ends = np.flatnonzero(np.frombuffer(self._tokens, np.uint8) == ord(_END))

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        end = int(self._ends[index])
        return list(self._tokens[self._tokens.rfind(_END, 0, end) + 1 : end])

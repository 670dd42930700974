"""Prepare a StyleTTS2 run before its first step: collect its assets, check its pretrained files, and filter clips."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dstts import files
from dstts.api import Assets, Clip, Config, Preparation, Survey, UserError, audio, styletts
from dstts.api.files import METADATA_ASSET
from dstts.api.nn import slm_config, with_slm_config
from dstts.api.text import Readability, TextMemo, is_phonemes, short_symbol_list
from dstts.audio.files import ENDINGS
from dstts.data.readers.rows import TextFile
from dstts.families.styletts2 import bases, networks, text
from dstts.families.styletts2.config import MAX_SENTENCE_LENGTH, Settings

OOD_TEXTS = "outside_texts.bin"  # This asset holds the out-of-distribution texts for slm_adversarial.

_PHONEMIZED_FOR_NOTES = 200
_END = b"\xff"  # This ends a packed text. Each token fits in a byte, and none is this high.
_Check = Callable[[Clip], str | None]


def prepare(config: Config, clips: Sequence[Clip], stored: Assets, resuming: bool) -> Preparation:
    settings = config.settings(Settings)
    assets = dict(stored)
    metadata = json.loads(stored.get(METADATA_ASSET, b"{}"))
    survey = Survey(clips, lambda clip: None)
    trained = metadata.get("languages", ())
    text_problem = partial(_text_problem, text.Tokenizer(settings.text), Readability(trained))
    readable = [code for code in survey.languages if any(c.language == code and not text_problem(c) for c in clips)]
    metadata["languages"] = list(dict.fromkeys([*readable, *trained]))
    longest = MAX_SENTENCE_LENGTH if settings.base else max(survey.longest_text, metadata.get("longest_sentence", 0))
    metadata["longest_sentence"] = min(longest, MAX_SENTENCE_LENGTH)
    metadata["in_ipa"] = styletts.mostly_phonemes(clips, survey)
    backbone = {}
    if any(map(styletts.uses_slm, config.phase_list)):
        assets = dict(with_slm_config(settings.slm.name, assets))
        backbone = slm_config(settings.slm.name, assets)
    metadata["pretrained"], notes = _find_pretrained(settings, metadata.get("pretrained"), backbone)
    metadata["notes"] = _text_notes(settings, text_problem, clips) + notes
    if settings.adversarial.texts and any(phase.name == "slm_adversarial" for phase in config.phase_list):
        metadata["notes"] += _add_ood_texts(
            settings.adversarial.texts, settings, config.data.language, assets, metadata
        )
    cached = text.Tokenizer(settings.text, TextMemo(config, "phonemes", styletts.tokenizer_version(), text.phonemize))
    return Preparation(
        sample_rate=settings.mel.sample_rate,
        assets=assets | audio.reference_assets(survey, settings.mel.sample_rate, metadata),
        rejection_reason=partial(_rejection_reason, settings, text_problem, cached),
        notes=metadata["notes"] + _config_notes(config, settings, metadata),
        limits={
            "text": f"at most {settings.bert.positions - 2} symbols, "
            f"and {settings.mel.sample_rate / settings.mel.hop / 2:g} a second",
            "sample rate": f"{settings.mel.sample_rate} Hz",
        },
        unknown_characters=partial(_unknown_characters, text_problem, text.Tokenizer(settings.text, text.phonemize)),
        reads_phonemes=settings.text != "phonemes" or metadata["in_ipa"],
    )


def _find_pretrained(
    settings: Settings, earlier: list[str] | None, backbone: dict[str, Any]
) -> tuple[list[str], list[str]]:
    """Check the pretrained weights, and return the components that have some, together with notes for the user.

    `earlier` lists the components whose pretrained weights the run's checkpoint already holds.
    """
    found = list(earlier or ())
    notes = []
    if earlier is not None and settings.base and not Path(settings.base).exists():
        settings = settings.model_copy(update={"base": None})
    for name in networks.STORED:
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


def _text_problem(tokenizer: text.Tokenizer, readability: Readability, clip: Clip) -> str | None:
    """Return the reason why a clip's transcript cannot be phonemized, or None if it can."""
    if not tokenizer.is_plain(clip.text, clip.language):
        return None
    if is_phonemes(clip.text, clip.language):
        return "its text is phonemes already, and model.text is `plain`. Use `auto`."
    return readability.problem(clip.text, clip.language)


def _rejection_reason(settings: Settings, text_problem: _Check, tokenizer: text.Tokenizer, clip: Clip) -> str | None:
    """Return the reason why StyleTTS2 cannot train on a clip, or None if it can."""
    if problem := text_problem(clip):
        return problem
    phonemes = tokenizer.phonemes(clip.text, clip.language)
    if unknown := text.unknown_in(phonemes):
        return f"the model has no token for {short_symbol_list(unknown)} in its phonemes."
    if not text.has_sound(phonemes):
        return "its text has nothing to pronounce."
    tokens = len(text.tokens_of(phonemes))
    positions = settings.bert.positions
    if tokens > positions:
        return f"its text has {tokens - 2} symbols, and PL-BERT reads at most {positions - 2}. Split the clip."
    pairs = settings.pair_count(clip.audio.samples(settings.mel.sample_rate))
    if tokens > pairs:
        return f"its text has {tokens - 2} symbols, and {clip.audio.seconds:.2f} s have room for {pairs - 2}."
    return None


def _unknown_characters(text_problem: _Check, tokenizer: text.Tokenizer, clip: Clip) -> list[str]:
    return [] if text_problem(clip) else text.unknown_in(tokenizer.phonemes(clip.text, clip.language))


def _text_notes(settings: Settings, text_problem: _Check, clips: Sequence[Clip]) -> list[str]:
    """Return notes for the user about plain-text transcripts and about symbols that have no token."""
    tokenizer = text.Tokenizer(settings.text, text.phonemize)
    first = None
    plain = 0
    left_out: set[str] = set()
    for clip in clips:
        if not is_phonemes(clip.text, clip.language):
            first = first or clip
            plain += 1
        is_plain = tokenizer.is_plain(clip.text, clip.language)
        if not is_plain or (plain <= _PHONEMIZED_FOR_NOTES and not text_problem(clip)):
            phonemes = tokenizer.phonemes(clip.text, clip.language)
            left_out |= set(text.without_token(phonemes)) - set(text.unknown_in(phonemes))
    notes = []
    if first and settings.text != "plain":
        treatment = "espeak-ng turns them into phonemes. Set model.text to `plain` or `phonemes` to say what they are"
        if settings.text == "phonemes":
            treatment = "They are read letter by letter, since model.text is `phonemes`. `auto` would phonemize them"
        where = f"{first.source}, line {first.line}"
        notes.append(f"{plain} of {len(clips)} transcripts look like plain text (first: {where}). {treatment}.")
    if left_out:
        notes.append(
            f"StyleTTS2 has no token for {short_symbol_list(sorted(left_out))}, which is left out of the phonemes."
        )
    if settings.tokens != len(text.SYMBOLS):
        notes.append(f"the model has {settings.tokens} tokens, and only StyleTTS2's own {len(text.SYMBOLS)} are used.")
    return notes


def _config_notes(config: Config, settings: Settings, metadata: Mapping[str, Any]) -> list[str]:
    notes = []
    if settings.pitch == "jdc" and "pitch_extractor" not in metadata["pretrained"]:
        notes.append(
            "the pitch extractor has no pretrained weights and is never trained, so the pitch will be noise. "
            "Give model.pretrained.pitch (StyleTTS2's F0_path), or set model.pitch to `yin`."
        )
    if config.evaluate.recogniser and metadata["in_ipa"]:
        notes.append("the recogniser writes words and the transcripts are phonemes, so their error rates mean nothing.")
    return notes


def _add_ood_texts(
    path: Path, settings: Settings, language: str, assets: dict[str, bytes], metadata: dict[str, Any]
) -> list[str]:
    """Tokenize the out-of-distribution texts into the run's assets, and return notes for the user.

    Texts that are already in the assets are kept if they are up to date, or if their file no longer exists.
    """
    if OOD_TEXTS in assets and not path.exists():
        return []
    with files.reading(path):
        checksum = files.checksum(path)
    origin = [checksum, styletts.tokenizer_version(settings.text), language, settings.adversarial.shortest_text]
    if metadata.get("outside_texts") == origin:
        return []
    assets[OOD_TEXTS], notes = pack_texts(path, settings, language)
    metadata["outside_texts"] = origin
    return notes


def pack_texts(path: Path, settings: Settings, language: str) -> tuple[bytes, list[str]]:
    """Tokenize and compress a file of out-of-distribution texts. Return the bytes, and notes for the user."""
    file = TextFile(path, None, language)
    texts = [(number, _text_of(line)) for number, line in file]
    in_ipa = 2 * sum(is_phonemes(line, language) for _, line in texts) > len(texts)
    tokenizer = text.Tokenizer("phonemes" if in_ipa or settings.text == "phonemes" else "auto", text.phonemize)
    shortest = settings.adversarial.shortest_text
    max_tokens = settings.bert.positions
    packed_texts = []
    unusable = []
    for number, line in texts:
        phonemes = tokenizer.phonemes(line, language)
        if len(phonemes) < shortest:
            continue
        tokens = text.tokens_of(phonemes)
        not_phonemes = in_ipa and not is_phonemes(line, language)
        if not_phonemes or len(tokens) > max_tokens or text.unknown_in(phonemes) or not text.has_sound(phonemes):
            unusable.append(number)
        else:
            packed_texts.append(bytes(tokens) + _END)
    if not packed_texts:
        raise UserError(
            f"{path} has no usable out-of-distribution text. A line reads `phonemes|anything` or "
            f"`clip.wav|phonemes|speaker`, with {shortest} to {max_tokens - 2} known symbols. Mend the file, or lower "
            "model.adversarial.shortest_text (StyleTTS2's data_params.min_length)."
        )
    notes = list(file.notes)
    if not in_ipa:
        treatment = "is read letter by letter" if settings.text == "phonemes" else "espeak-ng turns into phonemes"
        notes.append(f"{path} holds plain text, which {treatment}.")
    if unusable:
        notes.append(
            f"{len(unusable)} line(s) of {path} are left out, first line {unusable[0]}: "
            f"they are not phonemes that the model knows, or have more than {max_tokens - 2} of them."
        )
    return zlib.compress(b"".join(packed_texts), 1), notes


def _text_of(line: str) -> str:
    """Return the text of a `text|anything` or `clip.wav|text|speaker` line."""
    first, *others = (cell.strip() for cell in line.split("|"))
    return others[0] if others and first.lower().endswith(tuple(ENDINGS)) else first


class PackedTexts(Sequence[Sequence[int]]):
    """Give indexed access to the token sequences that `pack_texts` has compressed, at one byte per token."""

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

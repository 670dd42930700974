"""What a Tacotron takes from its data and its base before step 1, and which clips it can train on."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from unicodedata import category

import torch

from dstts import files
from dstts.api.family import Assets, Preparation
from dstts.config.schema import Config
from dstts.data.cache import TextMemo
from dstts.data.clips import Clip
from dstts.errors import ConfigError, some, some_symbols
from dstts.families.mel_models import FACTS
from dstts.families.tacotron.bases import LONGEST_SENTENCE, Facts, TacotronBases
from dstts.families.tacotron.config import SharedSettings
from dstts.families.tacotron.text import Inventory, Text, is_pronounced
from dstts.storage.tensors import check_tensors
from dstts.text.inline import as_written
from dstts.text.languages import primary_language

_SEPARATOR = "\n"  # of the symbols in the cache. No cleaner leaves one.
_BLENDS = "the model has one voice, so it will blend the speakers"  # begins the note of a run that does


def prepare(
    bases: TacotronBases[Any], config: Config, clips: Sequence[Clip], stored: Assets, resuming: bool
) -> Preparation:
    settings: SharedSettings = bases.schema.model_validate(config.model)
    if not stored:
        facts = _with_new_rows(_facts_of_base(bases, settings), config, settings, clips)
    else:
        facts = Facts.of(stored).model_copy(update={} if resuming else {"notes": ()})
    _require_fitting_cleaner(settings.text, facts, clips)
    text = settings.text
    rate = settings.mel.sample_rate
    text_problem = unreadable(config, text, facts)
    trained = facts.languages
    readable = (clip for clip in clips if not text.problem(clip.text, clip.language, trained))
    asked_to_blend = config.model.get("speaker_width") == 0 and not settings.base
    facts = _with_voices(facts, readable, asked_to_blend or any(note.startswith(_BLENDS) for note in facts.notes))

    def rejection_reason(clip: Clip) -> str | None:
        if clip.audio.seconds > settings.longest_clip:
            return f"it lasts {clip.audio.seconds:.1f} s, and model.longest_clip is {settings.longest_clip:g}."
        return text_problem(clip)

    def unknown_characters(clip: Clip) -> list[str]:
        if text.problem(clip.text, clip.language, trained):
            return []
        return facts.inventory.unknown(text.spell(clip.text, clip.language))

    assets = {FACTS: files.to_json(facts.model_dump(mode="json"))}
    limits = {"length": f"up to {settings.longest_clip:g} s", "sample rate": f"{rate} Hz"}
    return Preparation(rate, assets, rejection_reason, facts.notes, limits, unknown_characters, text.reads_phonemes)


def _require_fitting_cleaner(text: Text, facts: Facts, clips: Sequence[Clip]) -> None:
    """Refuse to add a language whose accents and script the cleaner would remove."""
    if text.cleaner != "english_ascii":
        return
    added = {clip.language for clip in clips} - set(facts.languages)
    if foreign := sorted(each for each in added if primary_language(each) != "en"):
        raise ConfigError(
            ("model", "text", "cleaner"),
            f"`english_ascii` would spell the clips in {some(foreign)} with English letters. "
            "Set it to `multilingual` in a new run, or to `ascii` if you want that.",
        )


def _facts_of_base(bases: TacotronBases[Any], settings: SharedSettings) -> Facts:
    if not settings.base:
        return Facts()
    base = bases.view(bases.read(settings.base))
    with torch.device("meta"):
        check_tensors(bases.network(settings, base.facts.inventory), base.weights, str(base.source))
    for key, specials in {"blanks": {"blank"}, "ends": {"bos", "eos"}}.items():
        if getattr(settings.text, key) and not specials <= base.facts.inventory.specials.keys():
            raise ConfigError(("model", "text", key), "the base has no token for that.")
    return base.facts


def _with_new_rows(facts: Facts, config: Config, settings: SharedSettings, clips: Sequence[Clip]) -> Facts:
    """For the clips' symbols and speakers."""
    known = facts.inventory
    spell = _speller(config, settings.text)
    notes = facts.notes
    readable = (clip for clip in clips if not settings.text.problem(clip.text, clip.language, facts.languages))
    seen = {symbol for clip in readable for symbol in spell(clip)}
    symbols = sorted(seen - set(known.symbols))
    if settings.base:  # It has done without that punctuation so far. New letters come with their diacritics.
        letters = known.unknown(symbols)
        symbols = [each for each in symbols if each in letters or (letters and category(each[-1])[0] in "LM")]
        if symbols:
            notes += (f"the base gets new tokens for {some_symbols(symbols)}.",)
    speakers = sorted({clip.speaker for clip in clips} - set(known.speakers))
    embeds_speakers = known.speakers if settings.base else len(speakers) > 1 and settings.speaker_embedding_width
    all_speakers = (*known.speakers, *speakers) if embeds_speakers else ()
    inventory = Inventory(symbols=(*known.symbols, *symbols), specials=known.specials, speakers=all_speakers)
    return facts.model_copy(update={"inventory": inventory, "notes": notes})


def _with_voices(facts: Facts, clips: Iterable[Clip], may_blend: bool) -> Facts:
    seconds: Counter[str] = Counter()
    languages: dict[str, None] = {}
    longest = facts.longest_sentence
    notes = facts.notes
    for clip in clips:
        seconds[clip.speaker] += round(1000 * clip.audio.seconds)
        languages[clip.language] = None
        longest = max(longest, len(as_written(clip.text)))
    voices = [name for name, _ in seconds.most_common()]
    rows = facts.inventory.speakers
    if not rows and len(voices) > 1:
        if not may_blend:
            raise ConfigError(
                ("data", "train"),
                f"it has the speakers {some(voices)}, and the model has one voice, which would blend them. Keep one "
                "speaker's clips. If all are one person, give each dataset the same `speaker`, and "
                '`columns: {speaker: ""}`. A new Tacotron2 learns a voice for each speaker.',
            )
        notes += (f"{_BLENDS} {some(voices)}. Train on one of them.",)
    return Facts(
        inventory=facts.inventory,
        languages=tuple(dict.fromkeys([*languages, *facts.languages])),
        voices=tuple(name for name in dict.fromkeys([*voices, *rows]) if name in rows) or tuple(voices[:1]),
        longest_sentence=min(longest, LONGEST_SENTENCE),
        notes=tuple(dict.fromkeys(notes)),
    )


def unreadable(config: Config, text: Text, facts: Facts) -> Callable[[Clip], str | None]:
    """Why a model cannot read a clip's text in its speaker's voice."""
    inventory = facts.inventory
    spell = _speller(config, text)
    speakers = set(inventory.speakers)

    def reason(clip: Clip) -> str | None:
        if speakers and clip.speaker not in speakers:
            return f"the model has no embedding for its speaker, '{clip.speaker}'."
        if problem := text.problem(clip.text, clip.language, facts.languages):
            return problem
        symbols = spell(clip)
        if unknown := inventory.unknown(symbols):
            return f"the model has no token for {some_symbols(unknown)}."
        return None if any(map(is_pronounced, symbols)) else "its text has nothing to pronounce."

    return reason


def _speller(config: Config, text: Text) -> Callable[[Clip], list[str]]:
    memo = TextMemo(config, "symbols", text.version(), lambda *written: _SEPARATOR.join(text.spell(*written)))
    return lambda clip: list(filter(None, memo(clip.text, clip.language).split(_SEPARATOR)))

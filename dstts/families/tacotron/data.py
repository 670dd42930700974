"""What a run takes from its data and its base before step 1, and which clips it can train on."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any
from unicodedata import category

import torch
from torch import Tensor, nn

from dstts import files
from dstts.api.family import Assets
from dstts.config.schema import Config
from dstts.config.values import Section
from dstts.data.clips import DEFAULT_SPEAKER, Clip
from dstts.data.text_memo import TextMemo
from dstts.errors import ConfigError, UserError, some, some_symbols
from dstts.families._old import Limits, Objection
from dstts.families.references import FACTS
from dstts.families.seq2seq.design import Design
from dstts.families.seq2seq.settings import Settings
from dstts.families.seq2seq.text.cleaners import ENGLISH_ONLY
from dstts.families.tacotron.text import Inventory, Text, is_heard
from dstts.storage.tensors import check_tensors, load_tensors, named_tensors
from dstts.text.languages import primary_language

LONGEST_SENTENCE = 200
_APART = "\n"  # No cleaner leaves one.


class Facts(Section):
    inventory: Inventory = Inventory()
    languages: tuple[str, ...] = ()
    voices: tuple[str, ...] = ()  # the one with the most audio first
    longest_sentence: int = 0
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, assets: Assets) -> "Facts":
        return cls.model_validate_json(assets[FACTS])

    @classmethod
    def among(cls, keys: Any) -> "Facts":
        return cls.model_validate({key: keys[key] for key in cls.model_fields if key in keys})

    def as_assets(self) -> Assets:
        return {FACTS: files.to_json(self.model_dump(mode="json"))}


def facts_of_original(inventory: Inventory, language: str) -> dict[str, Any]:
    voices, languages = inventory.speakers or (DEFAULT_SPEAKER,), (primary_language(language),)
    return Facts(
        inventory=inventory, languages=languages, voices=voices, longest_sentence=LONGEST_SENTENCE
    ).model_dump()


def settings_of(design: Design, config: Config) -> Settings:
    return design.origins.schema.model_validate(config.model)


def _speller(config: Config, text: Text) -> Callable[[Clip], list[str]]:
    memo = TextMemo(config, "symbols", text.version(), lambda *said: _APART.join(text.spell(*said)))
    return lambda clip: list(filter(None, memo(clip.text, clip.language).split(_APART)))


def make_assets(design: Design, config: Config, clips: Sequence[Clip], resumed: Assets) -> Assets:
    if resumed:
        return resumed
    settings, facts = settings_of(design, config), Facts()
    if settings.base:
        base = design.origins.open(settings.base)
        facts = Facts.among({**base.facts, "notes": base.notes})
        with torch.device("meta"):
            check_tensors(design.build(settings, facts.inventory), base.tensors, str(base.source))
    known, spell = facts.inventory, _speller(config, settings.text)
    wanted = {"blanks": {"blank"}, "ends": {"bos", "eos"}}
    for key in (key for key, needs in wanted.items() if getattr(settings.text, key) and needs - set(known.specials)):
        raise ConfigError(("model", "text", key), "the base has no token for that.")

    seen = {symbol for clip in clips if not settings.text.objection(clip.language) for symbol in spell(clip)}
    symbols = sorted(seen - set(known.symbols))
    if settings.base:  # It has done without that punctuation so far. New letters come with their diacritics.
        letters = known.unknown(symbols)
        symbols = [each for each in symbols if each in letters or (letters and category(each[-1])[0] in "LM")]
    speakers = sorted({clip.speaker for clip in clips} - set(known.speakers))
    if not (known.speakers if settings.base else len(speakers) > 1 and settings.speaker_embedding_width):
        speakers = []
    grown = Inventory(
        symbols=(*known.symbols, *symbols), specials=known.specials, speakers=(*known.speakers, *speakers)
    )
    notes = [f"the base gets new tokens for {some_symbols(symbols)}."] if settings.base and symbols else []
    facts = facts.model_copy(update={"inventory": grown, "notes": (*facts.notes, *notes)})
    return _with_voices(facts, clips).as_assets()


def for_new_clips(config: Config, clips: Sequence[Clip], earlier: Assets) -> Assets:
    return _with_voices(Facts.of(earlier).model_copy(update={"notes": ()}), clips).as_assets()


def _with_voices(facts: Facts, clips: Sequence[Clip]) -> Facts:
    seconds: Counter[str] = Counter()
    languages: dict[str, None] = {}
    longest, notes = facts.longest_sentence, facts.notes
    for clip in clips:
        seconds[clip.speaker] += round(1000 * clip.audio.seconds)
        languages[clip.language], longest = None, max(longest, len(clip.text))
    voices, rows = [name for name, _ in seconds.most_common()], facts.inventory.speakers
    if not rows and len(voices) > 1:
        notes += (f"the model has one voice, so it will blend the speakers {some(voices)}. Train on one of them.",)
    return Facts(
        inventory=facts.inventory,
        languages=tuple(dict.fromkeys([*languages, *facts.languages])),
        voices=tuple(name for name in dict.fromkeys([*voices, *rows]) if name in rows) or tuple(voices[:1]),
        longest_sentence=min(longest, LONGEST_SENTENCE),
        notes=notes,
    )


def notes(design: Design, config: Config, assets: Assets) -> list[str]:
    facts, cleaner = Facts.of(assets), settings_of(design, config).text.cleaner
    found = list(facts.notes)
    if cleaner in ENGLISH_ONLY and (others := [each for each in facts.languages if primary_language(each) != "en"]):
        found.append(f"model.text.cleaner is `{cleaner}`, which is for English. Use `multilingual` for {some(others)}.")
    return found


def objection(design: Design, config: Config, assets: Assets) -> Objection:
    settings = settings_of(design, config)
    of_text = unreadable(config, settings.text, Facts.of(assets).inventory)

    def reason(clip: Clip) -> str | None:
        if clip.audio.seconds > settings.longest_clip:
            return f"it lasts {clip.audio.seconds:.1f} s, and model.longest_clip is {settings.longest_clip:g}."
        return of_text(clip)

    return reason


def unreadable(config: Config, text: Text, inventory: Inventory) -> Objection:
    spell, speakers = _speller(config, text), set(inventory.speakers)

    def reason(clip: Clip) -> str | None:
        if speakers and clip.speaker not in speakers:
            return f"the model has no embedding for its speaker, '{clip.speaker}'."
        if problem := text.objection(clip.language):
            return problem
        if unknown := inventory.unknown(symbols := spell(clip)):
            return f"the model has no token for {some_symbols(unknown)}."
        return None if any(map(is_heard, symbols)) else "its text has nothing to pronounce."

    return reason


def limits(design: Design, config: Config, assets: Assets) -> Limits:
    settings, inventory = settings_of(design, config), Facts.of(assets).inventory
    rate, text = settings.mel.sample_rate, settings.text

    def unknown(clip: Clip) -> list[str]:
        return [] if text.objection(clip.language) else inventory.unknown(text.spell(clip.text, clip.language))

    return Limits(rate, {"length": f"up to {settings.longest_clip:g} s", "sample rate": f"{rate} Hz"}, unknown)


def load_base(design: Design, location: str, network: nn.Module) -> None:
    """New symbols and speakers keep their first rows, which are brought to the size of the trained ones."""
    base, own = design.origins.open(location), named_tensors(network)
    tensors: dict[str, Tensor] = dict(base.tensors)
    for name in {"embedding.weight", "speakers.weight"} & tensors.keys() & own.keys():
        if len(trained := tensors[name]) > len(own[name]):
            raise UserError(f"{base.source} has changed since the run began.")
        tensors[name] = torch.cat([trained, own[name][len(trained) :] * trained.std() / own[name].std()])
    load_tensors(network, tensors, str(base.source))

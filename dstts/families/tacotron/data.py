"""Prepare a Tacotron run before its first step: collect symbols and voices from the data and base, and filter clips."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from unicodedata import category

from dstts.api import Assets, Clip, Config, ConfigError, Preparation, files
from dstts.api.nn import build_on_meta, check_tensors
from dstts.api.text import TextMemo, as_written, primary_language, short_list, short_symbol_list
from dstts.families.tacotron.bases import MAX_SENTENCE_LENGTH, ModelMetadata, TacotronBases
from dstts.families.tacotron.config import SharedSettings
from dstts.families.tacotron.text import Inventory, Text, is_pronounced

_SEPARATOR = "\n"  # This separates the symbols in the cache. No cleaner leaves a newline in a text.
# A run that blends speakers has a note that begins with this.
_BLENDS = "the model has one voice, so it will blend the speakers"


def prepare(
    bases: TacotronBases[Any], config: Config, clips: Sequence[Clip], stored: Assets, resuming: bool
) -> Preparation:
    settings: SharedSettings = config.settings(bases.schema)
    if not stored:
        metadata = _with_new_symbols(_base_metadata(bases, settings), config, settings, clips)
    else:
        metadata = ModelMetadata.of(stored).model_copy(update={} if resuming else {"notes": ()})
    _require_fitting_cleaner(settings.text, metadata, clips)
    text = settings.text
    text_problem = make_text_check(config, text, metadata)
    trained_languages = metadata.languages  # `metadata` gets the new languages below.
    readable = (clip for clip in clips if not text.problem(clip.text, clip.language, trained_languages))
    asked_to_blend = config.model.get("speaker_width") == 0 and not settings.base
    metadata = _with_voices(
        metadata, readable, asked_to_blend or any(note.startswith(_BLENDS) for note in metadata.notes)
    )

    def rejection_reason(clip: Clip) -> str | None:
        if clip.audio.seconds > settings.longest_clip:
            return f"it lasts {clip.audio.seconds:.1f} s, and model.longest_clip is {settings.longest_clip:g}."
        return text_problem(clip)

    def unknown_characters(clip: Clip) -> list[str]:
        if text.problem(clip.text, clip.language, trained_languages):
            return []
        return metadata.inventory.unknown(text.spell(clip.text, clip.language))

    assets = {files.METADATA_ASSET: files.to_json(metadata.model_dump(mode="json"))}
    limits = {"length": f"up to {settings.longest_clip:g} s", "sample rate": f"{settings.mel.sample_rate} Hz"}
    return Preparation(
        settings.mel.sample_rate,
        assets,
        rejection_reason,
        metadata.notes,
        limits,
        unknown_characters,
        text.reads_phonemes,
    )


def _require_fitting_cleaner(text: Text, metadata: ModelMetadata, clips: Sequence[Clip]) -> None:
    """Raise an error if the English-only text cleaner would strip the accents or script of a newly added language."""
    if text.cleaner != "english_ascii":
        return
    added = {clip.language for clip in clips} - set(metadata.languages)
    if foreign := sorted(each for each in added if primary_language(each) != "en"):
        raise ConfigError(
            ("model", "text", "cleaner"),
            f"`english_ascii` would spell the clips in {short_list(foreign)} with English letters. "
            "Set it to `multilingual` in a new run, or to `ascii` if you want that.",
        )


def _base_metadata(bases: TacotronBases[Any], settings: SharedSettings) -> ModelMetadata:
    """Check the base model against the run's settings, and return its metadata: its symbols, speakers and languages.

    A run without a base model gets empty metadata.
    """
    if not settings.base:
        return ModelMetadata()
    base = bases.view(bases.read(settings.base))
    network = build_on_meta(lambda: bases.network(settings, base.facts.inventory))
    check_tensors(network, base.weights, str(base.source))
    for key, specials in {"blanks": {"blank"}, "ends": {"bos", "eos"}}.items():
        if getattr(settings.text, key) and not specials <= base.facts.inventory.specials.keys():
            raise ConfigError(("model", "text", key), "the base has no token for that.")
    return base.facts


def _with_new_symbols(
    metadata: ModelMetadata, config: Config, settings: SharedSettings, clips: Sequence[Clip]
) -> ModelMetadata:
    """Return the model's metadata, with its vocabulary and speaker list extended by those of the training clips."""
    known = metadata.inventory
    spell = _speller(config, settings.text)
    notes = metadata.notes
    readable = (clip for clip in clips if not settings.text.problem(clip.text, clip.language, metadata.languages))
    seen = {symbol for clip in readable for symbol in spell(clip)}
    symbols = sorted(seen - set(known.symbols))
    # The base has managed without new punctuation so far, so only new letters, and with them diacritics, get tokens.
    if settings.base:
        letters = known.unknown(symbols)
        symbols = [each for each in symbols if each in letters or (letters and category(each[-1])[0] in "LM")]
        if symbols:
            notes += (f"the base gets new tokens for {short_symbol_list(symbols)}.",)
    speakers = sorted({clip.speaker for clip in clips} - set(known.speakers))
    embeds_speakers = known.speakers if settings.base else len(speakers) > 1 and config.model.get("speaker_width")
    all_speakers = (*known.speakers, *speakers) if embeds_speakers else ()
    inventory = Inventory(symbols=(*known.symbols, *symbols), specials=known.specials, speakers=all_speakers)
    return metadata.model_copy(update={"inventory": inventory, "notes": notes})


def _with_voices(metadata: ModelMetadata, clips: Iterable[Clip], may_blend: bool) -> ModelMetadata:
    """Return the model's metadata, with the voices, languages and longest sentence of the training clips.

    Raise an error if a single-voice model would blend several speakers, unless `may_blend` is set.
    """
    seconds: Counter[str] = Counter()
    languages: dict[str, None] = {}
    longest = metadata.longest_sentence
    notes = metadata.notes
    for clip in clips:
        seconds[clip.speaker] += round(1000 * clip.audio.seconds)
        languages[clip.language] = None
        longest = max(longest, len(as_written(clip.text)))
    voices = [name for name, _ in seconds.most_common()]
    embedded_speakers = metadata.inventory.speakers
    if not embedded_speakers and len(voices) > 1:
        if not may_blend:
            raise ConfigError(
                ("data", "train"),
                f"it has the speakers {short_list(voices)}, and the model has one voice, which would blend them. "
                "Keep one speaker's clips. If all are one person, give each dataset the same `speaker`, and "
                '`columns: {speaker: ""}`. A new Tacotron2 learns a voice for each speaker.',
            )
        notes += (f"{_BLENDS} {short_list(voices)}. Train on one of them.",)
    return ModelMetadata(
        inventory=metadata.inventory,
        languages=tuple(dict.fromkeys([*languages, *metadata.languages])),
        voices=tuple(name for name in dict.fromkeys([*voices, *embedded_speakers]) if name in embedded_speakers)
        or tuple(voices[:1]),
        longest_sentence=min(longest, MAX_SENTENCE_LENGTH),
        notes=tuple(dict.fromkeys(notes)),
    )


def make_text_check(config: Config, text: Text, metadata: ModelMetadata) -> Callable[[Clip], str | None]:
    """Return a function that gives the reason why a model cannot read a clip's text in its speaker's voice, or None."""
    spell = _speller(config, text)
    speakers = set(metadata.inventory.speakers)

    def reason(clip: Clip) -> str | None:
        if speakers and clip.speaker not in speakers:
            return f"the model has no embedding for its speaker, '{clip.speaker}'."
        if problem := text.problem(clip.text, clip.language, metadata.languages):
            return problem
        symbols = spell(clip)
        if unknown := metadata.inventory.unknown(symbols):
            return f"the model has no token for {short_symbol_list(unknown)}."
        return None if any(map(is_pronounced, symbols)) else "its text has nothing to pronounce."

    return reason


def _speller(config: Config, text: Text) -> Callable[[Clip], list[str]]:
    """Return a function that converts a clip's text into the model's symbols, with a cache on disk."""
    memo = TextMemo(config, "symbols", text.version(), lambda *written: _SEPARATOR.join(text.spell(*written)))
    return lambda clip: list(filter(None, memo(clip.text, clip.language).split(_SEPARATOR)))

"""What StyleTTS2 can be trained on, and what the user should know of a dataset's texts."""

from collections.abc import Sequence

from dstts.api.family import Assets
from dstts.config.schema import Config
from dstts.data.clips import Clip
from dstts.errors import some_symbols
from dstts.families._old import Limits
from dstts.families.styletts2 import text
from dstts.families.styletts2.config import Settings

_PHONEMIZED_FOR_NOTES = 200


def limits(config: Config, assets: Assets) -> Limits:
    settings = Settings.model_validate(config.model)
    tokenizer, mel = text.Tokenizer(settings.text), settings.mel
    described = {
        "text": f"at most {settings.bert.positions - 2} symbols, and {mel.sample_rate / mel.hop / 2:g} a second",
        "sample rate": f"{mel.sample_rate} Hz",
    }

    def unknown(clip: Clip) -> list[str]:
        readable = not tokenizer.is_plain(clip.text, clip.language) or text.can_phonemize(clip.language)
        return text.unknown_in(tokenizer.phonemes(clip.text, clip.language)) if readable else []

    return Limits(mel.sample_rate, described, unknown)


def text_notes(settings: Settings, clips: Sequence[Clip]) -> list[str]:
    tokenizer, first, plain = text.Tokenizer(settings.text), None, 0
    left_out: set[str] = set()
    for clip in clips:
        if not text.looks_like_phonemes(clip.text, clip.language):
            first, plain = first or clip, plain + 1
        if not tokenizer.is_plain(clip.text, clip.language) or (
            plain <= _PHONEMIZED_FOR_NOTES and text.can_phonemize(clip.language)
        ):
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

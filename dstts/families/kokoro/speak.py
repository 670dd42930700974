"""A Kokoro that speaks."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import cached_property, lru_cache
from typing import Self

import torch
from torch import Tensor

from dstts.api.speaker import Utterance
from dstts.api.styletts import phoneme_starts
from dstts.audio.files import AudioFile
from dstts.audio.pitch import LOWEST, yin
from dstts.errors import UserError, some_symbols
from dstts.families.kokoro import text
from dstts.families.kokoro.export import KokoroModel, style_for
from dstts.families.kokoro.short_texts import LONG, Statistics, normalising_by, sentence_statistics
from dstts.families.kokoro.stock import LANGUAGE_BY_LETTER, stock_language
from dstts.storage.export import Model
from dstts.text import spoken
from dstts.text.languages import primary_language
from dstts.text.phonemes import can_phonemize
from dstts.text.pronunciations import is_phonemes
from dstts.text.readability import Readability
from dstts.text.sentences import split_sentences

_EARLY_SECONDS = 0.05  # Kokoro's sounds come this much before their tokens' predicted times.
_REMEMBERED_STYLES = 64  # Each blend is a new style.


class KokoroSpeaker:
    imitates = runs_away = False
    reads_phonemes = True
    longest_sentence = 250
    _speed = 1.0

    def __init__(self, model: Model, device: torch.device) -> None:
        self._model = KokoroModel.of(model)
        self._device = device
        self._network = self._model.network().to(device)
        self._statistics = lru_cache(_REMEMBERED_STYLES)(self._measure)
        self._symbols = {token: symbol for symbol, token in self._model.vocabulary.items()}
        self._readability = Readability(model.config["languages"], reads_cjk=True)
        self.sample_rate = self._model.settings.mel.sample_rate
        self.voices: Mapping[str, Tensor] = self._model.voices
        self.languages: Sequence[str] = list(
            dict.fromkeys([*model.config["languages"], *LANGUAGE_BY_LETTER.values(), "pt"])
        )
        self.voice_languages: Mapping[str, str] = model.config.get("voice_languages", {})
        if model.published:
            self.voice_languages = {name: language for name in self.voices if (language := stock_language(name))}

    def at_speed(self, speed: float) -> Self:
        paced = copy(self)
        paced._speed = speed
        return paced

    def knows(self, language: str) -> bool:
        return language in self.languages or can_phonemize(language)

    def phonemize(self, words: str, language: str, /) -> str:
        self._readability.require(words, language)
        text.require_tokens(words, language, self._model.vocabulary)
        return text.phonemize(words, language)

    def blend(self, voices: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
        """Average the styles, for each length of text."""
        styles = torch.broadcast_tensors(*voices)
        return torch.stack([weight * style for weight, style in zip(weights, styles, strict=True)]).sum(0)

    def reading(self, sentence: str, language: str) -> str:
        phonemes = self.phonemize(sentence, language)
        if not text.has_sound(phonemes, self._model.vocabulary):
            return ""
        return phonemes if is_phonemes(sentence, language) else f"{spoken(sentence, language)}  /{phonemes}/"

    def clone(self, recordings: Sequence[AudioFile]) -> Tensor:
        return self.voices[self.nearest_voice(recordings, self.languages[0])]

    def nearest_voice(self, recordings: Sequence[AudioFile], language: str) -> str:
        """In pitch, among the stock voices of the language if there are any."""
        stock = {name: own for name in self.voices if (own := stock_language(name))}
        names = [name for name, own in stock.items() if primary_language(own) == primary_language(language)]
        if "-" in language:
            names = [name for name in names if stock[name] == language] or names
        names = names or list(self.voices)
        if len(names) == 1:
            return names[0]
        hop = self._model.settings.mel.hop
        wanted = _median_octave(
            torch.cat([yin(each.read(self.sample_rate), self.sample_rate, hop) for each in recordings])
        )
        return min(names, key=lambda name: abs(self._pitches[name] - wanted))

    @cached_property
    @torch.no_grad()
    def _pitches(self) -> dict[str, float]:
        tokens = self._tokens(text.PROBE)
        styles = {name: style_for(voice, len(text.PROBE)).to(self._device) for name, voice in self.voices.items()}
        return {name: _median_octave(self._network.prosody(tokens, style).pitch) for name, style in styles.items()}

    def _normalisation(self, voice: Tensor, phonemes: int) -> AbstractContextManager[None]:
        """Normalise a short text like a sentence, unless the voice has a style of its own for that length."""
        if len(voice) > 1 or phonemes >= LONG:
            return nullcontext()
        return normalising_by(self._network, self._statistics(tuple(voice[0].tolist())), phonemes)

    def _measure(self, style: tuple[float, ...]) -> Statistics:
        return sentence_statistics(self._network, torch.tensor(style, device=self._device), self._model.vocabulary)

    def _tokens(self, phonemes: str) -> Tensor:
        return torch.tensor([text.tokens_of(phonemes, self._model.vocabulary)], device=self._device)

    @torch.no_grad()
    def say(
        self,
        sentence: str,
        language: str,
        voice: Tensor,
        temperature: float | None,
        generator: torch.Generator,
        most_seconds: float | None = None,
    ) -> Utterance:
        phonemes = self.phonemize(sentence, language)
        vocabulary = self._model.vocabulary
        tokens = self._tokens(phonemes)
        if tokens.shape[1] > self._model.settings.bert.positions and len(sentence) > 1:  # Numbers grow when spelt out.
            pieces = split_sentences(sentence, max(1, len(sentence) * 2 // 3), language)
            if len(pieces) == 1:
                raise UserError(
                    f"the pronunciation in {sentence!r:.80} has more phonemes than the model reads at once."
                )
            takes = [self.say(each, language, voice, temperature, generator, most_seconds) for each in pieces]
            return Utterance.joined(takes)
        if unknown := text.unknown_in(phonemes, vocabulary):
            warnings.warn(f"the model has no token for {some_symbols(unknown)}, so that is left out.", stacklevel=3)
        if not text.has_sound(phonemes, vocabulary):
            return Utterance(torch.zeros(0), True)
        if temperature == 0:  # Only the decoder's hiss is drawn, and it still needs that.
            generator = torch.Generator().manual_seed(0)
        length = tokens.shape[1] - 2
        style = style_for(voice, length).to(self._device)
        with self._normalisation(voice, length):
            audio, prosody = self._network.speak(tokens, style, generator, self._speed)
        most = round(most_seconds * self.sample_rate) if most_seconds else len(audio)
        symbols = [self._symbols[token] for token in tokens[0, 1:-1].tolist()]
        early = round(_EARLY_SECONDS * self.sample_rate / self._speed)
        starts = phoneme_starts(symbols, prosody.token_of_pair, self._model.settings.mel.hop, early)
        # A voice whose recordings were at full scale overshoots it now and then.
        return Utterance((audio[:most] / audio.abs().max().clamp(min=1)).cpu(), len(audio) <= most, starts)


def _median_octave(pitch: Tensor) -> float:
    """The median of what is voiced, in octaves."""
    voiced = pitch[pitch > LOWEST]
    return voiced.median().log2().item() if len(voiced) else 0.0

"""Synthesise speech with an exported or published Kokoro model."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import cached_property, lru_cache
from typing import Self

import torch
from torch import Tensor

from dstts.api import AudioFile, Model, UserError, Utterance, styletts
from dstts.api.audio import MIN_PITCH, estimate_pitch
from dstts.api.nn import fold_weight_norm
from dstts.api.text import (
    Readability,
    can_phonemize,
    is_phonemes,
    primary_language,
    short_symbol_list,
    split_sentences,
    spoken,
)
from dstts.families.kokoro import text
from dstts.families.kokoro.export import KokoroModel, style_for
from dstts.families.kokoro.networks import Kokoro
from dstts.families.kokoro.short_texts import LONG, Statistics, normalising_by, sentence_statistics
from dstts.families.kokoro.stock import LANGUAGE_BY_LETTER, stock_languages

_EARLY_SECONDS = 0.05  # Kokoro's sounds come this much before their tokens' predicted times.
_MAX_CACHED_STYLES = 64  # The cache is bounded, since each blend of voices is a new style.


class KokoroSpeaker:
    """Synthesise sentences with one of a Kokoro model's stored voices, or with a blend of them."""

    imitates = runs_away = False
    reads_phonemes = True
    longest_sentence = 250
    _speed = 1.0

    def __init__(self, model: Model, device: torch.device) -> None:
        self._model = KokoroModel.of(model)
        self._device = device
        self._statistics = lru_cache(_MAX_CACHED_STYLES)(self._measure)
        self._symbols = {token: symbol for symbol, token in self._model.vocabulary.items()}
        self._readability = Readability(model.config["languages"], reads_cjk=True)
        self.sample_rate = self._model.settings.mel.sample_rate
        self.voices: Mapping[str, Tensor] = self._model.voices
        self.languages: Sequence[str] = list(
            dict.fromkeys([*model.config["languages"], *LANGUAGE_BY_LETTER.values(), "pt"])
        )
        self.voice_languages: Mapping[str, str] = (
            stock_languages(self.voices) if model.published else model.config.get("voice_languages", {})
        )

    @cached_property
    def _network(self) -> Kokoro:
        """Build the network when it is first used, which a dry run never does."""
        return fold_weight_norm(self._model.network()).to(self._device)

    def at_speed(self, speed: float) -> Self:
        paced = copy(self)
        paced._network = self._network
        paced._speed = speed
        return paced

    def knows(self, language: str) -> bool:
        return language in self.languages or can_phonemize(language)

    def phonemize(self, words: str, language: str, /) -> str:
        self._readability.require(words, language)
        text.require_tokens(words, language, self._model.vocabulary)
        return text.phonemize(words, language)

    def blend(self, voices: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
        """Blend several voices by taking the weighted sum of their style vectors, for each length of text."""
        styles = torch.broadcast_tensors(*voices)
        return torch.stack([weight * style for weight, style in zip(weights, styles, strict=True)]).sum(0)

    def reading(self, sentence: str, language: str) -> str:
        phonemes = self.phonemize(sentence, language)
        if not text.has_sound(phonemes, self._model.vocabulary):
            return ""
        return phonemes if is_phonemes(sentence, language) else f"{spoken(sentence, language)}  /{phonemes}/"

    def clone(self, recordings: Sequence[AudioFile]) -> Tensor:
        """Return the stored voice that is nearest in pitch to the recordings, since Kokoro cannot clone a voice."""
        return self.voices[self.nearest_voice(recordings, self.languages[0])]

    def nearest_voice(self, recordings: Sequence[AudioFile], language: str) -> str:
        """Return the name of the voice whose median pitch is nearest to the recordings'.

        Published voices of the given language are preferred, if the model has any.
        """
        stock = stock_languages(self.voices)
        names = [name for name, code in stock.items() if primary_language(code) == primary_language(language)]
        if "-" in language:
            names = [name for name in names if stock[name] == language] or names
        names = names or list(self.voices)
        if len(names) == 1:
            return names[0]
        hop = self._model.settings.mel.hop
        target = _median_octave(
            torch.cat([estimate_pitch(each.read(self.sample_rate), self.sample_rate, hop) for each in recordings])
        )
        return min(names, key=lambda name: abs(self._pitches[name] - target))

    @cached_property
    @torch.no_grad()
    def _pitches(self) -> dict[str, float]:
        tokens = self._tokens(text.PROBE)
        styles = {name: style_for(voice, len(text.PROBE)).to(self._device) for name, voice in self.voices.items()}
        return {name: _median_octave(self._network.prosody(tokens, style).pitch) for name, style in styles.items()}

    def _normalisation(self, voice: Tensor, phonemes: int) -> AbstractContextManager[None]:
        """Return a context in which a short text is normalised with the statistics of a whole sentence.

        It does nothing for a long text, or for a voice that has a separate style for each length of text.
        """
        if len(voice) > 1 or phonemes >= LONG:
            return nullcontext()
        return normalising_by(self._statistics(tuple(voice[0].tolist())), phonemes)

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
            utterances = [self.say(each, language, voice, temperature, generator, most_seconds) for each in pieces]
            return Utterance.joined(utterances)
        if unknown := text.unknown_in(phonemes, vocabulary):
            warnings.warn(
                f"the model has no token for {short_symbol_list(unknown)}, so that is left out.", stacklevel=3
            )
        if not text.has_sound(phonemes, vocabulary):
            return Utterance(torch.zeros(0), True)
        if temperature == 0:  # The only randomness is the decoder's noise source, which cannot be left out.
            generator = torch.Generator().manual_seed(0)
        length = tokens.shape[1] - 2
        style = style_for(voice, length).to(self._device)
        with self._normalisation(voice, length):
            audio, prosody = self._network.speak(tokens, style, generator, self._speed)
        max_samples = round(most_seconds * self.sample_rate) if most_seconds else len(audio)
        symbols = [self._symbols[token] for token in tokens[0, 1:-1].tolist()]
        early = round(_EARLY_SECONDS * self.sample_rate / self._speed)
        starts = styletts.phoneme_starts(symbols, prosody.token_of_pair, self._model.settings.mel.hop, early)
        # A voice whose recordings were at full scale sometimes overshoots it.
        return Utterance(
            (audio[:max_samples] / audio.abs().max().clamp(min=1)).cpu(), len(audio) <= max_samples, starts
        )


def _median_octave(pitch: Tensor) -> float:
    """Return the median pitch of the voiced frames on a log2 scale, or 0 if no frame is voiced."""
    voiced = pitch[pitch > MIN_PITCH]
    return voiced.median().log2().item() if len(voiced) else 0.0

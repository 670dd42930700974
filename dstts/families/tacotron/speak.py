"""Generate speech with a Tacotron, and turn its mel spectrograms into audio with a vocoder or Griffin-Lim."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from dstts.api import AudioFile, Model, UserError, Utterance, Vocoder
from dstts.api.text import Readability, primary_language, short_symbol_list
from dstts.audio.mels import GriffinLim
from dstts.families.tacotron.bases import TacotronBases
from dstts.families.tacotron.config import SharedSettings
from dstts.families.tacotron.text import is_pronounced


class TacotronSpeaker:
    """Generate speech with Tacotron or Tacotron2, one sentence at a time."""

    imitates = False
    runs_away = True

    def __init__(self, bases: TacotronBases[Any], model: Model, device: torch.device) -> None:
        tacotron = bases.view(model)
        self._settings: SharedSettings = tacotron.settings
        decoding = self._settings.decoding
        self._inventory = tacotron.facts.inventory
        self._source = model.source
        self._device = device
        self._network = tacotron.network().to(device)
        self._vocoder: Vocoder = GriffinLim(self._settings.mel, decoding.griffin_lim_iterations, decoding.sharpening)
        self.voices: Mapping[str, Any] = {
            name: self._inventory.speaker_rows.get(name, 0) for name in tacotron.facts.voices
        }
        self.sample_rate = self._settings.mel.sample_rate
        self.longest_sentence = tacotron.facts.longest_sentence
        self.languages: Sequence[str] = tacotron.facts.languages
        self.reads_phonemes = self._settings.text.reads_phonemes

    def use_vocoder(self, vocoder: Vocoder) -> None:
        if differences := self._settings.mel.differences(vocoder.mel):
            raise UserError(
                f"the mel settings of {self._source} are not those of the vocoder: {', '.join(differences)}. "
                f"Train a vocoder with model.mels_from={self._source}, or speak without one."
            )
        self._vocoder = vocoder

    def knows(self, language: str) -> bool:
        return primary_language(language) in map(primary_language, self.languages)

    def reading(self, sentence: str, language: str) -> str:
        known = [symbol for symbol in self._symbols(sentence, language) if symbol in self._inventory.rows]
        if not any(map(is_pronounced, known)):
            return ""
        read = "".join(known)
        words = "".join(span.text for span in self._settings.text.spans(sentence, language))
        return f"{words}  /{read}/" if self.reads_phonemes else read

    def _symbols(self, sentence: str, language: str) -> list[str]:
        text = self._settings.text
        if text.phonemizer == "espeak":
            Readability(self.languages, keeps_tones=True).require(sentence, text.pronounced_as(language))
        for span in text.spans(sentence, language):
            span.require_tokens(self._inventory.unknown(span.ipa))
        return text.spell(sentence, language)

    def clone(self, recordings: Sequence[AudioFile]) -> int:
        return next(iter(self.voices.values()))

    @torch.no_grad()
    def say(
        self,
        sentence: str,
        language: str,
        voice: int,
        temperature: float | None,
        generator: torch.Generator,
        most_seconds: float | None = None,
    ) -> Utterance:
        settings = self._settings
        symbols = self._symbols(sentence, language)
        if unknown := self._inventory.unknown(symbols):
            warnings.warn(
                f"the model has no token for {short_symbol_list(unknown)}, so that is left out.", stacklevel=3
            )
        if not any(is_pronounced(symbol) and symbol in self._inventory.rows for symbol in symbols):
            return Utterance(torch.zeros(0), True)
        if temperature == 0:  # The prenet may still need its dropout, and a vocoder its noise.
            generator = torch.Generator().manual_seed(0)
        tokens = torch.tensor(self._inventory.tokens(symbols, settings.text), device=self._device)
        seconds = min(most_seconds or math.inf, settings.decoding.longest_seconds)
        max_steps = math.ceil(seconds * self.sample_rate / (settings.mel.hop * settings.default_reduction))
        mel, finished = self._network.speak(tokens, voice, settings.default_reduction, max_steps, generator)
        return Utterance(self._vocoder(settings.scale.read(mel), temperature or None, generator), finished)

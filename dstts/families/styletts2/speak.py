"""A StyleTTS2 that speaks: from an export, a checkpoint or a base."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dstts.api.family import Utterance
from dstts.audio.files import AudioFile
from dstts.config.schema import overlay, validate
from dstts.data.clips import DEFAULT_SPEAKER
from dstts.errors import UserError, some_symbols
from dstts.families._old import Export
from dstts.families.references import FACTS, reference_audio
from dstts.families.styletts2 import text
from dstts.families.styletts2.base import Base
from dstts.families.styletts2.bases import base_of, open_base
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.convert.checkpoints import is_first_stage
from dstts.families.styletts2.data import LONGEST_SENTENCE, speaking_mode
from dstts.families.styletts2.export import networks_of, settings_of
from dstts.families.styletts2.networks.diffusion import Known, Sampling
from dstts.families.styletts2.networks.excitation import SourceNoise, excite
from dstts.families.styletts2.networks.model import ACOUSTIC, BUILDERS, PROSODIC
from dstts.families.styletts2.voices import LONGEST_REFERENCE, VOICES, voice_of
from dstts.nn.lengths import Lengths
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.tensors import read_tensors, with_weights
from dstts.text import spoken
from dstts.text.sentences import split_sentences

_SPEAKING = (*ACOUSTIC, *PROSODIC, "diffusion")
_OF_THE_PUBLISHED = {"languages": ["en"], "longest_sentence": LONGEST_SENTENCE, "text": "auto"}


def of_export(export: Export, device: torch.device) -> "StyleSpeaker":
    speaker, stored = _speaker_of(base_of(export), device), read_tensors(export.folder / VOICES)
    speaker.voices = {name: stored[name] for name in export.config["voices"]}
    return speaker


def of_checkpoint(checkpoint: Checkpoint, device: torch.device) -> "StyleSpeaker":
    settings, assets = settings_of(checkpoint), checkpoint.assets()
    facts = json.loads(assets[FACTS]) | {"text": speaking_mode(settings, assets)}
    return StyleSpeaker(settings, networks_of(checkpoint, settings, _SPEAKING), facts, checkpoint.folder, device)


def of_base(location: str, device: torch.device) -> "StyleSpeaker":
    base = open_base(location)
    speaker = _speaker_of(open_base(location, "first") if is_first_stage(base.source) else base, device)
    if not speaker.imitates:  # Its diffusion makes up the whole style.
        speaker.voices = {DEFAULT_SPEAKER: torch.zeros(2 * speaker.settings.style_width)}
    return speaker


def _speaker_of(base: Base, device: torch.device) -> "StyleSpeaker":
    settings = validate(Settings, overlay(base.likely, base.sizes), (str(base.source),))
    networks = {}
    for name in filter(base.has, _SPEAKING):
        with torch.device("meta"):
            weights = base.weights(name, BUILDERS[name](settings), settings)
        networks[name] = with_weights(BUILDERS[name], settings, weights, f"'{name}' in {base.source}")
    return StyleSpeaker(settings, networks, base.facts or _OF_THE_PUBLISHED, base.source, device)


class StyleSpeaker:
    runs_away = False

    def __init__(
        self,
        settings: Settings,
        networks: Mapping[str, Any],
        facts: Mapping[str, Any],
        source: Path,
        device: torch.device,
    ) -> None:
        if not networks.keys() >= {*ACOUSTIC, *PROSODIC}:
            raise UserError(f"{source} has only been through stage 1, so it cannot speak yet. Train stage2 from it.")
        self.settings, self._device, self._tokenizer = settings, device, text.Tokenizer(facts["text"])
        self._networks = {name: network.to(device) for name, network in networks.items()}
        self.sample_rate: int = settings.mel.sample_rate
        self.languages: Sequence[str] = facts["languages"]
        self.longest_sentence: int = facts["longest_sentence"]
        self.voices: Mapping[str, Any] = {}
        self.imitates = settings.multispeaker or "diffusion" not in networks

    def knows(self, language: str) -> bool:
        return language.split("-")[0] in {own.split("-")[0] for own in self.languages}

    def reading(self, sentence: str, language: str) -> str:
        phonemes = self._tokenizer.phonemes(sentence, language)
        read = "".join(text.SYMBOLS[token] for token in text.tokens_of(phonemes)[1:-1])
        if not text.has_sound(phonemes):
            return ""
        return f"{spoken(sentence, language)}  /{read}/" if self._tokenizer.is_plain(sentence, language) else read

    def clone(self, recordings: Sequence[AudioFile]) -> Tensor:
        heard = [reference_audio(each, self.sample_rate, LONGEST_REFERENCE) for each in recordings]
        return voice_of(self.settings, self._networks, heard)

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
        settings, networks = self.settings, self._networks
        phonemes = self._tokenizer.phonemes(sentence, language)
        if len(ids := text.tokens_of(phonemes)) > settings.bert.positions:  # Numbers grow when they are spelt out.
            halves = split_sentences(sentence, max(1, len(sentence) * 2 // 3), language)
            if len(halves) > 1:
                return Utterance.joined(
                    [self.say(half, language, voice, temperature, generator, most_seconds) for half in halves]
                )
        if unknown := text.lost_in(phonemes):
            warnings.warn(f"the model has no token for {some_symbols(unknown)}, so that is left out.", stacklevel=3)
        if not text.has_sound(phonemes):
            return Utterance(torch.zeros(0), True)
        if temperature == 0:  # The decoder still needs its hiss.
            generator = torch.Generator().manual_seed(0)

        tokens, lengths = torch.tensor([ids], device=self._device), Lengths.of([len(ids)], self._device)
        meaning = networks["bert"](tokens, lengths)
        style, prosody = self._style(meaning, lengths, voice[None].to(self._device), temperature, generator).chunk(
            2, dim=1
        )
        logits, encoded = networks["predictor"].durations(prosody, networks["bert_encoder"](meaning), lengths)
        token_of_pair = torch.repeat_interleave(logits[0].sigmoid().sum(1).round().clamp(min=1).long())
        most = round(most_seconds * self.sample_rate / (2 * settings.mel.hop)) if most_seconds else len(token_of_pair)
        said = token_of_pair[:most]
        pitch, energy = networks["predictor"].contours(prosody, encoded[..., said])
        excitation = excite(settings, pitch, SourceNoise.draw(settings, pitch.shape[1], [generator]))
        audio = networks["decoder"](
            networks["text_encoder"](tokens, lengths)[..., said], pitch, energy, style, excitation
        )
        return Utterance(audio[0].clamp(-1, 1).cpu(), len(said) == len(token_of_pair))

    def _style(
        self, meaning: Tensor, lengths: Lengths, voice: Tensor, temperature: float | None, generator: torch.Generator
    ) -> Tensor:
        settings, decoding = self.settings, self.settings.decoding
        if "diffusion" not in self._networks:
            return voice
        draws = Sampling.draw(settings, decoding.diffusion_steps, [generator], 0.0, decoding.guidance_scale)
        noise = draws.noise * (1.0 if temperature is None else temperature)
        draws = replace(draws, noise=noise.to(self._device), text_dropped=draws.text_dropped.to(self._device))
        known = Known(voice.new_tensor(settings.noise.sigma_data))
        sampled = self._networks["diffusion"](meaning, lengths, voice, known, draws).sampled
        if not settings.multispeaker:
            return sampled
        shares = voice.new_tensor([decoding.timbre, decoding.prosody]).repeat_interleave(settings.style_width)
        return torch.lerp(voice, sampled, shares)

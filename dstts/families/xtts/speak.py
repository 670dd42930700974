"""An XTTS that speaks: from an export, a checkpoint or a base."""

import json
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dstts.api.family import Utterance
from dstts.audio.files import AudioFile
from dstts.config.schema import validate
from dstts.errors import UserError, some
from dstts.families._old import Export
from dstts.families.references import FACTS, reference_audio
from dstts.families.xtts.base import TOKENIZER
from dstts.families.xtts.bases import open_base
from dstts.families.xtts.config import Settings
from dstts.families.xtts.coqui.reading import read_speakers
from dstts.families.xtts.data import grown_settings, mel_statistics
from dstts.families.xtts.export import networks_of
from dstts.families.xtts.generation import generate
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks.model import BUILDERS, PREFIXES
from dstts.families.xtts.networks.rows import EXTRA_CODE_POSITIONS, EXTRA_TEXT_POSITIONS
from dstts.families.xtts.networks.vocoder import to_vocoder_rate
from dstts.families.xtts.normalisation import language_tag
from dstts.families.xtts.text import TextTokenizer
from dstts.families.xtts.voices import LONGEST_REFERENCE, SHORTEST_REFERENCE, VOICES, Cloner, Voice, parse_voices
from dstts.files import read_text
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import CONFIG, WEIGHTS
from dstts.storage.tensors import read_tensors, under, with_weights
from dstts.text.sentences import split_sentences

_SPEAKING = ("gpt", "vocoder", "speaker_encoder")


def of_export(export: Export, device: torch.device) -> "XttsSpeaker":
    config, weights = export.config, export.weights()
    settings = validate(Settings, config["model"], (str(export.folder / CONFIG), "model"))
    networks, tokenizer = _networks(settings, weights, export.folder / WEIGHTS), read_text(export.folder / TOKENIZER)
    speaker = XttsSpeaker(settings, networks, weights["mel_stats"], tokenizer, config["longest_sentence"], device)
    speaker.languages = config["languages"]
    speaker.voices = parse_voices(config["voices"], read_tensors(export.folder / VOICES))
    return speaker


def of_checkpoint(checkpoint: Checkpoint, device: torch.device) -> "XttsSpeaker":
    assets = checkpoint.assets()
    settings = grown_settings(checkpoint.manifest.config["model"], assets)
    networks, longest = networks_of(checkpoint, settings, _SPEAKING), json.loads(assets[FACTS])["longest_sentence"]
    return XttsSpeaker(settings, networks, mel_statistics(assets), assets[TOKENIZER].decode(), longest, device)


def of_base(location: str, device: torch.device) -> "XttsSpeaker":
    base = open_base(location)
    settings = Settings.model_validate(base.sections)
    networks = _networks(settings, base.weights, base.source)
    speaker = XttsSpeaker(settings, networks, base.weights["mel_stats"], base.tokenizer, base.longest_sentence, device)
    speaker.languages = sorted(speaker.languages, key=lambda language: language != "en")
    speaker.voices = read_speakers(base.source) if base.from_coqui else {}
    return speaker


def _networks(settings: Settings, weights: Mapping[str, Tensor], source: object) -> dict[str, Any]:
    return {
        name: with_weights(BUILDERS[name], settings, under(PREFIXES[name], weights), f"'{name}' in {source}")
        for name in _SPEAKING
    }


class XttsSpeaker:
    imitates = runs_away = True

    def __init__(
        self,
        settings: Settings,
        networks: Mapping[str, Any],
        statistics: Tensor,
        tokenizer: str,
        longest_sentence: int,
        device: torch.device,
    ) -> None:
        self._settings, self._device, self._tokenizer = settings, device, TextTokenizer(tokenizer)
        self._gpt, self._vocoder, self._encoder = (networks[name].to(device) for name in _SPEAKING)
        self._clone = Cloner(settings, Mels(settings.mel, statistics), self._gpt, self._encoder)
        self.sample_rate: int = settings.vocoder.sample_rate
        self.languages: Sequence[str] = self._tokenizer.languages
        self.longest_sentence = longest_sentence
        self.voices: Mapping[str, Any] = {}

    def knows(self, language: str) -> bool:
        return language_tag(language) in self.languages

    def reading(self, sentence: str, language: str) -> str:
        normalised = self._tokenizer.read(sentence, language)
        known = (each for each in normalised if each == " " or each in self._tokenizer.ids)
        return "".join(known) if self._tokenizer.has_sound(normalised) else ""

    def clone(self, recordings: Sequence[AudioFile]) -> Voice:
        if (shortest := min(recordings, key=lambda each: each.seconds)).seconds < SHORTEST_REFERENCE:
            raise UserError(f"{shortest.path} lasts {shortest.seconds:.2f} s. A voice needs {SHORTEST_REFERENCE} s.")
        rate = self._settings.mel.sample_rate
        seconds = max(LONGEST_REFERENCE, self._settings.decoding.reference_seconds)
        return self._clone([reference_audio(recording, rate, seconds) for recording in recordings])

    @torch.no_grad()
    def say(
        self,
        sentence: str,
        language: str,
        voice: Voice,
        temperature: float | None,
        generator: torch.Generator,
        most_seconds: float | None = None,
    ) -> Utterance:
        tokenizer, settings = self._tokenizer, self._settings
        tokens = tokenizer.encode_known(sentence, language)
        if len(tokens) > settings.gpt.text_positions - EXTRA_TEXT_POSITIONS:  # Numbers grow when they are spelt out.
            halves = split_sentences(sentence, max(1, len(sentence) * 2 // 3), language)
            return Utterance.joined(
                [self.say(half, language, voice, temperature, generator, most_seconds) for half in halves]
            )
        if unspoken := [repr(character) for character in tokenizer.unknown(sentence, language)]:
            warnings.warn(f"the model has no token for {some(unspoken)}, so that is left out.", stacklevel=3)
        if not tokens:
            return Utterance(torch.zeros(0), True)
        decoding, most = settings.decoding, settings.gpt.code_positions - EXTRA_CODE_POSITIONS + 1
        if temperature is not None:
            decoding = decoding.model_copy(update={"temperature": temperature})
        if most_seconds:
            most = min(most, math.ceil(most_seconds * settings.mel.sample_rate / settings.samples_per_code))
        text = [tokenizer.start, *tokens, tokenizer.stop]
        generated = generate(self._gpt, voice.latents.to(self._device), text, decoding, generator, most)
        frames = to_vocoder_rate(generated.latents, settings)
        audio = self._vocoder(frames[None], voice.speaker.to(self._device)[None])[0].cpu()
        return Utterance(audio, generated.codes[-1] == self._gpt.stop_code)

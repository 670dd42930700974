"""An XTTS export that speaks."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dstts.config.schema import validate
from dstts.data.audio import AudioFile
from dstts.errors import UserError, some
from dstts.exported import CONFIG, WEIGHTS, Export
from dstts.families.xtts.base import TOKENIZER
from dstts.families.xtts.generation import generate
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks.model import BUILDERS, PREFIXES, with_weights
from dstts.families.xtts.networks.rows import EXTRA_TEXT_POSITIONS
from dstts.families.xtts.networks.vocoder import to_vocoder_rate
from dstts.families.xtts.settings import Settings
from dstts.families.xtts.text import TextTokenizer
from dstts.families.xtts.voices import SHORTEST_REFERENCE, VOICES, Cloner, Voice, parse_voices
from dstts.files import read_text
from dstts.speech.sentences import split_sentences
from dstts.tensors import read_tensors, under


class XttsSpeaker:
    def __init__(self, export: Export, device: torch.device) -> None:
        self._settings = settings = validate(Settings, export.config["model"], (str(export.folder / CONFIG), "model"))
        self._device, weights = device, export.weights()
        source = export.folder / WEIGHTS
        self._gpt, self._vocoder, encoder = (
            with_weights(BUILDERS[name], settings, under(PREFIXES[name], weights), f"'{name}' in {source}").to(device)
            for name in ("gpt", "vocoder", "speaker_encoder")
        )
        self._tokenizer = TextTokenizer(read_text(export.folder / TOKENIZER))
        self._clone = Cloner(settings, Mels(settings.mel, weights["mel_stats"]), self._gpt, encoder)
        self.sample_rate: int = settings.vocoder.sample_rate
        self.languages: Sequence[str] = export.config["languages"]
        self.longest_sentence: int = export.config["longest_sentence"]
        self.voices: Mapping[str, Any] = parse_voices(export.config["voices"], read_tensors(export.folder / VOICES))

    def clone(self, recording: AudioFile) -> Voice:
        if recording.seconds < SHORTEST_REFERENCE:
            raise UserError(f"{recording.path} lasts {recording.seconds:.2f} s. A voice needs {SHORTEST_REFERENCE} s.")
        return self._clone([recording.read(self._settings.mel.sample_rate)])

    @torch.no_grad()
    def say(
        self, sentence: str, language: str, voice: Voice, temperature: float | None, dice: torch.Generator
    ) -> Tensor:
        tokenizer, settings = self._tokenizer, self._settings
        tokens = tokenizer.encode_known(sentence, language)
        if len(tokens) > settings.gpt.text_positions - EXTRA_TEXT_POSITIONS:  # Numbers grow when they are spelt out.
            halves = split_sentences(sentence, max(1, len(sentence) * 2 // 3))
            return torch.cat([self.say(half, language, voice, temperature, dice) for half in halves])
        if unspoken := [repr(character) for character in tokenizer.unknown(sentence, language) if character.isalnum()]:
            warnings.warn(f"the model has no token for {some(unspoken)}, so that is left out.", stacklevel=3)
        if not tokens:
            return torch.zeros(0)
        decoding = settings.decoding
        if temperature is not None:
            decoding = decoding.model_copy(update={"temperature": temperature})
        text = [tokenizer.start, *tokens, tokenizer.stop]
        generated = generate(self._gpt, voice.latents.to(self._device), text, decoding, dice)
        if generated.codes[-1] != self._gpt.stop_code:
            warnings.warn(f"the model did not stop by itself, so the audio for {sentence!r} is cut off.", stacklevel=3)
        frames = to_vocoder_rate(generated.latents, settings)
        return self._vocoder(frames[None], voice.speaker.to(self._device)[None])[0].cpu()

"""A StyleTTS2 that speaks, and a checkpoint's aligner, for looking at single clips."""

import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from safetensors.torch import load
from torch import Tensor

from dstts.api.family import Align, Alignment
from dstts.api.speaker import Utterance
from dstts.audio.files import AudioFile, resample
from dstts.data.clips import DEFAULT_SPEAKER
from dstts.data.survey import reference_audio
from dstts.errors import UserError, some_symbols
from dstts.families.styletts2 import text
from dstts.families.styletts2.bases import BASES
from dstts.families.styletts2.convert.checkpoints import is_first_stage
from dstts.families.styletts2.export import LONGEST_REFERENCE, VOICES, load_networks, quick_export, voice_of
from dstts.families.styletts2.mels import pair_count, paired, with_silence
from dstts.families.styletts2.networks import ACOUSTIC, PROSODIC, SPEAKING, networks_in
from dstts.families.styletts2.networks.diffusion import RealStyles, Sampling
from dstts.nn.aligner import NO_PATH, align
from dstts.nn.lengths import Lengths
from dstts.nn.styletts.decoder import SourceNoise, harmonic_excitation
from dstts.nn.styletts.durations import phoneme_starts
from dstts.nn.styletts.mels import LogMel
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Model
from dstts.storage.tensor_files import read_tensors
from dstts.text import spoken
from dstts.text.readability import Readability
from dstts.text.sentences import split_sentences


class StyleSpeaker:
    runs_away = False
    _speed = 1.0

    def __init__(self, model: Model, device: torch.device) -> None:
        source = model.source
        present = networks_in(model.weights)
        if (model.published and is_first_stage(source)) or not present >= {*ACOUSTIC, *PROSODIC}:
            raise UserError(f"{source} has only been through stage 1, so it cannot speak yet. Train stage2 from it.")
        self.settings = settings = BASES.settings_of(model)
        networks = load_networks(model, settings, SPEAKING)
        self._device = device
        self._tokenizer = text.Tokenizer(model.config["text"])
        self._networks = {name: network.to(device) for name, network in networks.items()}
        self.sample_rate: int = settings.mel.sample_rate
        self.languages: Sequence[str] = model.config["languages"]
        self.longest_sentence: int = model.config["longest_sentence"]
        self.reads_phonemes = model.config["text"] != "phonemes"  # That mode takes every text as it is written.
        self._readability = Readability(self.languages)
        self.imitates = settings.multispeaker or "diffusion" not in networks
        self.voices: Mapping[str, Any] = {}
        if model.config["voices"]:
            stored = load(model.files[VOICES]) if VOICES in model.files else read_tensors(source / VOICES)
            self.voices = {name: stored[name] for name in model.config["voices"]}
        elif model.published and not self.imitates:  # Its diffusion makes up the whole style.
            self.voices = {DEFAULT_SPEAKER: torch.zeros(2 * settings.style_width)}

    def at_speed(self, speed: float) -> Self:
        paced = copy(self)
        paced._speed = speed
        return paced

    def knows(self, language: str) -> bool:
        return language.split("-")[0] in {own.split("-")[0] for own in self.languages}

    def phonemize(self, words: str, language: str, /) -> str:
        if self._tokenizer.is_plain(words, language):
            self._readability.require(words, language)
        return self._tokenizer.phonemes(words, language)

    def reading(self, sentence: str, language: str) -> str:
        phonemes = self.phonemize(sentence, language)
        read = "".join(text.SYMBOLS[token] for token in text.tokens_of(phonemes)[1:-1])
        if not text.has_sound(phonemes):
            return ""
        return f"{spoken(sentence, language)}  /{read}/" if self._tokenizer.is_plain(sentence, language) else read

    def clone(self, recordings: Sequence[AudioFile]) -> Tensor:
        audio = [reference_audio(each, self.sample_rate, LONGEST_REFERENCE) for each in recordings]
        return voice_of(self.settings, self._networks, audio)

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
        settings = self.settings
        networks = self._networks
        phonemes = self.phonemize(sentence, language)
        ids = text.tokens_of(phonemes)
        if len(ids) > settings.bert.positions:  # Numbers grow when they are spelt out.
            pieces = split_sentences(sentence, max(1, len(sentence) * 2 // 3), language)
            if len(pieces) > 1:
                takes = [self.say(piece, language, voice, temperature, generator, most_seconds) for piece in pieces]
                return Utterance.joined(takes)
        if unknown := text.lost_in(phonemes):
            warnings.warn(f"the model has no token for {some_symbols(unknown)}, so that is left out.", stacklevel=3)
        if not text.has_sound(phonemes):
            return Utterance(torch.zeros(0), True)
        if temperature == 0:  # The decoder still needs its hiss.
            generator = torch.Generator().manual_seed(0)

        tokens = torch.tensor([ids], device=self._device)
        lengths = Lengths.of([len(ids)], self._device)
        embeddings = networks["bert"](tokens, lengths)
        styles = self._style(embeddings, lengths, voice[None].to(self._device), temperature, generator)
        style, prosody = styles.chunk(2, dim=1)
        logits, encoded = networks["predictor"].durations(prosody, networks["bert_encoder"](embeddings), lengths)
        token_of_pair = torch.repeat_interleave((logits[0].sigmoid().sum(1) / self._speed).round().clamp(min=1).long())
        most = round(most_seconds * self.sample_rate / (2 * settings.mel.hop)) if most_seconds else len(token_of_pair)
        said = token_of_pair[:most]
        pitch, energy = networks["predictor"].contours(prosody, encoded[..., said])
        excitation = harmonic_excitation(settings, pitch, SourceNoise.draw(settings, pitch.shape[1], [generator]))
        aligned_text = networks["text_encoder"](tokens, lengths)[..., said]
        audio = networks["decoder"](aligned_text, pitch, energy, style, excitation)
        starts = phoneme_starts([text.SYMBOLS[token] for token in ids[1:-1]], said, settings.mel.hop)
        return Utterance(audio[0].clamp(-1, 1).cpu(), len(said) == len(token_of_pair), starts)

    def _style(
        self, embeddings: Tensor, lengths: Lengths, voice: Tensor, temperature: float | None, generator: torch.Generator
    ) -> Tensor:
        settings = self.settings
        decoding = self.settings.decoding
        if "diffusion" not in self._networks:
            return voice
        draws = Sampling.draw(settings, decoding.diffusion_steps, [generator], 0.0, decoding.guidance_scale)
        noise = draws.noise * (1.0 if temperature is None else temperature)
        draws = replace(draws, noise=noise.to(self._device), text_dropped=draws.text_dropped.to(self._device))
        known = RealStyles(voice.new_tensor(settings.noise.sigma_data))
        sampled = self._networks["diffusion"](embeddings, lengths, voice, known, draws).sampled
        if not settings.multispeaker:
            return sampled
        shares = voice.new_tensor([decoding.timbre, decoding.prosody]).repeat_interleave(settings.style_width)
        return torch.lerp(voice, sampled, shares)


def aligner(checkpoint: Checkpoint) -> Align | None:
    if not checkpoint.has("text_aligner"):
        return None
    model = quick_export(checkpoint, ["text_aligner"])
    settings = BASES.settings_of(model)
    (network,) = load_networks(model, settings, ["text_aligner"]).values()
    tokenizer = text.Tokenizer(model.config["text"])
    mels = LogMel(settings)

    @torch.no_grad()
    def align_clip(transcript: str, language: str, audio: Tensor, rate: int) -> Alignment:
        audio = resample(audio, rate, settings.mel.sample_rate)
        tokens = torch.tensor(text.tokens_of(tokenizer.phonemes(transcript, language)))
        pairs = pair_count(settings, len(audio))
        mel = mels(with_silence(settings, audio))[:, : 2 * pairs]
        if settings.aligner.kind == "forward_sum":
            return align(network, tokens, paired(mel))
        hidden = torch.zeros(1, len(tokens), dtype=torch.bool)
        logits, attention = network(mel[None], Lengths.of([pairs]), tokens[None], Lengths.of([len(tokens)]), hidden)
        # A recogniser gives no likelihood of the frames. So this is a token's by chance over that by the sound.
        mismatch = F.cross_entropy(logits[0], tokens).exp().item() / settings.tokens
        return Alignment(attention[0].T, min(NO_PATH, mismatch))

    return align_clip

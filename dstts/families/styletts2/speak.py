"""Generate speech with a trained StyleTTS2, and align single clips with a checkpoint's text aligner."""

import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from safetensors.torch import load
from torch import Tensor

from dstts.api import Align, Alignment, AudioFile, Checkpoint, Model, UserError, Utterance, reference_audio, styletts
from dstts.api.audio import resample
from dstts.api.nn import Lengths, fold_weight_norm
from dstts.api.text import Readability, short_symbol_list, split_sentences, spoken
from dstts.data.clips import DEFAULT_SPEAKER
from dstts.families.styletts2 import bases, export, text
from dstts.families.styletts2.batches import paired
from dstts.families.styletts2.convert.checkpoints import is_first_stage
from dstts.families.styletts2.networks import ACOUSTIC, PROSODIC, SPEAKING, diffusion, networks_in
from dstts.nn.aligner import NO_PATH
from dstts.storage.tensor_files import read_tensors


class StyleSpeaker:
    """Generate speech with StyleTTS2, one sentence at a time."""

    runs_away = False
    _speed = 1.0

    def __init__(self, model: Model, device: torch.device) -> None:
        present = networks_in(model.weights)
        if (model.published and is_first_stage(model.source)) or not present >= {*ACOUSTIC, *PROSODIC}:
            raise UserError(
                f"{model.source} has only been through stage 1, so it cannot speak yet. Train stage2 from it."
            )
        self.settings = bases.BASES.settings_of(model)
        self._device = device
        self._tokenizer = text.Tokenizer(model.config["text"])
        self._networks = {
            name: fold_weight_norm(network).to(device)
            for name, network in export.load_networks(model, self.settings, SPEAKING).items()
        }
        self.sample_rate: int = self.settings.mel.sample_rate
        self.languages: Sequence[str] = model.config["languages"]
        self.longest_sentence: int = model.config["longest_sentence"]
        self.reads_phonemes = model.config["text"] != "phonemes"  # That mode takes every text as it is written.
        self._readability = Readability(self.languages)
        self.imitates = self.settings.multispeaker or "diffusion" not in self._networks
        self.voices: Mapping[str, Any] = {}
        if model.config["voices"]:
            stored = (
                load(model.files[export.VOICES])
                if export.VOICES in model.files
                else read_tensors(model.source / export.VOICES)
            )
            self.voices = {name: stored[name] for name in model.config["voices"]}
        elif model.published and not self.imitates:  # A single-speaker model's diffusion generates the whole style.
            self.voices = {DEFAULT_SPEAKER: torch.zeros(2 * self.settings.style_width)}

    def at_speed(self, speed: float) -> Self:
        paced = copy(self)
        paced._speed = speed
        return paced

    def knows(self, language: str) -> bool:
        return language.split("-")[0] in {known_language.split("-")[0] for known_language in self.languages}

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
        audio = [reference_audio(each, self.sample_rate, export.MAX_REFERENCE_SECONDS) for each in recordings]
        return export.voice_of(self.settings, self._networks, audio)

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
        if len(ids) > settings.bert.positions:  # A sentence can grow this long when its numbers are spelt out.
            pieces = split_sentences(sentence, max(1, len(sentence) * 2 // 3), language)
            if len(pieces) > 1:
                utterances = [
                    self.say(piece, language, voice, temperature, generator, most_seconds) for piece in pieces
                ]
                return Utterance.joined(utterances)
        if unknown := text.lost_in(phonemes):
            warnings.warn(
                f"the model has no token for {short_symbol_list(unknown)}, so that is left out.", stacklevel=3
            )
        if not text.has_sound(phonemes):
            return Utterance(torch.zeros(0), True)
        if temperature == 0:  # The decoder still needs its excitation noise.
            generator = torch.Generator().manual_seed(0)

        tokens = torch.tensor([ids], device=self._device)
        lengths = Lengths.of([len(ids)], self._device)
        embeddings = networks["bert"](tokens, lengths)
        styles = self._style(embeddings, lengths, voice[None].to(self._device), temperature, generator)
        style, prosody = styles.chunk(2, dim=1)
        logits, encoded = networks["predictor"].durations(prosody, networks["bert_encoder"](embeddings), lengths)
        token_of_pair = torch.repeat_interleave((logits[0].sigmoid().sum(1) / self._speed).round().clamp(min=1).long())
        max_pairs = (
            round(most_seconds * self.sample_rate / (2 * settings.mel.hop)) if most_seconds else len(token_of_pair)
        )
        spoken_pairs = token_of_pair[:max_pairs]
        pitch, energy = networks["predictor"].contours(prosody, encoded[..., spoken_pairs])
        excitation = styletts.harmonic_excitation(
            settings, pitch, styletts.SourceNoise.draw(settings, pitch.shape[1], [generator])
        )
        aligned_text = networks["text_encoder"](tokens, lengths)[..., spoken_pairs]
        audio = networks["decoder"](aligned_text, pitch, energy, style, excitation)
        starts = styletts.phoneme_starts([text.SYMBOLS[token] for token in ids[1:-1]], spoken_pairs, settings.mel.hop)
        return Utterance(audio[0].clamp(-1, 1).cpu(), len(spoken_pairs) == len(token_of_pair), starts)

    def _style(
        self, embeddings: Tensor, lengths: Lengths, voice: Tensor, temperature: float | None, generator: torch.Generator
    ) -> Tensor:
        """Sample a style for a sentence with the diffusion model, and blend it with the voice's style."""
        decoding = self.settings.decoding
        if "diffusion" not in self._networks:
            return voice
        draws = diffusion.Sampling.draw(
            self.settings, decoding.diffusion_steps, [generator], 0.0, decoding.guidance_scale
        )
        noise = draws.noise * (1.0 if temperature is None else temperature)
        draws = replace(draws, noise=noise.to(self._device), text_dropped=draws.text_dropped.to(self._device))
        real_styles = diffusion.RealStyles(voice.new_tensor(self.settings.noise.sigma_data))
        sampled = self._networks["diffusion"](embeddings, lengths, voice, real_styles, draws).sampled
        if not self.settings.multispeaker:
            return sampled
        fractions = voice.new_tensor([decoding.timbre, decoding.prosody]).repeat_interleave(self.settings.style_width)
        return torch.lerp(voice, sampled, fractions)


def aligner(checkpoint: Checkpoint) -> Align | None:
    """Return a function that aligns a transcript with audio using a checkpoint's aligner, or None if it has none."""
    if not checkpoint.has("text_aligner"):
        return None
    model = export.quick_export(checkpoint, ["text_aligner"])
    settings = bases.BASES.settings_of(model)
    (network,) = export.load_networks(model, settings, ["text_aligner"]).values()
    tokenizer = text.Tokenizer(model.config["text"])
    mels = styletts.LogMel(settings)

    @torch.no_grad()
    def align_clip(transcript: str, language: str, audio: Tensor, rate: int) -> Alignment:
        audio = resample(audio, rate, settings.mel.sample_rate)
        tokens = torch.tensor(text.tokens_of(tokenizer.phonemes(transcript, language)))
        pairs = settings.pair_count(len(audio))
        mel = mels(settings.with_silence(audio))[:, : 2 * pairs]
        if settings.aligner.kind == "forward_sum":
            return network.align(tokens, paired(mel))
        hidden = torch.zeros(1, len(tokens), dtype=torch.bool)
        logits, attention = network(mel[None], Lengths.of([pairs]), tokens[None], Lengths.of([len(tokens)]), hidden)
        # A recogniser gives no likelihood of the frames, so this divides a token's chance probability by its
        # probability given the audio.
        mismatch = F.cross_entropy(logits[0], tokens).exp().item() / settings.tokens
        return Alignment(attention[0].T, min(NO_PATH, mismatch))

    return align_clip

"""Export the building blocks of a StyleTTS2-style model: networks, settings, losses and name tables."""

from dstts.nn.styletts.adain import AdaptiveInstanceNorm, AdaptiveLayerNorm, Moments, adjusting_moments
from dstts.nn.styletts.decoder import HARMONICS, Decoder, SourceNoise, Stft, harmonic_excitation
from dstts.nn.styletts.discriminators import build_discriminators, build_slm
from dstts.nn.styletts.mels import LogMel, frame_energy
from dstts.nn.styletts.names import BERT_KEYS, GENERATOR_KEYS, key_table, rename_keys, upstream_tensor_name
from dstts.nn.styletts.predictor import ProsodyPredictor, duration_losses, masked_means, phoneme_starts
from dstts.nn.styletts.settings import (
    MEL_BANDS,
    TINY_SIZES,
    DecoderSettings,
    DiscriminatorSettings,
    NetworkSettings,
    Sizes,
    SlmSettings,
)
from dstts.nn.styletts.symbols import SYMBOL_IDS, WIDE_MARKS, tokenizer_version
from dstts.nn.styletts.text_encoders import BertProjection, PaddedTokens, PlBert, TextEncoder
from dstts.nn.styletts.training import has_loss, mostly_phonemes, uses_slm

__all__ = [
    "BERT_KEYS",
    "GENERATOR_KEYS",
    "HARMONICS",
    "MEL_BANDS",
    "SYMBOL_IDS",
    "TINY_SIZES",
    "WIDE_MARKS",
    "AdaptiveInstanceNorm",
    "AdaptiveLayerNorm",
    "BertProjection",
    "Decoder",
    "DecoderSettings",
    "DiscriminatorSettings",
    "LogMel",
    "Moments",
    "NetworkSettings",
    "PaddedTokens",
    "PlBert",
    "ProsodyPredictor",
    "Sizes",
    "SlmSettings",
    "SourceNoise",
    "Stft",
    "TextEncoder",
    "adjusting_moments",
    "build_discriminators",
    "build_slm",
    "duration_losses",
    "frame_energy",
    "harmonic_excitation",
    "has_loss",
    "key_table",
    "masked_means",
    "mostly_phonemes",
    "phoneme_starts",
    "rename_keys",
    "tokenizer_version",
    "upstream_tensor_name",
    "uses_slm",
]

"""Building blocks for a family's networks, which keep its result the same on any hardware."""

from dstts.audio.spectra import MelSpectrogram
from dstts.nn.batch_norm import BatchNorm, advance_norms, memberships, moments_of
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.pretrained import whole_model
from dstts.storage.tensors import load_tensors, named_tensors, with_weights

__all__ = [
    "NO_DROPOUT",
    "BatchNorm",
    "Dropout",
    "MelSpectrogram",
    "advance_norms",
    "load_tensors",
    "memberships",
    "moments_of",
    "named_tensors",
    "whole_model",
    "with_weights",
]

"""Building blocks for a family's networks, which keep its result the same on any hardware."""

from dstts.audio.spectra import MelSpectrogram
from dstts.nn.batch_norm import BatchNorm, advance_norms, memberships, moments_of
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.packing import Packing
from dstts.nn.pretrained import loading, whole_model
from dstts.nn.sampling import choose_code
from dstts.storage.mapped import LazyTensors, layout_of, release_pages
from dstts.storage.meta_init import for_inference, with_weights
from dstts.storage.tensors import load_tensors, named_tensors

__all__ = [
    "NO_DROPOUT",
    "BatchNorm",
    "Dropout",
    "LazyTensors",
    "MelSpectrogram",
    "Packing",
    "advance_norms",
    "choose_code",
    "for_inference",
    "layout_of",
    "load_tensors",
    "loading",
    "memberships",
    "moments_of",
    "named_tensors",
    "release_pages",
    "whole_model",
    "with_weights",
]

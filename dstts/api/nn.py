"""Export the building blocks for a family's networks. They give the same results on any hardware."""

from dstts.api.spec import name_matches
from dstts.audio.spectra import MelSpectrogram
from dstts.nn.adversarial import AdversarialLosses
from dstts.nn.aligner import Aligner, AlignerBatch
from dstts.nn.batch_norm import BatchNorm, advance_norms, memberships, moments_of
from dstts.nn.convolution import Conv1d, ConvTranspose1d, fold_weight_norm, use_fast_convolutions
from dstts.nn.discriminators import WaveformDiscriminators
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import Lengths
from dstts.nn.monotonic import monotonic_path
from dstts.nn.packed_attention import Packing, concat_ranges
from dstts.nn.padded_convolutions import masking_padding, wide_convolutions
from dstts.nn.pretrained import loading, whole_model
from dstts.nn.sampling import choose_code
from dstts.nn.slm import SlmDiscriminator, slm_config, slm_weights, with_slm_config
from dstts.storage.mapped import LazyTensors, layout_of, release_pages
from dstts.storage.meta_init import build_on_meta, for_inference, with_weights
from dstts.storage.tensors import check_tensors, load_tensors, named_tensors, submodule_tensors

__all__ = [
    "NO_DROPOUT",
    "AdversarialLosses",
    "Aligner",
    "AlignerBatch",
    "BatchNorm",
    "Conv1d",
    "ConvTranspose1d",
    "Dropout",
    "LazyTensors",
    "Lengths",
    "MelSpectrogram",
    "Packing",
    "SlmDiscriminator",
    "WaveformDiscriminators",
    "advance_norms",
    "build_on_meta",
    "check_tensors",
    "choose_code",
    "concat_ranges",
    "fold_weight_norm",
    "for_inference",
    "layout_of",
    "load_tensors",
    "loading",
    "masking_padding",
    "memberships",
    "moments_of",
    "monotonic_path",
    "name_matches",
    "named_tensors",
    "release_pages",
    "slm_config",
    "slm_weights",
    "submodule_tensors",
    "use_fast_convolutions",
    "whole_model",
    "wide_convolutions",
    "with_slm_config",
    "with_weights",
]

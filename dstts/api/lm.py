"""Export the parts of a codec language model: codecs, sequence packing, the chunked loss and LoRA."""

from dstts.lm.causal_lm import (
    can_pack,
    causal_lm,
    decoder_layers,
    initial_weights,
    linear_layers,
    trainable_lm,
    transformers_config,
    with_vocab_size,
)
from dstts.lm.codecs import (
    MIMI,
    NEUCODEC,
    SNAC,
    XCODEC2,
    Codec,
    CodecGeometry,
    codec_files,
    codec_geometry,
    codes_feature,
    open_codec,
)
from dstts.lm.fused_llama import FUSABLE, FusedLlama
from dstts.lm.lora import Lora, add_lora, is_lora, merge_lora, train_new_embeddings
from dstts.lm.loss import LogitSoftcap, chunked_cross_entropy, chunked_log_probs, use_chunked_loss
from dstts.lm.sequences import SequenceBatch, packed_attention

__all__ = [
    "FUSABLE",
    "MIMI",
    "NEUCODEC",
    "SNAC",
    "XCODEC2",
    "Codec",
    "CodecGeometry",
    "FusedLlama",
    "LogitSoftcap",
    "Lora",
    "SequenceBatch",
    "add_lora",
    "can_pack",
    "causal_lm",
    "chunked_cross_entropy",
    "chunked_log_probs",
    "codec_files",
    "codec_geometry",
    "codes_feature",
    "decoder_layers",
    "initial_weights",
    "is_lora",
    "linear_layers",
    "merge_lora",
    "open_codec",
    "packed_attention",
    "train_new_embeddings",
    "trainable_lm",
    "transformers_config",
    "use_chunked_loss",
    "with_vocab_size",
]

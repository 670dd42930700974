"""A checkpoint's aligner, for looking at single clips."""

import torch
from torch import Tensor

from dstts.api.family import Align, Alignment
from dstts.audio.files import resample
from dstts.audio.levels import raised
from dstts.families.xtts.base import TOKENIZER
from dstts.families.xtts.data import grown_settings, mel_statistics
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks.model import build_aligner
from dstts.families.xtts.text import TextTokenizer
from dstts.nn.aligner import align
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.tensors import with_weights


def listener(checkpoint: Checkpoint) -> Align | None:
    if not checkpoint.has("aligner"):
        return None
    assets = checkpoint.assets()
    settings = grown_settings(checkpoint.manifest.config["model"], assets)
    aligner = with_weights(build_aligner, settings, checkpoint.weights("aligner"), f"'aligner' in {checkpoint.folder}")
    tokenizer, mels = TextTokenizer(assets[TOKENIZER].decode()), Mels(settings.mel, mel_statistics(assets))

    def listen(text: str, language: str, audio: Tensor, rate: int) -> Alignment:
        mel = mels.for_codec(raised(resample(audio, rate, settings.mel.sample_rate), settings.training.lowest_peak)).T
        return align(aligner, torch.tensor(tokenizer.encode(text, language)), mel)

    return listen

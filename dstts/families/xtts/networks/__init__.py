"""XTTS's networks, and the mels that they read. Names and tensor layouts are those of the published weights."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from dstts.audio.spectra import MelSpectrogram
from dstts.families.xtts.config import Mel, Settings
from dstts.families.xtts.networks.codec import Codec
from dstts.families.xtts.networks.gpt import Gpt
from dstts.families.xtts.networks.speaker_encoder import SpeakerEncoder
from dstts.families.xtts.networks.vocoder import FourierVocoder, HifiGan
from dstts.nn.aligner import Aligner

# What an export holds, and the prefix of each network's tensors there.
BUILDERS: dict[str, Callable[[Settings], nn.Module]] = {
    "codec": lambda model: Codec(model.codec, model.mel.bands),
    "gpt": Gpt,
    "vocoder": lambda model: (HifiGan if model.vocoder.kind == "hifigan" else FourierVocoder)(model),
    "speaker_encoder": lambda model: SpeakerEncoder(model.speaker_encoder),
}
PREFIXES = {
    "codec": "dvae",
    "gpt": "gpt",
    "vocoder": "hifigan_decoder.waveform_decoder",
    "speaker_encoder": "hifigan_decoder.speaker_encoder",
}
SPEAKING = ("gpt", "vocoder", "speaker_encoder")


def build_aligner(model: Settings) -> Aligner:
    return Aligner(model.gpt.text_tokens, model.mel.bands, model.aligner.width)


class Mels:
    """Two log-mels, each divided by the statistics. Both map (..., samples) on the CPU to (..., bands, frames)."""

    def __init__(self, settings: Mel, statistics: Tensor) -> None:
        mel = partial(
            MelSpectrogram, settings.sample_rate, bands=settings.bands, highest=settings.f_max, equal_area=True
        )
        self._codec = mel(settings.codec_fft, settings.hop, settings.window)
        self._reference = mel(
            settings.reference_fft, settings.reference_hop or settings.hop, settings.reference_window or settings.window
        )
        self._floor, self.statistics = settings.floor, statistics

    def for_codec(self, audio: Tensor) -> Tensor:
        return self._codec(audio).clamp(min=self._floor).log() / self.statistics[:, None]

    def for_reference(self, audio: Tensor) -> Tensor:
        return self._reference(audio).clamp(min=self._floor).log() / self.statistics[:, None]

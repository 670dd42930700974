"""Assemble Kokoro from StyleTTS2's networks, and synthesise a sentence with them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dstts.api.nn import Lengths
from dstts.api.styletts import (
    AdaptiveInstanceNorm,
    AdaptiveLayerNorm,
    BertProjection,
    Decoder,
    PlBert,
    ProsodyPredictor,
    SourceNoise,
    TextEncoder,
    harmonic_excitation,
)
from dstts.families.kokoro.config import Settings

_NEUTRAL_RMS = 0.11  # The published voices have about this magnitude along the neutral style's direction.


def _bert(settings: Settings) -> nn.Module:
    bert = PlBert(settings)
    bert.albert.pooler = None  # Nothing reads it, and the ONNX graph lacks it.
    return bert


BUILDERS: dict[str, Callable[[Settings], nn.Module]] = {
    "bert": _bert,
    "bert_encoder": BertProjection,
    "predictor": ProsodyPredictor,
    "text_encoder": TextEncoder,
    "decoder": Decoder,
}


class Prosody(NamedTuple):
    """Hold the predicted timing, pitch and energy of one sentence."""

    token_of_pair: Tensor  # (pairs,): the token that is spoken in each pair of mel frames
    pitch: Tensor  # (1, frames)
    energy: Tensor  # (1, frames)


class Kokoro(nn.Module):
    """Combine Kokoro's five networks into one module that synthesises speech from phoneme tokens and a style vector.

    A style has `2 * style_width` values. The first half is for the decoder, and the second for the prosody predictor.
    """

    bert: Any
    bert_encoder: Any
    predictor: Any
    text_encoder: Any
    decoder: Any

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        for name, build in BUILDERS.items():
            self.add_module(name, build(settings))

    def durations(self, tokens: Tensor, style: Tensor) -> tuple[Tensor, Tensor]:
        """Predict each token's unrounded duration in pairs of frames, for tokens of shape (1, tokens).

        The second result is the encoded text, from which the predictor then derives pitch and energy.
        """
        lengths = Lengths.whole(tokens)
        text = self.bert_encoder(self.bert(tokens, lengths))
        logits, encoded = self.predictor.durations(style[None, self.settings.style_width :], text, lengths)
        return logits[0].sigmoid().sum(1), encoded

    def prosody(self, tokens: Tensor, style: Tensor, speed: Tensor | float = 1.0) -> Prosody:
        """Predict the timing, pitch and energy of one sentence at the given speaking speed."""
        durations, encoded = self.durations(tokens, style)
        ends = (durations / speed).round().clamp(min=1).long().cumsum(0)
        # Unlike `repeat_interleave`, this becomes a few plain operators in ONNX.
        pairs = torch.arange(ends[-1], device=ends.device)  # type: ignore[call-overload]
        token_of_pair = (pairs[:, None] >= ends).sum(1)
        prosodic = style[None, self.settings.style_width :]
        return Prosody(token_of_pair, *self.predictor.contours(prosodic, encoded.index_select(2, token_of_pair)))

    def sound(self, tokens: Tensor, style: Tensor, prosody: Prosody, noise: SourceNoise) -> Tensor:
        """Decode one sentence's tokens and prosody into a waveform of shape (1, samples)."""
        text = self.text_encoder(tokens, Lengths.whole(tokens)).index_select(2, prosody.token_of_pair)
        excitation = harmonic_excitation(self.settings, prosody.pitch, noise)
        return self.decoder(text, prosody.pitch, prosody.energy, style[None, : self.settings.style_width], excitation)

    def speak(
        self, tokens: Tensor, style: Tensor, generator: torch.Generator, speed: float = 1.0
    ) -> tuple[Tensor, Prosody]:
        prosody = self.prosody(tokens, style, speed)
        noise = SourceNoise.draw(self.settings, prosody.pitch.shape[1], [generator])
        return self.sound(tokens, style, prosody, noise)[0], prosody

    @torch.no_grad()
    def neutral_style(self) -> Tensor:
        """Estimate an average voice's style vector from the weights alone, for a model that has no voice files.

        A style of zeros does not work, since the published decoder then generates only noise. In training, each update
        to the bias of an adaptive norm's linear layer was also applied to its weights, multiplied by the style. So the
        bias times the weights points towards the mean of the styles that the network was trained on.
        """
        halves = []
        for network in (self.decoder, self.predictor):
            layers = [
                module.fc
                for module in network.modules()
                if isinstance(module, AdaptiveInstanceNorm | AdaptiveLayerNorm)
            ]
            direction = torch.stack([layer.bias @ layer.weight for layer in layers]).sum(0)
            halves.append(_NEUTRAL_RMS * direction / direction.square().mean().sqrt())
        return torch.cat(halves)


class Styles(nn.Module):
    """Hold one trainable style vector for each speaker."""

    def __init__(self, initial: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(initial.clone())

    def forward(self, speakers: Tensor) -> Tensor:
        return self.weight.index_select(0, speakers)

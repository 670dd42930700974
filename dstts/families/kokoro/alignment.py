"""Find the durations of a recording's phonemes, by dynamic time warping (DTW) against the base model's speech.

DTW needs only a coarse spectrum, so the waveform generator, which is most of Kokoro's compute, is replaced by a linear
map from its input to mel cepstra. That map is fitted to one fixed sentence, and so depends only on the base's weights.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.functional import compute_deltas, create_dct

from dstts.api import styletts
from dstts.api.nn import Lengths, monotonic_path
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.networks import Kokoro, Prosody
from dstts.families.kokoro.short_texts import phoneme_tokens

# A run keeps the version that it began with, so that resuming does not change its targets.
VERSION = 2  # Version 1 runs the whole waveform generator on every text.

_CEPSTRA = 20
_LEVEL = 0.05
_MEL_FLOOR = -1.2
# This has most sounds of English, and then some that English lacks.
_PROBE = (
    "ʃˈʊd ju mˈɛʒəɹ ðə θˈɪk bɹˈWn hˈɛʤ? fˈIv jˈʌŋ ʃˈip ʧˈu wˈɛt ˈOld ɡɹˈæs. "
    "ɪç zˈuːxə ʃˈøːnə ɡɾˈyːnə blˈɛtɜ, ʁˈɔ̃ ɲˈa rˈosa ɕˈɨ ʦˈe."
)
_PROBE_SPEED = 1.2
_RIDGE = 1.0  # This is the regularisation per frame. The probe has hardly more frames than the map has inputs.
_ADAPTATION_RIDGE = 0.2  # This pulls the map onto a speaker towards the identity.
_SILENT_PAIRS = 16  # At least this many pairs of frames are silent at the end of a recording and of the base's speech.


class Recording(NamedTuple):
    """Hold one clip's tokens and spectrum, which are the inputs for finding the tokens' durations."""

    tokens: Tensor
    cepstra: Tensor  # (cepstra, frames), of audio that has been through `pad_with_silence`

    def to(self, device: torch.device) -> Self:
        """Move only the tokens to the device, since the spectra are compared on the CPU."""
        return self._replace(tokens=self.tokens.to(device))


class Aligner(Kokoro):
    """Align recordings to their texts with a frozen Kokoro, in any language that has phonemes."""

    def __init__(self, settings: Settings, vocabulary: Mapping[str, int], version: int = VERSION) -> None:
        super().__init__(settings)
        self._version = version
        self._vocabulary = vocabulary

    def token_of_pair(self, recording: Recording) -> Tensor:
        """Return the index of the token that is spoken in each pair of a recording's frames."""
        tokens = recording.tokens[None]
        if self._version == 1:
            audio, prosody = self.speak(tokens, self._style, torch.Generator().manual_seed(0))
            return transfer_timing(mel_cepstra(self.settings, audio.cpu()), prosody.token_of_pair.cpu(), recording, 0)
        prosody = self.prosody(tokens, self._style)
        predicted = self._to_cepstra @ self._frame_features(tokens, prosody)
        adapted = _adapted(predicted.cpu(), recording.cepstra)
        return transfer_timing(adapted, prosody.token_of_pair.cpu(), recording)

    @cached_property
    def _style(self) -> Tensor:
        return self.neutral_style()

    @cached_property
    def _to_cepstra(self) -> Tensor:
        """Fit the (cepstra, channels) map from the waveform generator's input to its output, by ridge regression."""
        tokens = phoneme_tokens(self, _PROBE, self._vocabulary)
        audio, prosody = self.speak(tokens, self._style, torch.Generator().manual_seed(0), _PROBE_SPEED)
        inputs = self._frame_features(tokens, prosody)
        targets = mel_cepstra(self.settings, audio.cpu()).to(inputs.device)
        covariance = inputs @ inputs.T
        covariance.diagonal().add_(_RIDGE * inputs.shape[1])
        return torch.linalg.solve(covariance, inputs @ targets.T).T

    def _frame_features(self, tokens: Tensor, prosody: Prosody) -> Tensor:
        """Return the waveform generator's input for one sentence, (channels, frames), activated and standardised."""
        text = self.text_encoder(tokens, Lengths.whole(tokens)).index_select(2, prosody.token_of_pair)
        style = self._style[None, : self.settings.style_width]
        features = self.decoder.frame_features(text, prosody.pitch, prosody.energy, style)[0]
        return _standardised(F.leaky_relu(_standardised(features), 0.1))


def version_of(metadata: Mapping[str, Any]) -> int:
    """Return the version of the alignment that a run uses, from its metadata."""
    return metadata.get("alignment", 1)


def mel_cepstra(settings: Settings, audio: Tensor) -> Tensor:
    """Return the mel cepstra of audio at a fixed level, (cepstra, frames)."""
    mel = styletts.LogMel(settings)(audio * _LEVEL / audio.std().clamp(min=1e-6))[:, : len(audio) // settings.mel.hop]
    return create_dct(_CEPSTRA, styletts.MEL_BANDS, "ortho").T @ mel.clamp(min=_MEL_FLOOR)


def transfer_timing(
    cepstra: Tensor, token_of_pair: Tensor, recording: Recording, silent: int = _SILENT_PAIRS
) -> Tensor:
    """Warp speech with known timing onto a recording of the same tokens, and return the recording's token per pair.

    The durations keep the conventions of that speech, such as which token a pause belongs to. The last `silent`
    pairs are copied from it.
    """
    warp = _warp(_warping_features(cepstra), _warping_features(recording.cepstra))
    owners = token_of_pair[warp // 2].view(len(warp) // 2, -1)  # (pairs, columns of a pair)
    # All silent frames are alike, so the search would give the final silence to any one of the last tokens.
    if silent := min(silent, len(owners), len(token_of_pair)):
        owners[-silent:] = token_of_pair[-silent:, None]
    votes = torch.zeros(len(owners), len(recording.tokens)).scatter_add(1, owners, torch.ones(owners.shape)).T
    return monotonic_path(votes[None], (len(votes),), (len(owners),))[0].argmax(0).int()


def _adapted(cepstra: Tensor, recorded_cepstra: Tensor) -> Tensor:
    """Move generated cepstra towards a recording's voice, by a linear map that is fitted along a first warping path."""
    generated = _warping_features(cepstra)
    recorded = _warping_features(recorded_cepstra)
    warp = _warp(generated, recorded)
    inputs = generated[warp.flatten(), :_CEPSTRA]
    targets = recorded[:, :_CEPSTRA].repeat_interleave(warp.shape[1], dim=0)
    covariance = inputs.T @ inputs
    prior = _ADAPTATION_RIDGE * covariance.diagonal().mean().clamp(min=1e-6) * torch.eye(_CEPSTRA)
    moved = generated[:, :_CEPSTRA] @ torch.linalg.solve(covariance + prior, inputs.T @ targets + prior)
    return _standardised(moved.T) * recorded_cepstra.std(1, keepdim=True)


def _warp(generated: Tensor, recorded: Tensor) -> Tensor:
    """Return the generated frames that DTW matches with each recorded frame, as (recorded frames, repeats) indices."""
    # The search gives every generated frame at least one column. Repeating the columns lets the recording be faster.
    repeats = max(3, 2 * len(generated) // len(recorded) + 1)
    closeness = -torch.cdist(generated, recorded).repeat_interleave(repeats, dim=1)
    path = monotonic_path(closeness[None], (len(generated),), (repeats * len(recorded),))[0]
    return path.argmax(0).view(-1, repeats)


def _standardised(x: Tensor) -> Tensor:
    return (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True).clamp(min=1e-5)


def _warping_features(cepstra: Tensor) -> Tensor:
    """Return mean-normalised cepstra and their deltas, (frames, features).

    Subtracting the mean removes what a voice or a microphone adds to all frames alike.
    """
    cepstra = cepstra - cepstra.mean(1, keepdim=True)
    cepstra = cepstra / cepstra.std(1, keepdim=True).clamp(min=1e-6).sqrt()
    return torch.cat([cepstra, 2 * compute_deltas(cepstra)]).T

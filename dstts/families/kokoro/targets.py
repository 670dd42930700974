"""What training needs to know of a recording, and Kokoro ships no network for: its durations, pitch and energy."""

from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.functional import compute_deltas, create_dct

from dstts.audio.levels import trimmed
from dstts.audio.mels import Mel
from dstts.audio.pitch import yin
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.networks import Kokoro
from dstts.families.styletts2.config import BANDS
from dstts.families.styletts2.mels import Mels, energy
from dstts.nn.monotonic import monotonic_path

VERSION = 1  # of all that is computed here, for the cache

_TRIM_DB = 40
_SILENCE = (0.4, 0.6)  # seconds before and after the speech, about as the published voices have them
_ENERGY_SCALE, _ENERGY_SHIFT = 0.98, 0.32  # from StyleTTS2's energy to what Kokoro's predictor gives
_PAUSE_DEPTH = 9  # in energy, below the loud frames: 39 dB
_CEPSTRA, _LEVEL, _MEL_FLOOR = 20, 0.05, -1.2


def framed(settings: Settings, recording: Tensor, tokens: int) -> Tensor:
    """With Kokoro's silence for its own, in whole pairs of frames, and at least one pair for each token."""
    mel, pair = settings.mel, 2 * settings.mel.hop
    speech = trimmed(recording, _TRIM_DB, Mel(sample_rate=mel.sample_rate, fft=mel.fft, window=mel.window, hop=mel.hop))
    before, after = (round(seconds * mel.sample_rate) for seconds in _SILENCE)
    pairs = max(tokens, (before + len(speech) + after) // pair)
    return F.pad(speech, (before, pairs * pair - before - len(speech)))


def contours(settings: Settings, audio: Tensor) -> Tensor:
    """(frames, 2): the pitch and the energy. Kokoro's pitch runs on through consonants, and is 0 only in pauses."""
    frames = len(audio) // settings.mel.hop
    loudness = energy(Mels(settings)(audio))[:frames]
    pitch = yin(audio, settings.mel.sample_rate, settings.mel.hop)[:frames]
    if len(voiced := pitch.nonzero()[:, 0]):
        pitch = torch.from_numpy(np.interp(np.arange(frames), voiced, pitch[voiced].log())).float().exp()
    heard = loudness > loudness.quantile(0.95) - _PAUSE_DEPTH
    return torch.stack([pitch * heard, _ENERGY_SCALE * loudness + _ENERGY_SHIFT], dim=1)


class Utterance(NamedTuple):
    tokens: Tensor
    audio: Tensor  # framed

    def to(self, device: torch.device) -> Self:
        """The audio is only compared, on the CPU."""
        return self._replace(tokens=self.tokens.to(device))


def token_of_pair(base: Kokoro, utterance: Utterance) -> Tensor:
    """The base says the text, and dynamic time warping carries its durations over to the recording.

    So they keep the base's own habits, such as which token takes a pause.
    """
    spoken, prosody = base.speak(utterance.tokens[None], base.neutral_style(), torch.Generator().manual_seed(0))
    theirs, ours = _cepstra(base.settings, spoken.cpu()), _cepstra(base.settings, utterance.audio)
    # The search gives every row a column. With the columns repeated, the recording may be the faster one too.
    repeats = max(3, 2 * len(theirs) // len(ours) + 1)
    closeness = -torch.cdist(theirs, ours).repeat_interleave(repeats, dim=1)
    warp = monotonic_path(closeness[None], (len(theirs),), (repeats * len(ours),))[0].argmax(0)
    owners = prosody.token_of_pair.cpu()[warp // 2].view(-1, 2 * repeats)  # (pairs, its columns)
    votes = torch.zeros(len(owners), len(utterance.tokens)).scatter_add(1, owners, torch.ones(owners.shape)).T
    return monotonic_path(votes[None], (len(votes),), (len(owners),))[0].argmax(0).int()


def _cepstra(settings: Settings, audio: Tensor) -> Tensor:
    """(frames, features), with their slopes, and without what a voice or a microphone adds to all frames alike."""
    mel = Mels(settings)(audio * _LEVEL / audio.std().clamp(min=1e-6))[:, : len(audio) // settings.mel.hop]
    cepstra = create_dct(_CEPSTRA, BANDS, "ortho").T @ mel.clamp(min=_MEL_FLOOR)
    cepstra = cepstra - cepstra.mean(1, keepdim=True)
    cepstra = cepstra / cepstra.std(1, keepdim=True).clamp(min=1e-6).sqrt()
    return torch.cat([cepstra, 2 * compute_deltas(cepstra)]).T

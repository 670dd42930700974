"""Estimate pitch without a trained network, by the YIN algorithm (de Cheveigné and Kawahara, 2002)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# The range of pitches, in Hz.
MIN_PITCH = 60
HIGHEST = 600

_PERIODS = 2.5  # A frame holds this many periods of the lowest pitch.
_MAX_APERIODICITY = 0.35  # A frame above this is unvoiced.
_MARGIN = 0.1  # A shorter period wins if it is at most this much less periodic than the best.
_SILENCE = 1e-4  # RMS


def estimate_pitch(audio: Tensor, rate: int, hop: int) -> Tensor:
    """Return the pitch of mono audio in Hz for each frame, or 0 where the frame is unvoiced.

    There are `samples // hop + 1` frames, and frame n is centred on sample `n * hop`.
    """
    shortest = rate // HIGHEST
    longest = math.ceil(rate / MIN_PITCH)
    reach = round(_PERIODS * longest / 2)
    frames = F.pad(audio.float(), (reach, reach)).unfold(0, 2 * reach, hop)
    frames = frames - frames.mean(1, keepdim=True)

    curve = _aperiodicity(frames, longest + 1)
    before, here, after = (curve[:, shortest - 1 + shift : longest + shift] for shift in (-1, 0, 1))
    dips = torch.where((here < before) & (here <= after), here, torch.inf)
    best = dips.amin(1, keepdim=True)
    first = (dips <= best + _MARGIN).byte().argmax(1, keepdim=True)  # Multiples of the period dip as deep.
    before, here, after = (values.gather(1, first)[:, 0] for values in (before, here, after))
    period = shortest + first[:, 0] + (before - after) / (2 * (before + after - 2 * here))  # a parabola's vertex

    voiced = (best[:, 0] < _MAX_APERIODICITY) & (frames.square().mean(1) > _SILENCE**2)
    pitch = torch.where(voiced, (rate / period).clamp(MIN_PITCH, HIGHEST), 0.0)
    # A median of three removes lone octave errors, gaps and blips.
    return torch.cat([pitch[:1], pitch, pitch[-1:]]).unfold(0, 3, 1).sort().values[:, 1]


def _aperiodicity(frames: Tensor, lags: int) -> Tensor:
    """Return YIN's normalised difference function, which is near 0 at a pitch period and near 1 for noise.

    The input is (frames, samples) and the result is (frames, lags), from lag 1. Each lag compares the whole overlap of
    the frame with its shifted copy, so that all lags share the frame's centre.
    """
    samples = frames.shape[1]
    size = 256 * math.ceil((samples + lags) / 256)
    spectrum = torch.fft.rfft(frames, size)
    products = torch.fft.irfft(spectrum * spectrum.conj(), size)[:, : lags + 1]
    # A lag leaves out as many samples at the start of one copy and at the end of the other.
    left_out = (frames[:, :lags].square() + frames[:, -lags:].flip(1).square()).cumsum(1)
    lag = torch.arange(1, lags + 1, device=frames.device)
    difference = (2 * (products[:, :1] - products[:, 1:]) - left_out).clamp(min=0) / (samples - lag)
    return difference * lag / difference.cumsum(1).clamp(min=1e-20)

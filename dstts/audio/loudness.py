"""Measure integrated loudness (ITU-R BS.1770), and normalise chunked audio to a target with a peak limiter."""

import math
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.errors import UserError, require_type

MIN_LUFS = -40
MAX_LUFS = -12
_HOP_SECONDS = 0.1
_HOPS_IN_A_BLOCK = 4
_OFFSET = -0.691  # It cancels the K-weighting's gain at 997 Hz.
_ABSOLUTE_GATE = -70  # LUFS
_RELATIVE_GATE = -10  # LU
_HEADROOM = 0.125  # torchaudio's biquads clip at full scale.

_AUDIOBOOK_LOUDNESS = -18  # Audiobook shops take nothing louder, and ask for peaks below -3 dB.
# The peak ceilings are in dBTP. Each leaves a margin, since meters differ by 0.5 dB near the Nyquist frequency.
_AUDIOBOOK_CEILING = -3.6
_CEILING = -1.6
_OVERSAMPLING = 4  # Oversampling finds the peaks between the samples.
_STEP_SECONDS = 0.001  # The limiter computes a gain for each such step.
_LIMITER_RADIUS = 10  # steps to either side of a peak. A faster gain would distort a deep voice's periods.
_TOLERANCE = 0.1  # LU
_MAX_ROUNDS = 8
_MAX_LIMITING = 12  # dB of gain that only makes up for the limiter. More would flatten the speech.


def require_loudness(target: float | None) -> None:
    """Raise an error unless the target loudness is None or a number of LUFS in the supported range."""
    require_type("loudness", target, Real | None, "a number of LUFS, such as -19")
    if target is not None and not MIN_LUFS <= target <= MAX_LUFS:
        raise UserError(
            f"the loudness must be between {MIN_LUFS} and {MAX_LUFS} LUFS, not {target:g}. -19 suits a book."
        )


def integrated_loudness(chunks: Iterable[Tensor], rate: int) -> float:
    """Return the integrated loudness of chunked mono audio, in LUFS.

    Each chunk must start in a pause, since the filters' state does not carry over between chunks.
    """
    hop = round(_HOP_SECONDS * rate)
    powers: list[float] = []
    rest = torch.zeros(0)
    for chunk in chunks:
        squares = torch.cat([rest, _k_weighted(chunk, rate).square()])
        whole = len(squares) // hop * hop
        powers += squares[:whole].view(-1, hop).mean(1).tolist()
        rest = squares[whole:]
    hops = torch.tensor(powers or [rest.mean().item()], dtype=torch.float64)
    blocks = hops.unfold(0, min(_HOPS_IN_A_BLOCK, len(hops)), 1).mean(1)
    blocks = blocks[_lufs(blocks) > _ABSOLUTE_GATE]
    if not len(blocks):
        return -math.inf
    gated = blocks[_lufs(blocks) > _lufs(blocks.mean()) + _RELATIVE_GATE]
    return _lufs(gated.mean()).item()


def normaliser(chunks: Callable[[], Iterable[Tensor]], rate: int, target: float) -> Callable[[Tensor], Tensor]:
    """Return a function that amplifies each chunk of audio so that the whole has a loudness of `target` LUFS.

    Finding the gain takes several passes over the audio, and `chunks` is called once for each.
    """
    ceiling = _AUDIOBOOK_CEILING if target <= _AUDIOBOOK_LOUDNESS else _CEILING
    reached = integrated_loudness(chunks(), rate)
    if reached == -math.inf:
        return torch.clone
    max_gain = target - reached + _MAX_LIMITING
    gain = 0.0
    slope = 1.0  # LU for each dB of gain. The limiter lowers it, so the gain is found by the secant method.
    for _ in range(_MAX_ROUNDS):
        step = min((target - reached) / slope, max_gain - gain)
        gain += step
        normalise = partial(_amplify_and_limit, rate=rate, gain_db=gain, ceiling_db=ceiling)
        before = reached
        reached = integrated_loudness(map(normalise, chunks()), rate)
        if abs(reached - target) <= _TOLERANCE:
            return normalise
        if reached < target and math.isclose(gain, max_gain):
            break
        slope = min(max((reached - before) / step, 0.2), 1.0)
    warnings.warn(f"the audio reaches only {reached:.1f} LUFS without clipping, and not {target:g}.", stacklevel=3)
    return normalise


def _lufs(power: Tensor) -> Tensor:
    return _OFFSET + 10 * power.log10()


def _k_weighted(audio: Tensor, rate: int) -> Tensor:
    from torchaudio.functional import highpass_biquad, treble_biquad

    shelved = treble_biquad(audio.double() * _HEADROOM, rate, gain=4.0, central_freq=1500.0, Q=math.sqrt(0.5))
    return highpass_biquad(shelved, rate, cutoff_freq=38.0, Q=0.5).float() / _HEADROOM


def _amplify_and_limit(audio: Tensor, rate: int, gain_db: float, ceiling_db: float) -> Tensor:
    """Amplify the audio, and lower the gain smoothly around each true peak that would exceed the ceiling."""
    louder = audio * 10 ** (gain_db / 20)
    step = round(_STEP_SECONDS * rate)
    padded = F.pad(louder, (0, -len(louder) % (256 * step)))  # An FFT of an odd length is slow.
    # A short resampling filter would miss up to 1.5 dB of a sibilant's peak, so the spectrum is padded instead.
    oversampled = _OVERSAMPLING * torch.fft.irfft(torch.fft.rfft(padded), _OVERSAMPLING * len(padded))
    peaks = oversampled.view(-1, _OVERSAMPLING * step).abs().amax(1)
    excess = (peaks / 10 ** (ceiling_db / 20)).clamp(min=1)[None, None]
    # Holding each reduction for longer than it is smoothed keeps the smoothed gain low enough at the peak itself.
    held = 1 / F.max_pool1d(excess, 2 * _LIMITER_RADIUS + 3, 1, _LIMITER_RADIUS + 1)
    smoothed = F.avg_pool1d(held, 2 * _LIMITER_RADIUS + 1, 1, _LIMITER_RADIUS, count_include_pad=False)
    return louder * F.interpolate(smoothed, scale_factor=step, mode="linear")[0, 0, : len(louder)]

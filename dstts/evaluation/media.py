"""A clip as a small sound file and a picture."""

import io

import numpy as np
import soundfile
from PIL import Image
from torch import Tensor

from dstts.api.family import Align
from dstts.audio.files import resample
from dstts.audio.spectra import MelSpectrogram
from dstts.evaluation.performing import Performance
from dstts.evaluation.records import Media

_MP3_RATES = (16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_BANDS, _ALIGNMENT_ROWS, _MOST_COLUMNS = 80, 64, 640
_DEPTH = 16.0  # from the loudest to black, in nats of power: about 70 dB


def media_of(performance: Performance, aligner: Align | None) -> Media:
    line, audio, rate, _, _ = performance
    attention = aligner(line.prompt.text, line.prompt.language, audio, rate).attention if aligner else None
    return make_media(audio, rate, attention)


def make_media(audio: Tensor, rate: int, attention: Tensor | None) -> Media:
    return Media(_sound(audio, rate), _picture(audio, rate, attention))


def _sound(audio: Tensor, rate: int) -> bytes:
    stored_rate = next((each for each in _MP3_RATES if each >= rate), _MP3_RATES[-1])
    encoded, samples = io.BytesIO(), resample(audio, rate, stored_rate).clamp(-1, 1).numpy()
    soundfile.write(encoded, samples, stored_rate, format="MP3", compression_level=0.3)
    return encoded.getvalue()


def _picture(audio: Tensor, rate: int, attention: Tensor | None) -> bytes:
    """The spectrogram up to 8 kHz. Below it the aligner's attention, with the first token at the bottom."""
    from matplotlib import colormaps

    mel = (
        MelSpectrogram(16_000, 512, 160, 512, _BANDS, equal_area=True)(resample(audio, rate, 16_000))
        .clamp(min=1e-9)
        .log()
    )
    panels = [((mel - mel.max().clamp(min=0)) / _DEPTH + 1, _BANDS)]
    if attention is not None:
        panels.append((attention.T / attention.max(), _ALIGNMENT_ROWS))
    width = min(mel.shape[1], _MOST_COLUMNS)
    shades = [
        Image.fromarray((255 * values.clamp(0, 1).flip(0)).byte().numpy()).resize((width, rows), Image.Resampling.BOX)
        for values, rows in panels
    ]
    picture = Image.fromarray(np.concatenate([np.asarray(each) for each in shades]))
    picture.putpalette(colormaps["magma"](np.arange(256), bytes=True)[:, :3].tobytes())
    picture.save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()

import pytest
import soundfile
import torch

from dstts.audio.pitch import estimate_pitch
from tests.support.seeded import expectations, noise


def sound(hertz, rate, overtones):
    """Synthesise a tone whose pitch follows `hertz`, which has one value for each sample."""
    phase = 2 * torch.pi * hertz.double().cumsum(0) / rate
    return 0.1 * sum(level * (number * phase).sin() for number, level in enumerate(overtones, 1)).float()


@pytest.mark.parametrize("rate", [8000, 16000, 24000])
@pytest.mark.parametrize("hertz", [65, 110, 233, 440, 580])
@pytest.mark.parametrize("overtones", [(1,), (1, 0.5, 0.3), (0, 1, 1, 1)], ids=["sine", "rich", "no fundamental"])
def test_steady_tones(rate, hertz, overtones):
    pitch = estimate_pitch(sound(torch.full((rate // 4,), hertz), rate, overtones), rate, rate // 100)
    assert len(pitch) == 26
    assert (pitch[3:-3] / hertz - 1).abs().max() < 0.01


def test_a_glide_is_followed_without_delay():
    hertz = torch.linspace(100, 300, 12000)
    pitch = estimate_pitch(sound(hertz, 24000, (1, 0.5)) + 0.003 * noise("hiss", 12000), 24000, 300)
    assert (pitch[3:38] - hertz[900:11400:300]).abs().max() < 1.5  # A frame earlier or later is 5 Hz off.


@pytest.mark.parametrize(
    "audio",
    [torch.zeros(8000), torch.full((8000,), 0.2), 0.1 * noise("hiss", 8000), torch.zeros(1)],
    ids=["silence", "offset", "noise", "one sample"],
)
def test_what_has_no_pitch_is_unvoiced(audio):
    assert estimate_pitch(audio, 16000, 160).tolist() == [0] * (len(audio) // 160 + 1)


def test_speech_agrees_with_another_tracker(test_data):
    """Compare with the pitch from librosa 0.11's pYIN, between 60 and 600 Hz, with frames of 1024 samples."""
    close = []
    for clip, expected in expectations("pyin").items():
        audio, rate = soundfile.read(test_data / "ljspeech32/wavs" / clip, dtype="float32")
        ours = estimate_pitch(torch.from_numpy(audio), rate, 256)
        theirs = torch.tensor(expected)
        both = (ours > 0) & (theirs > 0)
        assert ((ours > 0) == (theirs > 0)).float().mean() > 0.8
        close.append((ours / theirs - 1)[both].abs() < 0.05)
    assert torch.cat(close).float().mean() > 0.95

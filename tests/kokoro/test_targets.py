import pytest
import torch

from dstts.families.kokoro import data
from dstts.families.kokoro.alignment import Recording, mel_cepstra, transfer_timing
from tests.support.kokoro import PAIR, RATE, TINY, tones


def test_a_recording_gets_kokoros_silence_whatever_it_had():
    speech = tones([200], [40])
    tight, loose = (data.pad_with_silence(TINY, torch.nn.functional.pad(speech, (n, n)), 5) for n in (1200, 48000))
    assert len(tight) % PAIR == 0
    assert abs(len(tight) - len(loose)) <= PAIR
    assert int(loose.abs().gt(0.01).nonzero()[0]) / RATE == pytest.approx(0.4, abs=0.04)
    assert len(data.pad_with_silence(TINY, speech, 500)) == 500 * PAIR


def test_the_pitch_runs_on_through_a_consonant_and_is_zero_in_a_pause():
    torch.manual_seed(0)
    audio = torch.cat([tones([100], [10]), 0.05 * torch.randn(10 * PAIR), tones([400, 0], [10, 10])])
    pitch = data.contours(TINY, audio)[:, 0]
    assert pitch[[10, 30, 50, 70]].tolist() == pytest.approx([100, 200, 400, 0], rel=0.1)


@pytest.mark.parametrize("recorded", [[6, 20, 3, 9, 20], [3, 4, 3, 5, 20]])
def test_warping_finds_the_durations_of_a_slower_or_a_faster_recording(recorded):
    pitches = [0, 200, 900, 400, 0]
    spoken = torch.tensor([8, 8, 8, 8, 20])
    recording = Recording(torch.arange(5), mel_cepstra(TINY, tones(pitches, recorded) * 3))
    cepstra = mel_cepstra(TINY, tones(pitches, spoken.tolist()))
    path = transfer_timing(cepstra, torch.arange(5).repeat_interleave(spoken), recording)
    assert path.diff().unique().tolist() == [0, 1]
    assert path.bincount().cumsum(0).tolist() == pytest.approx(torch.tensor(recorded).cumsum(0).tolist(), abs=1)


def test_the_final_silence_is_divided_among_the_last_tokens_as_the_base_divides_it():
    pitches = [0, 200, 0, 0, 0]
    spoken = torch.tensor([8, 8, 12, 7, 2])
    recording = Recording(torch.arange(5), mel_cepstra(TINY, tones(pitches, [8, 8, 24, 1, 1])))
    cepstra = mel_cepstra(TINY, tones(pitches, spoken.tolist()))
    path = transfer_timing(cepstra, torch.arange(5).repeat_interleave(spoken), recording)
    assert path.bincount()[-2:].tolist() == [7, 2]

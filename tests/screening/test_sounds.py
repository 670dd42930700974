from dataclasses import replace

import numpy as np
import pytest

from benchmarks.messy import RATE, add_noise, reverberate, speech_level
from dstts.tools.screening.problems import recording_problems, screen
from dstts.tools.screening.profile import Profile
from tests.screening.sounds import melody, over_music

TIME = np.arange(3 * RATE) / RATE
NOT_SPEECH = {
    "chime": melody(),
    "jingle": melody(note=0.25, harmonics=6, seed=1),
    "quick tune": melody(note=0.12, harmonics=4, parts=1, seed=2),
    "beeps": 0.3 * np.sin(2 * np.pi * 1000 * TIME) * (TIME % 1 < 0.4),
    "siren": 0.3 * np.sin(2 * np.pi * 700 * TIME + 200 * np.sin(2 * np.pi * TIME)),
    "hiss": np.random.default_rng(0).normal(0, 0.1, len(TIME)),
    "claps": np.random.default_rng(0).normal(0, 0.2, len(TIME)) * np.exp(-30 * (TIME % 0.4)),
    "silence": np.zeros(len(TIME)),
}


@pytest.mark.parametrize("name", NOT_SPEECH)
def test_a_sound_that_is_not_speech_is_left_out_even_when_alone(profile, name):
    sound = profile(NOT_SPEECH[name])
    assert screen([sound])[0].kind == "no_speech"
    assert recording_problems(sound) == []


def test_music_behind_speech_is_found_and_an_electrical_hum_is_only_noise(profile, his, his_audio):
    audio = np.pad(his_audio[5], RATE // 5)
    buzz = sum(np.sin(2 * np.pi * 120 * number * np.arange(len(audio)) / RATE) for number in range(1, 6))
    humming = profile(audio + buzz * speech_level(audio) / buzz.std() / 10)
    *_, music, hum = screen([*his, profile(over_music(audio, 15)), humming])
    assert (music.kind, hum) == ("music", None)
    assert humming.snr == pytest.approx(20, abs=3)


@pytest.mark.parametrize("snr", [10, 22, 32])
def test_noise_is_measured_also_between_digital_silence(profile, her_audio, snr):
    noisy = add_noise(her_audio[3], snr, np.random.default_rng(0))
    for clip in (profile(noisy), profile(np.pad(noisy, RATE))):
        assert clip.snr == pytest.approx(snr, abs=3)
        assert [problem.kind for problem in recording_problems(clip)] == ["noise"] * (snr < 25)


def test_a_reverberant_room_is_reported(profile, his_audio):
    clip = profile(reverberate(his_audio[5], 0.6, -5, np.random.default_rng(0)))
    assert clip.reverb == pytest.approx(0.6, abs=0.2)
    assert "reverb" in [problem.kind for problem in recording_problems(clip)]


def test_clean_speech_has_no_problem(his, hers):
    assert not any(map(recording_problems, his + hers))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("rate", "frames"), [(1000, 200), (8000, 1), (8000, 5000), (192_000, 120_000)])
def test_odd_rates_and_lengths_are_measured(profile, rate, frames):
    fading = np.random.default_rng(0).normal(0, 0.1, frames) * np.linspace(1, 0, frames) ** 4
    assert 0 <= profile(fading, rate).snr <= 60


def test_a_long_echo_is_not_music():
    ringing = Profile(seconds=5, snr=50, reverb=0.8, tonal=0.2, music=0.6)
    assert screen([ringing]) == [None]
    assert screen([replace(ringing, reverb=0.2)])[0].kind == "music"

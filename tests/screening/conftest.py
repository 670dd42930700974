import numpy as np
import pytest

from benchmarks.messy import RATE, read_sentences
from dstts.tools.screening.profile import Profiler


@pytest.fixture(scope="session")
def profile():
    profiler = Profiler()
    return lambda audio, rate=RATE: profiler.profile_samples(audio.astype(np.float32), rate)


@pytest.fixture(scope="session")
def his_audio(test_data):
    """Return the audio of the male reader's last clips, in which his voice varies most."""
    return [sentence.read() for sentence in read_sentences(test_data / "voices/ws", "ws")[60:]]


@pytest.fixture(scope="session")
def her_audio(test_data):
    return [sentence.read() for sentence in read_sentences(test_data / "ljspeech32", "lj")[:12]]


@pytest.fixture(scope="session")
def his(profile, his_audio):
    return list(map(profile, his_audio))


@pytest.fixture(scope="session")
def hers(profile, her_audio):
    return list(map(profile, her_audio))

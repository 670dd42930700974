"""Test blending Kokoro's voices, each voice's default language, and word timestamps."""

import numpy as np
import pytest
import torch

import dstts
from dstts.nn.styletts.predictor import phoneme_starts
from tests.support import kokoro

TEXT = "Better water."


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    # The third voice is a quarter of the way from the first to the second.
    heights = {"af_low": 0, "af_high": 4, "af_between": 1, "bm_george": 2, "ef_dora": 2}
    return dstts.load(kokoro.write_base(tmp_path_factory.mktemp("voices"), heights))


@pytest.mark.parametrize(
    "blend", ["af_low(3)+af_high", "af_low:0.75, af_high:.25", ["af_low", "af_low+af_low", "af_high"]]
)
def test_a_blend_is_the_weighted_mean_of_its_voices(model, blend):
    torch.testing.assert_close(model._voices.resolve(blend), model._voices.resolve("af_between"))
    assert not np.array_equal(model.speak(TEXT, voice=blend).audio, model.speak(TEXT, voice="af_low").audio)


@pytest.mark.parametrize(
    ("blend", "message"),
    [("af_low+af_hihg", "'af_hihg' is neither.*af_high"), ("af_low(0)+af_high(0)", "are 0"), ("af_low+", "neither")],
)
def test_a_wrong_blend_is_named(model, blend, message):
    assert not model.has_voice(blend)
    with pytest.raises(dstts.UserError, match=message):
        model.speak(TEXT, voice=blend)


@pytest.mark.parametrize(
    ("voice", "language", "other"),
    [("bm_george", "en-gb", "en"), ("ef_dora", "es", "en"), ("af_low+bm_george(2)", "en-gb", "en")],
)
def test_a_stock_voice_speaks_its_own_language_unless_another_is_given(model, voice, language, other):
    audio = model.speak(TEXT, voice=voice).audio
    assert np.array_equal(audio, model.speak(TEXT, voice=voice, language=language).audio)
    assert not np.array_equal(audio, model.speak(TEXT, voice=voice, language=other).audio)
    assert model.read(TEXT, voice=voice) == model.read(TEXT, language=language)


def test_words_get_their_times_from_the_durations(model):
    (sentence,) = model.speak("In 1984, a dog ran.", voice="af_low").sentences
    assert [word.text for word in sentence.words] == ["In", "1984,", "a", "dog", "ran."]
    assert np.all(np.diff([time for word in sentence.words for time in word[1:]]) >= 0)
    lengths = [word.end - word.start for word in sentence.words]
    assert lengths[1] > 3 * lengths[3] > 3 * lengths[2] > 0


def test_a_phoneme_starts_at_its_first_pair_of_frames():
    token_of_pair = torch.tensor([0, 0, 0, 1, 2, 2, 3])  # pad, "a", "b", pad
    assert phoneme_starts("ab", token_of_pair, hop=300, early=100) == [("a", 1700), ("b", 2300), (" ", 3500)]

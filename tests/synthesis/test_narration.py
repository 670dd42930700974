"""Test the pauses and the word times against the generated audio."""

import numpy as np
import pytest

from dstts import UserError
from dstts.text import pauses
from tests.support.beeper import RATE, beeper, beeps, gaps


def test_the_models_own_silence_gives_way_to_the_scripts_pauses():
    audio = beeper().speak('# Title\n"Go!" Ann said. Bo left.\n\nEnd.').audio
    expected = [pauses.HEADING, pauses.CLAUSE, pauses.SENTENCE, pauses.PARAGRAPH]
    assert gaps(audio) == [pause.seconds for pause in expected]
    assert beeps(audio)[0, 0] <= 0.02
    assert len(audio) / RATE - beeps(audio)[-1, 1] == pytest.approx(pauses.SENTENCE.seconds, abs=0.03)


def test_a_tag_gives_silence_of_its_length_at_any_speed_and_in_any_place():
    audio = beeper().speak('[pause:1s] In. [pause:1.5s] ... <break time="2s"/> Out. On. [pause:3s]', speed=2).audio
    assert gaps(audio) == pytest.approx([3.5, pauses.SENTENCE.seconds / 2], abs=0.03)
    assert beeps(audio)[0, 0] == pytest.approx(1, abs=0.02)
    assert len(audio) / RATE - beeps(audio)[-1, 1] == pytest.approx(3, abs=0.02)


def test_long_silence_streams_in_bounded_pieces():
    pieces = list(beeper().stream("[pause:60s][pause:5s]"))
    assert [len(piece.audio) / RATE for piece in pieces] == [10] * 6 + [5]
    with pytest.raises(UserError, match="nothing that the model can pronounce"):
        beeper().speak("... [pause:0s]")


def test_the_streamed_pieces_are_the_whole():
    text = "One. [pause:1s] Two.\n\nThree."
    assert np.array_equal(np.concatenate([each.audio for each in beeper().stream(text)]), beeper().speak(text).audio)


@pytest.mark.parametrize("speed", [1, 0.5])
def test_each_written_word_has_the_time_of_its_sounds(speed):
    text = "Hi. [pause:1s] In 1984 **Niamh** paid $5—or so, 😊 [Bo](Beau) said."
    speech = beeper().speak(text, lexicon={"Niamh": "Nee of"}, speed=speed)
    assert [each.text for each in speech.sentences] == ["Hi.", "In 1984 Niamh paid $5—or so, Bo said."]
    words = [word for sentence in speech.sentences for word in sentence.words]
    assert [word.text for word in words] == ["Hi.", "In", "1984", "Niamh", "paid", "$5—", "or", "so,", "Bo", "said."]
    heard = beeps(speech.audio)
    # "nineteen eighty-four", "Nee of" and "five dollars" are two beeps each, and "dollars—or" has no space.
    starts = [words[index].start for index in (0, 1, 2, 3, 4, 5, 7, 8, 9)]
    assert starts == pytest.approx(heard[[0, 1, 2, 4, 6, 7, 9, 10, 11], 0], abs=0.04)
    assert [words[2].end, words[-1].end] == pytest.approx(heard[[3, -1], 1], abs=0.04)


def test_a_model_without_phonemes_takes_respellings_and_refuses_phonemes():
    model = beeper()
    assert model.read("Ask Niamh.", lexicon={"Niamh": "Neev"}) == ["Ask Neev"]
    with pytest.raises(UserError, match="'Niamh' is given as the phonemes"):
        model.speak("Ask [Niamh](/nˈiv/).")


def test_a_model_that_cannot_blend_says_so():
    assert not beeper().has_voice("ann+bo")
    with pytest.raises(UserError, match="cannot blend"):
        beeper().speak("Hi.", voice="ann+bo")

"""Test that every interface generates in batches, and that a text's audio does not depend on its batch."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import dstts
from dstts import Synthesizer
from dstts.api import BatchSpeaker, Draft, Utterance
from dstts.errors import UserError
from dstts.synthesis import NothingToSay
from dstts.synthesis.speech import sentences_in
from dstts.tools.speak import SpeakRequest
from tests.support.beeper import RATE, Beeper
from tests.support.serving import as_pcm, post, serving

COLOURS = ("Red", "Green", "Blue", "Gold")
TEXTS = [f"{first} and {second.lower()}." for first in COLOURS for second in COLOURS]


class BatchBeeper(BatchSpeaker, Beeper):
    """Beep a tenth of a second in each step, at a volume that follows the seed, and record how many run at once."""

    def __init__(self):
        Beeper.__init__(self)
        self.running = []
        self.batches = []  # the running sentences whenever one starts

    def say_in_steps(self, request):
        if "Grey" in request.sentence:
            raise UserError("grey is not a colour.")
        audio = Beeper.say(self, *request[:2], request.voice + request.seed % 1000 / 2000, None, None).audio
        audio = audio * torch.linspace(0.3, 1, len(audio)) + 1e-3 * torch.arange(len(audio)).sin()
        self.running.append(request.sentence)
        self.batches.append(self.running.copy())
        try:
            for end in range(0, len(audio), RATE // 10 + 1):
                yield Draft(lambda start, end=end: Utterance(audio[start:end], False), end)
            yield Draft(lambda start: Utterance(audio[start:], True))
        finally:
            self.running.remove(request.sentence)

    @property
    def sizes(self):
        return list(map(len, self.batches))


def joined_audio(pieces):
    return np.concatenate([each.audio for each in pieces])


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one.audio, other.audio)
        assert one.sentences == other.sentences


@pytest.mark.filterwarnings("ignore:the model did not stop", "ignore:the model has no token")
def test_xtts_speaks_a_batch_of_16_texts_as_it_speaks_each_alone(exported):
    model = dstts.load(exported)
    texts = [*TEXTS[:14], "Red. Green, 777 and blue. Gold!", "Red [pause:1s] blue."]
    batch = model.speak_batch(texts, seed=3)
    for text, speech in zip(texts, batch, strict=True):
        np.testing.assert_allclose(speech.audio, model.speak(text, seed=3).audio, atol=1e-5)
    assert not np.array_equal(model.speak(texts[0], seed=4).audio, batch[0].audio)


@pytest.mark.parametrize("speaker", [Beeper, BatchBeeper])
def test_speak_batch_takes_the_options_of_speak(speaker):
    model = Synthesizer(speaker())
    texts = ["One. Two.\n\nThree.", "[pause:1s]", "Niamh [pause:0.5s]", "One."]
    options = {"voice": "bo", "speed": 1.2, "seed": -5, "lexicon": {"Niamh": "Neev"}, "loudness": -20}
    progress = []
    batch = model.speak_batch(iter(texts), on_sentence=lambda *counts: progress.append(counts), **options)
    assert_same(batch, [model.speak(text, **options) for text in texts])
    assert progress == [(done, 5) for done in range(1, 6)]
    assert model.speak_batch([]) == []


def test_a_bad_text_is_refused_before_any_is_generated():
    speaker = BatchBeeper()
    model = Synthesizer(speaker)
    with pytest.raises(NothingToSay, match=r"texts\[16]: the text '\.\.\.' holds nothing"):
        model.speak_batch([*TEXTS, "..."])
    for texts, problem in (("One.", "list of strings"), (["One.", None], "a string"), (["a " * 80_000] * 2, "at most")):
        with pytest.raises(UserError, match=problem):
            model.speak_batch(texts)
    assert speaker.batches == []


def test_a_repeated_sentence_gets_a_new_seed():
    speech = Synthesizer(BatchBeeper()).speak("Red. Red.")
    first, second = (speech.audio[round(each.start * RATE) : round(each.end * RATE)] for each in speech.sentences)
    assert first.max() != second.max()


def test_a_stream_starts_with_one_sentence_and_looks_four_ahead():
    speaker = BatchBeeper()
    stream = Synthesizer(speaker).stream(" ".join(TEXTS))
    next(stream)
    assert speaker.sizes == [1]
    list(stream)
    assert max(speaker.sizes) == 4


@pytest.mark.parametrize("speed", [1, 0.25, 0.8, 1.7, 4])
def test_the_chunks_of_a_stream_join_up_to_the_audio_and_the_sentences_of_speak(speed):
    model = Synthesizer(BatchBeeper())
    sentence = "The red and green and blue and gold lights went on, one after another, all along the quiet street."
    text = f"[pause:0.3s] {sentence} ... {sentence} [pause:1s] Red.\n\n{sentence} [pause:0.2s]"
    pieces = list(model.stream(text, speed=speed))
    whole = model.speak(text, speed=speed)
    assert len(pieces) > 12 and all(len(each.audio) for each in pieces)
    np.testing.assert_array_equal(joined_audio(pieces), whole.audio)
    for found, expected in zip(sentences_in(pieces), whole.sentences, strict=True):
        assert found[:3] == pytest.approx(expected[:3])


@pytest.mark.filterwarnings("ignore:the model did not stop")
def test_xtts_streams_within_a_sentence(exported):
    model = dstts.load(exported)
    pieces = list(model.stream("Red, green, blue, red, green."))
    assert len(pieces) > 2
    np.testing.assert_allclose(joined_audio(pieces), model.speak("Red, green, blue, red, green.").audio, atol=1e-5)


@pytest.mark.parametrize("option", ["lines", "file"])
def test_the_command_generates_lines_and_documents_in_batches(tmp_path, option):
    speaker = BatchBeeper()
    (tmp_path / "in.txt").write_text("\n".join([*TEXTS, "One. Two.", "Three."]))
    sources = {"text": None, "lines": None, "file": None, option: tmp_path / "in.txt"}
    request = SpeakRequest(**sources, voices=[], language=None, lexicon=None)
    out = tmp_path / {"lines": "out", "file": "out.wav"}[option]
    request.write(lambda: Synthesizer(speaker), out, None, None, False, {"loudness": None, "speed": 1})
    assert max(speaker.sizes) == 16 and min(speaker.sizes[16:]) > 1, "new sentences join the running ones"
    assert len(list(tmp_path.rglob("*.wav"))) == {"lines": 18, "file": 1}[option]


def test_closing_a_stream_ends_its_sentences():
    speaker = BatchBeeper()
    stream = Synthesizer(speaker).stream(" ".join(TEXTS))
    while len(speaker.running) < 4:
        next(stream)
    stream.close()
    assert speaker.running == []


def test_the_sentences_before_a_failing_one_are_delivered():
    stream = Synthesizer(BatchBeeper()).stream("Red. Green. Blue. Grey. Gold.")
    delivered = []
    with pytest.raises(UserError, match="grey"):
        delivered.extend(sentence.text for piece in stream for sentence in piece.sentences)
    assert delivered == ["Red.", "Green.", "Blue."]


def test_requests_join_the_servers_running_batch_and_only_a_bad_one_fails():
    endless = "The red and green and blue and gold lights went on."
    texts = ["Red.", "Green and gold.", "Grey.", "Blue."]
    has_started = threading.Event()
    others_are_done = threading.Event()

    class Stalling(BatchBeeper):
        def say_in_steps(self, request):
            for draft in super().say_in_steps(request):
                yield draft
                while request.sentence == endless and not others_are_done.wait(0.001):
                    has_started.set()
                    yield draft

    with serving(Synthesizer(Stalling())) as url, ThreadPoolExecutor(3) as clients:
        first = clients.submit(post, url, endless, sample_rate=16000, seed=len(endless))
        assert has_started.wait(60)
        try:
            answers = list(
                clients.map(lambda text: post(url, text, sample_rate=16000, seed=len(text)), texts, timeout=60)
            )
        finally:
            others_are_done.set()
        answers.append(first.result())
    assert [each.status_code for each in answers] == [200, 200, 400, 200, 200]
    for text, answer in zip([*texts, endless], answers, strict=True):
        assert text == "Grey." or answer.content == as_pcm(Synthesizer(BatchBeeper()).speak(text, seed=len(text)))

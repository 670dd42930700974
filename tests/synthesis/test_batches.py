"""Test that every interface generates in batches, and that a text's audio does not depend on its batch."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import dstts
from dstts import Synthesizer
from dstts.api import BatchSpeaker
from dstts.errors import UserError
from dstts.synthesis import NothingToSay
from dstts.tools.serve.turns import Turns
from dstts.tools.speak import SpeakRequest
from tests.support.beeper import Beeper, beeper
from tests.support.serving import as_pcm, post, serving

COLOURS = ("Red", "Green", "Blue", "Gold")
TEXTS = [f"{first} and {second.lower()}." for first in COLOURS for second in COLOURS]


class BatchBeeper(BatchSpeaker, Beeper):
    """Beep in batches, at a volume that follows each request's seed, and record the sentences of each batch."""

    def __init__(self, fitting=16):
        Beeper.__init__(self)
        self.batches = []
        self.fitting = fitting

    def say_batch(self, requests):
        if len(requests) > self.fitting:
            raise torch.OutOfMemoryError
        if any("Grey" in each.sentence for each in requests):
            raise UserError("grey is not a colour.")
        if any("Black" in each.sentence for each in requests):
            raise RuntimeError("the model has crashed.")
        self.batches.append([each.sentence for each in requests])
        volumes = [each.voice + each.seed % 1000 / 2000 for each in requests]
        return [Beeper.say(self, *each[:2], volume, None, None) for each, volume in zip(requests, volumes, strict=True)]

    @property
    def sizes(self):
        return list(map(len, self.batches))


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
    first, second = Synthesizer(BatchBeeper()).stream("Red. Red.")
    assert first.audio.max() != second.audio.max()


def test_a_stream_starts_with_one_sentence_and_gives_the_audio_of_speak():
    speaker = BatchBeeper()
    model = Synthesizer(speaker)
    stream = model.stream(" ".join(TEXTS))
    pieces = [next(stream)]
    assert speaker.sizes == [1]
    pieces += stream
    assert speaker.sizes == [1, 2, 4, 4, 4, 1]
    np.testing.assert_array_equal(np.concatenate([each.audio for each in pieces]), model.speak(" ".join(TEXTS)).audio)


@pytest.mark.parametrize("option", ["lines", "file"])
def test_the_command_generates_lines_and_documents_in_batches(tmp_path, option):
    speaker = BatchBeeper()
    (tmp_path / "in.txt").write_text("\n".join([*TEXTS, "One. Two.", "Three."]))
    sources = {"text": None, "lines": None, "file": None, option: tmp_path / "in.txt"}
    request = SpeakRequest(**sources, voices=[], language=None, lexicon=None)
    out = tmp_path / {"lines": "out", "file": "out.wav"}[option]
    request.write(lambda: Synthesizer(speaker), out, None, None, False, {"loudness": None, "speed": 1})
    assert speaker.sizes == [16, 3]
    assert len(list(tmp_path.rglob("*.wav"))) == {"lines": 18, "file": 1}[option]


def test_a_batch_that_runs_out_of_gpu_memory_is_halved():
    speaker = BatchBeeper(fitting=5)
    assert_same(Synthesizer(speaker).speak_batch(TEXTS), Synthesizer(BatchBeeper()).speak_batch(TEXTS))
    assert speaker.sizes == [4] * 4
    with pytest.raises(torch.OutOfMemoryError):
        Synthesizer(BatchBeeper(fitting=0)).speak_batch(TEXTS)


def test_shared_batches_leave_out_a_closed_stream_and_one_that_is_not_being_read():
    speaker = BatchBeeper()
    model = Synthesizer(speaker)
    assert model.share_batches() and not beeper().share_batches()
    fast = model.stream("One. Two. Three. Four.")
    slow = model.stream("Red. Green. Blue.")
    model.stream("Gold.").close()
    assert len(list(fast)) == 4
    assert speaker.batches == [["One.", "Red."], ["Two.", "Three."], ["Four."]]
    assert len(list(slow)) == 3


def test_a_crash_in_a_shared_batch_reaches_only_its_own_stream_and_loses_no_sentence_of_another():
    model = Synthesizer(BatchBeeper())
    model.share_batches()
    crashing = model.stream("Black.")
    other = model.stream("Red. Green.")
    with pytest.raises(RuntimeError, match="crashed"):
        next(crashing)
    assert_same(list(other), list(Synthesizer(BatchBeeper()).stream("Red. Green.")))


def test_the_server_batches_concurrent_requests_and_fails_only_the_bad_one(monkeypatch):
    texts = ["Red.", "Green and gold.", "Grey.", "Blue."]
    speaker = BatchBeeper()
    all_waiting = threading.Event()
    waiting = set()
    next_chunk = Turns.next_chunk

    async def counting(turns, chunks):
        if not waiting:  # Keep the model's thread busy until every request has arrived.
            turns._thread.submit(all_waiting.wait, 60)
        waiting.add(chunks)
        if len(waiting) == len(texts):
            asyncio.get_running_loop().call_soon(all_waiting.set)
        return await next_chunk(turns, chunks)

    monkeypatch.setattr(Turns, "next_chunk", counting)
    with serving(Synthesizer(speaker)) as url, ThreadPoolExecutor(4) as clients:
        answers = list(clients.map(lambda text: post(url, text, sample_rate=16000, seed=len(text)), texts))
    assert [each.status_code for each in answers] == [200, 200, 400, 200]
    assert max(speaker.sizes) > 1
    for index in (0, 1, 3):
        assert answers[index].content == as_pcm(Synthesizer(BatchBeeper()).speak(texts[index], seed=len(texts[index])))

"""Keep several sentences in generation at once, and return their audio in order, whole or in chunks."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from dstts.api.speaker import BATCH_SIZE, BatchSpeaker, Draft, Request, Speaker, Utterance
from dstts.api.spec import derive_seed

# A stream's listener may hang up, and a larger batch slows down the sentence that is playing.
MAX_STREAM_SENTENCES = 4
MAX_UNREAD_SENTENCES = 4 * BATCH_SIZE  # These may finish, and take memory, while a long one before them goes on.
FIRST_CHUNK_SECONDS = 0.2
# Each chunk decodes its context again, so later chunks are longer by this fraction of the audio before them.
CHUNK_GROWTH = 0.25
MAX_CHUNK_SECONDS = 2.0  # A server's other requests wait while a chunk is decoded.

# A text is the requests for its sentences. They all carry the seed of the whole text.
Text = Iterable[Request]


class Unfinished(NamedTuple):
    """Hold the start of a sentence's audio, which will not change while the rest is being generated."""

    audio: Tensor


# None stands for a round of decoding that has produced no new audio.
Progress = Utterance | Unfinished | None


class _Sentence:
    """Follow the generation of one sentence, and decode its audio piece by piece."""

    def __init__(self, speaker: BatchSpeaker, request: Request) -> None:
        self.drafts = speaker.say_in_steps(request)
        self.is_generated = False
        self._rate = speaker.sample_rate
        self._draft = Draft(lambda start: Utterance(torch.zeros(0), True))
        self._audio = torch.zeros(0)
        self._error: Exception | None = None

    @torch.no_grad()
    def step(self) -> None:
        try:
            self._draft = next(self.drafts)
        except StopIteration:
            self.is_generated = True
        except Exception as error:  # noqa: BLE001 (`whole` raises it, after the earlier sentences have been read.)
            self._error = error
            self.is_generated = True

    @torch.no_grad()
    def next_chunk(self) -> Unfinished | None:
        """Decode the next chunk and return all audio so far, or return None if too little is new."""
        known = len(self._audio)
        new = self._draft.final_samples - known
        if new < min(FIRST_CHUNK_SECONDS * self._rate + CHUNK_GROWTH * known, MAX_CHUNK_SECONDS * self._rate):
            return None
        self._audio = torch.cat([self._audio, self._draft.decode(known).audio[:new]])
        return Unfinished(self._audio)

    @torch.no_grad()
    def whole(self) -> Utterance:
        if self._error:
            raise self._error
        return Utterance.joined([Utterance(self._audio, True), self._draft.decode(len(self._audio))])


def utterances(speaker: Speaker, texts: Iterable[Text]) -> Iterator[Utterance]:
    """Generate the audio of all sentences, and yield it in order."""
    return (result for result in progress(speaker, texts, streaming=False) if isinstance(result, Utterance))


def progress(speaker: Speaker, texts: Iterable[Text], streaming: bool) -> Iterator[Progress]:
    """Yield the audio of all sentences in order.

    When streaming, also yield after each round of decoding, with the start of the sentence if it has grown by a chunk.
    The first sentence is then generated alone, so that playback starts early.
    """
    if isinstance(speaker, BatchSpeaker):
        return _in_batches(speaker, chain.from_iterable(map(_with_sentence_seeds, texts)), streaming)
    return chain.from_iterable(_one_by_one(speaker, text) for text in texts)


def _in_batches(speaker: BatchSpeaker, requests: Iterator[Request], streaming: bool) -> Iterator[Progress]:
    unread = deque[_Sentence]()
    max_unread = 1 if streaming else MAX_UNREAD_SENTENCES
    try:
        while True:
            running = [sentence for sentence in unread if not sentence.is_generated]
            while len(running) < BATCH_SIZE and len(unread) < max_unread and (request := next(requests, None)):
                unread.append(_Sentence(speaker, request))
                running.append(unread[-1])
            if not unread:
                return
            if unread[0].is_generated:
                yield unread.popleft().whole()
                max_unread = min(2 * max_unread, MAX_STREAM_SENTENCES) if streaming else max_unread
                continue
            for sentence in running:
                sentence.step()
            if streaming and not unread[0].is_generated:
                yield unread[0].next_chunk()
    finally:
        for sentence in unread:
            sentence.drafts.close()


def _with_sentence_seeds(text: Text) -> Iterator[Request]:
    for index, request in enumerate(text):
        yield request._replace(seed=derive_seed(request.seed, index))


def _one_by_one(speaker: Speaker, text: Text) -> Iterator[Utterance]:
    """Generate a text's sentences in turn with one random generator, for a model that cannot generate batches."""
    generator = None
    for sentence, language, voice, temperature, seed, most_seconds in text:
        generator = generator or torch.Generator().manual_seed(seed)
        yield speaker.say(sentence, language, voice, temperature, generator, most_seconds)

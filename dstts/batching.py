"""Group the sentences that callers want spoken into batches for the model, and return their audio in order."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from weakref import WeakKeyDictionary

import torch

from dstts.api.speaker import BatchSpeaker, Request, Speaker, Utterance
from dstts.api.spec import derive_seed

BATCH_SIZE = 16  # sentences
# A stream's listener may hang up, and a new request waits for the running batch. So a stream looks less far ahead.
MAX_STREAM_LOOKAHEAD = 4

# A text is the requests for its sentences. They all carry the seed of the whole text.
Text = Iterable[Request]


@dataclass(eq=False)
class _Queue:
    """Hold one caller's sentences that are still to be generated, and the results that it has not taken yet."""

    speaker: BatchSpeaker
    waiting: Iterator[Request]
    lookahead: int  # the most sentences that this queue puts into the next batch
    max_lookahead: int
    results: deque[Utterance | Exception] = field(default_factory=deque)


class Batcher:
    """Combine the sentences of several callers into shared batches for speech generation.

    Each caller gets an iterator from `utterances`. All those iterators must be read from one thread.
    """

    def __init__(self) -> None:
        # This is an ordered set, from which an abandoned iterator's queue disappears by itself.
        self._queues: WeakKeyDictionary[_Queue, None] = WeakKeyDictionary()

    def utterances(self, speaker: Speaker, texts: Iterable[Text], streaming: bool = False) -> Iterator[Utterance]:
        """Return an iterator over the audio of all sentences, in order. A batch is generated when it is needed.

        When streaming, the first batch takes one sentence, so that playback starts early. Later batches take more.
        """
        if not isinstance(speaker, BatchSpeaker):
            return chain.from_iterable(_one_by_one(speaker, text) for text in texts)
        waiting = chain.from_iterable(map(_with_sentence_seeds, texts))
        lookaheads = (1, MAX_STREAM_LOOKAHEAD) if streaming else (BATCH_SIZE, BATCH_SIZE)
        queue = _Queue(speaker, waiting, *lookaheads)
        self._queues[queue] = None
        return self._read(queue)

    def _read(self, queue: _Queue) -> Iterator[Utterance]:
        while queue.results or self._generate_batch(queue):
            result = queue.results.popleft()
            if isinstance(result, Exception):
                raise result
            yield result

    def _generate_batch(self, first: _Queue) -> bool:
        """Generate one batch from a caller's waiting sentences and those of other callers who have no audio ready.

        Return False if the first caller has no sentences left.
        """
        others = [each for each in self._queues if each is not first and each.speaker is first.speaker]
        queues = [first, *(each for each in others if not each.results)][:BATCH_SIZE]
        batch = []
        for queue in queues:
            count = min(queue.lookahead, BATCH_SIZE // len(queues))
            batch += [(queue, request) for request in islice(queue.waiting, count)]
            if not batch:
                return False
            queue.lookahead = min(2 * count, queue.max_lookahead)
        results = _say_batch(first.speaker, [request for _, request in batch])
        for (queue, _), result in zip(batch, results, strict=True):
            queue.results.append(result)
        return True


@torch.no_grad()
def _say_batch(speaker: BatchSpeaker, requests: Sequence[Request]) -> list[Utterance | Exception]:
    """Generate a batch, and retry its halves if it fails, so that it fits into memory or only a bad request fails."""
    try:
        return list(speaker.say_batch(requests))
    except Exception as error:  # noqa: BLE001 (The reader of the failing request raises it.)
        if len(requests) == 1:
            return [error]
    half = len(requests) // 2
    return _say_batch(speaker, requests[:half]) + _say_batch(speaker, requests[half:])


def _with_sentence_seeds(text: Text) -> Iterator[Request]:
    for index, request in enumerate(text):
        yield request._replace(seed=derive_seed(request.seed, index))


def _one_by_one(speaker: Speaker, text: Text) -> Iterator[Utterance]:
    """Generate a text's sentences in turn with one random generator, for a model that cannot generate batches."""
    generator = None
    for sentence, language, voice, temperature, seed, most_seconds in text:
        generator = generator or torch.Generator().manual_seed(seed)
        yield speaker.say(sentence, language, voice, temperature, generator, most_seconds)

import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from dstts.config.schema import BatchSize
from dstts.train.sampler import ClipStream, deal, draw


def test_every_epoch_holds_each_clip_once_in_a_new_order():
    stream = ClipStream([1.0] * 50, seed=3)
    epochs = [[stream[50 * epoch + place] for place in range(50)] for epoch in range(3)]
    assert all(sorted(epoch) == list(range(50)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == 3


def test_the_order_and_the_draws_never_change_between_releases():
    """A checkpoint stores only a cursor, so these numbers are part of its format."""
    stream = ClipStream([1.0] * 8, seed=0)
    assert [stream[cursor] for cursor in range(10)] == [6, 7, 1, 4, 2, 5, 3, 0, 7, 2]
    assert draw([5], seed=0, step=1)[0][0].chance.random("crop").randint(0, 999) == 163


def test_mixed_datasets_come_by_weight_and_each_in_whole_passes():
    stream = ClipStream([1.0] * 26, seed=0, mix=[(6, 3.0), (20, 2.0)])
    assert len(stream) == 10
    epochs = [[stream[10 * epoch + place] for place in range(10)] for epoch in range(5)]
    assert all(sorted(clip for clip in epoch if clip < 6) == list(range(6)) for epoch in epochs)
    assert sorted(clip for epoch in epochs for clip in epoch if clip >= 6) == list(range(6, 26))


def test_a_batch_fills_its_seconds_and_never_is_empty():
    seconds = [random.Random(clip).uniform(1, 10) for clip in range(40)]
    stream = ClipStream(seconds, seed=0)
    for cursor in range(0, 100, 7):
        clips = stream.batch(cursor, BatchSize(seconds=25))
        total = sum(seconds[clip] for clip in clips)
        assert total <= 25 < total + seconds[stream[cursor + len(clips)]]
    assert stream.batch(0, BatchSize(seconds=0.5)) == [stream[0]]


def test_a_clip_that_comes_twice_in_a_step_gets_two_draws():
    draws, shared = draw([4, 4], seed=0, step=1)
    assert len({draws[0].chance.seed, draws[1].chance.seed, shared.seed}) == 3


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0.3, 20), min_size=1, max_size=60), st.integers(1, 9), st.floats(1, 60))
def test_dealing_gives_each_clip_to_one_rank_and_all_ranks_equally_many_micro_batches(seconds, ranks, micro_seconds):
    dealt = deal(seconds, 0.5, ranks, micro_seconds)
    hands = [hand for own in dealt for hand in own]
    assert len(dealt) == ranks
    assert len({len(own) for own in dealt}) == 1
    assert Counter(slot for hand in hands if hand.counts for slot in hand.slots) == Counter(range(len(seconds)))
    assert all(len(hand.slots) == 1 or 0 < sum(seconds[s] for s in hand.slots) <= micro_seconds for hand in hands)


def test_ranks_get_nearly_equal_work():
    dice = random.Random(0)
    seconds = [dice.uniform(1, 10) for _ in range(128)]
    loads = [sum(seconds[slot] for hand in own for slot in hand.slots) for own in deal(seconds, 0, 8, 30)]
    assert max(loads) < 1.03 * sum(loads) / len(loads)

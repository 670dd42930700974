import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dstts.api.spec import norm_groups
from dstts.config.schema import BatchSize, PhaseConfig
from dstts.trainer.sampler import ClipStream, MicroBatching, assign_micro_batches, draw
from dstts.trainer.schedule import PlannedPhase
from dstts.trainer.sizing import largest_batch


def test_every_epoch_holds_each_clip_once_in_a_new_order():
    stream = ClipStream([1.0] * 50, seed=3)
    epochs = [[stream[50 * epoch + place] for place in range(50)] for epoch in range(3)]
    assert all(sorted(epoch) == list(range(50)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == 3


def test_the_order_and_the_draws_never_change_between_releases():
    """Pin the order of the clips, which is part of the checkpoint format since a checkpoint stores only a cursor."""
    stream = ClipStream([1.0] * 8, seed=0)
    assert [stream[cursor] for cursor in range(10)] == [6, 7, 1, 4, 2, 5, 3, 0, 7, 2]
    assert draw([5], seed=0, step=1)[0][0].randomness.random("crop").randint(0, 999) == 163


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
    assert len({draws[0].randomness.seed, draws[1].randomness.seed, shared.seed}) == 3


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0.3, 20), min_size=1, max_size=60), st.integers(1, 9), st.floats(1, 60))
def test_assignment_gives_each_clip_to_one_rank_and_all_ranks_equally_many_micro_batches(seconds, ranks, micro_seconds):
    dealt = assign_micro_batches(seconds, 0.5, ranks, micro_seconds)
    assignments = [assignment for own in dealt for assignment in own]
    assert len(dealt) == ranks
    assert len({len(own) for own in dealt}) == 1
    assert Counter(slot for assignment in assignments if assignment.weight for slot in assignment.slots) == Counter(
        range(len(seconds))
    )
    assert all(
        len(assignment.slots) == 1 or 0 < sum(seconds[s] for s in assignment.slots) <= micro_seconds
        for assignment in assignments
    )


def test_ranks_get_nearly_equal_work():
    generator = random.Random(0)
    seconds = [generator.uniform(1, 10) for _ in range(128)]
    loads = [
        sum(seconds[slot] for assignment in own for slot in assignment.slots)
        for own in assign_micro_batches(seconds, 0, 8, 30)
    ]
    assert max(loads) < 1.03 * sum(loads) / len(loads)


def test_ranks_swap_clips_where_greedy_packing_leaves_a_gap():
    seconds = [3, 3, 2, 2, 2]  # Greedy packing gives 7 and 5 seconds.
    dealt = assign_micro_batches(seconds, overhead=0, ranks=2, micro_seconds=6)
    assert sorted(micro.slots for assigned in dealt for micro in assigned) == [(0, 1), (2, 3, 4)]


def test_a_rank_with_a_larger_share_gets_more_work_in_larger_micro_batches():
    generator = random.Random(0)
    seconds = [generator.uniform(1, 10) for _ in range(128)]
    shares = [3, 1, 3, 2]
    dealt = assign_micro_batches(seconds, 0, 4, 60, shares)
    loads = [[sum(seconds[slot] for slot in assignment.slots) for assignment in own] for own in dealt]
    assert sorted(slot for own in dealt for assignment in own for slot in assignment.slots) == list(range(128))
    assert [sum(own) / sum(seconds) for own in loads] == pytest.approx([share / 9 for share in shares], rel=0.05)
    assert all(max(own) <= 20 * share for own, share in zip(loads, shares, strict=True))


def test_the_worst_batch_holds_the_heaviest_micro_batch_of_its_phase_and_the_longest_clip():
    generator = random.Random(0)
    stream = ClipStream(seconds := [generator.uniform(1, 10) for _ in range(200)], seed=0)
    phase = PlannedPhase(0, PhaseConfig(name="any"), BatchSize(seconds=100, micro_seconds=30), 0, 25, 0)
    piles = []
    cursor = 0
    for _ in range(phase.steps):
        cursor += len(clips := stream.batch(cursor, phase.batch))
        dealt = assign_micro_batches([seconds[clip] for clip in clips], 2, 2, 30)
        piles += [[clips[slot] for slot in assignment.slots] for own in dealt for assignment in own]

    largest = largest_batch(stream, phase, MicroBatching(30), 2, 2)
    tried, dealt = (
        [[seconds[clip] for clip in pile] for pile in each] for each in (largest.clips_by_micro_batch(rank=1), piles)
    )
    for measure in (len, max, lambda pile: sum(pile) + 2 * len(pile), lambda pile: len(pile) * max(pile)):
        assert max(map(measure, tried)) == max(map(measure, dealt))


@pytest.mark.parametrize(("ranks", "micro_seconds", "rounds"), [(1, 1, 5), (1, 1000, 1), (3, 40, 2), (64, 1, 1)])
def test_a_group_of_batch_norm_stays_within_one_accumulation_round(ranks, micro_seconds, rounds):
    seconds = [3 + slot % 5 for slot in range(37)]
    groups = norm_groups(37, 8)
    dealt = assign_micro_batches(seconds, 0, ranks, micro_seconds, norm_clips=8)
    by_round = [
        [slot for assignment in assignments if assignment.weight for slot in assignment.slots]
        for assignments in zip(*dealt, strict=True)
    ]
    assert len(by_round) == rounds
    assert sorted(slot for slots in by_round for slot in slots) == list(range(37))
    assert sorted(group for slots in by_round for group in {groups[slot] for slot in slots}) == list(range(5))

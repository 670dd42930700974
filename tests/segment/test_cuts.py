from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dstts.tools.segment.cuts import FRAME_SECONDS, LONGEST_PAUSE, MARGIN, Activity, Limits, choose_cuts

LIMITS = Limits(shortest=1, longest=11, pause=0.12)


def activity(*seconds):
    """Build a voice activity result from durations that alternate between a pause and speech."""
    frames = [round(each / FRAME_SECONDS) for each in seconds]
    speech = (np.arange(len(frames)) % 2).repeat(frames).astype(np.float32)
    return Activity(speech, speech.copy(), len(speech) * FRAME_SECONDS)


def cuts(*seconds):
    return [(round(span.start), round(span.end), span.problem[:15]) for span in choose_cuts(activity(*seconds), LIMITS)]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([0, 0.03, 0.1, 0.13, 0.3, 0.6, 1.4, 2, 5, 10.8, 13]), min_size=1, max_size=40))
def test_no_cut_lies_in_speech_and_all_speech_is_accounted_for(seconds):
    heard = activity(*seconds)
    spans = choose_cuts(heard, LIMITS)
    assert all(LIMITS.shortest <= span.end - span.start <= LIMITS.longest for span in spans if not span.problem)
    edges = [0, *(time for span in spans for time in span[:2]), heard.seconds]
    assert edges == sorted(edges)
    assert all(end - start <= LONGEST_PAUSE for start, end in zip(edges[::2], edges[1::2], strict=True))

    spoken = heard.speech.nonzero()[0] * FRAME_SECONDS
    covering = [span for span in spans if "no speech" not in span.problem]
    assert sum(((span.start <= spoken) & (spoken + 0.03 <= span.end)).sum() for span in covering) == len(spoken)
    for before, after in pairwise(covering):
        pause = spoken[spoken >= after.start].min() - spoken[spoken < before.end].max() - FRAME_SECONDS
        assert pause >= LIMITS.pause


def test_the_longest_pause_is_preferred_to_the_last_one_that_fits():
    assert cuts(0, 4, 0.35, 5, 0.15, 4) == [(0, 4, ""), (4, 14, "")]


def test_a_short_pause_is_cut_only_when_the_clip_would_be_too_long():
    assert cuts(0, 5, 0.2, 5) == [(0, 10, "")]
    assert cuts(0, 6, 0.2, 6) == [(0, 6, ""), (6, 12, "")]


def test_a_short_phrase_joins_a_neighbour_if_it_can():
    assert cuts(0, 0.4, 0.8, 4, 0.8, 4) == [(0, 5, ""), (6, 10, "")]
    assert cuts(0, 0.4, 3, 4) == [(0, 1, "it lasts only 0"), (1, 3, "no speech was f"), (3, 7, "")]


def test_speech_without_a_pause_is_left_out_whole_and_its_neighbours_stay():
    assert cuts(0, 3, 0.2, 7, 0.06, 7, 0.2, 3) == [(0, 3, ""), (3, 17, "it has no pause"), (17, 20, "")]


def test_a_short_pause_is_cut_where_it_is_quietest_and_a_long_one_is_trimmed():
    heard = activity(0, 8, 0.192, 8, 0.96, 8)
    heard.power[250:256] = [0.5, 0.4, 0.3, 0.2, 0.1, 0.5]
    first, second, third = choose_cuts(heard, LIMITS)
    assert first.end == second.start == pytest.approx(254.5 * FRAME_SECONDS)
    assert third.start - second.end == pytest.approx(0.96 - 2 * MARGIN)

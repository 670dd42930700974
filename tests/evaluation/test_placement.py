"""Test that an evaluation moves to the CPU. The meta device stands in for a GPU that is out of memory."""

import pytest
import torch

from dstts.config.evaluation import Evaluate
from dstts.evaluation.scorer import Placement, Scorer


def attempt(place, tried):
    tried.append((place.scorer.device.type, place.scorer))
    if place.scorer.device.type != "cpu":
        raise torch.OutOfMemoryError("CUDA out of memory.")
    return "scores"


def test_an_evaluation_that_does_not_fit_the_gpu_is_done_on_the_cpu_with_new_scoring_models():
    place = Placement(Scorer(Evaluate(), torch.device("meta")), 1000, 8)
    tried = []
    assert place.run(lambda: attempt(place, tried)) == "scores"
    (first, gpu_scorer), (second, cpu_scorer) = tried
    assert (first, second, place.moved) == ("meta", "cpu", True)
    assert cpu_scorer is not gpu_scorer


def test_a_model_that_would_not_fit_the_host_either_is_not_tried_there():
    place = Placement(Scorer(Evaluate(), torch.device("meta")), 2**60, 1)
    tried = []
    with pytest.raises(torch.OutOfMemoryError):
        place.run(lambda: attempt(place, tried))
    assert len(tried) == 1

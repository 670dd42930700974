import pytest

from dstts.errors import UserError
from dstts.storage.checkpoint import Position
from dstts.trainer.sampler import ClipStream
from dstts.trainer.schedule import plan_phases
from tests.support import toy

STREAM = ClipStream([2.0] * 10, seed=0)


def planned_phases(phases, position=None):
    return plan_phases(toy.config("run", phases), STREAM, position or Position())


def test_phases_in_steps_and_epochs_follow_each_other():
    planned = planned_phases([{"steps": 3}, {"steps": None, "epochs": 2, "batch": {"seconds": 7}}, {"steps": 1}])
    assert [(phase.steps_before, phase.steps) for phase in planned] == [(0, 3), (3, 7), (10, 1)]


def test_resuming_inside_a_phase_in_epochs_keeps_its_length():
    phases = [{"steps": 3}, {"steps": None, "epochs": 2, "batch": {"clips": 3}}]
    position = Position(step=5, cursor=21, phase_steps=[("toy", 3), ("toy", 2)], phase_cursor=15)
    assert (
        [phase.steps for phase in planned_phases(phases, position)]
        == [phase.steps for phase in planned_phases(phases)]
        == [3, 7]
    )


@pytest.mark.parametrize(
    ("phases", "message"),
    [
        ([{"name": "other"}, {}], "has been through the phases toy, toy"),
        ([{"steps": 9}, {}], "left that phase after 3"),
    ],
)
def test_rewriting_a_runs_past_is_refused(phases, message):
    with pytest.raises(UserError, match=message):
        planned_phases(phases, Position(step=4, cursor=20, phase_steps=[("toy", 3), ("toy", 1)]))


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("constant", [1, 1, 1, 1, 1, 1]),
        ({"kind": "linear", "warmup": 2}, [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ({"kind": "cosine", "hold": 0.5, "floor": 0.2}, [1, 1, 1, 1, 0.8, 0.4]),
    ],
)
def test_each_phase_has_its_own_rate_schedule(schedule, shares):
    _, phase = planned_phases([{"steps": 10}, {"steps": 6, "lr": {"front": 2.0}, "schedule": schedule}])
    assert [phase.lr("front", step) for step in range(11, 17)] == pytest.approx([2 * share for share in shares])


def test_a_loss_waits_and_then_ramps_up():
    _, phase = planned_phases(
        [{"steps": 10}, {"steps": 6, "losses": {"late": {"weight": 4, "start": 2, "warmup": 2}, "now": 3}}]
    )
    assert [phase.loss_weight("late", step) for step in range(11, 17)] == [0, 0, 2, 4, 4, 4]
    assert phase.loss_weight("now", 11) == 3


def test_noam_counts_from_the_first_step_of_the_run():
    noam = {"steps": 8, "lr": 1.0, "schedule": {"kind": "noam", "warmup": 4}}
    first, second = planned_phases([noam, noam])
    component = next(iter(first.config.lr))
    assert [first.lr(component, 1), first.lr(component, 4), second.lr(component, 16)] == [0.25, 1, 0.5]

"""Test the worker processes that load batches. test_faults.py tests them under real ranks."""

import multiprocessing
import os
import signal
import time
from itertools import count, islice

import psutil
import pytest
import torch

from dstts.config.data import Data
from dstts.errors import UserError
from dstts.storage import run_lock
from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.cluster.stopping import SIGNALS
from dstts.trainer.packing import flatten_batch, unflatten_batch
from dstts.trainer.workers import default_workers, in_workers
from tests.support import toy
from tests.support.ranks import wait_until

CPU = torch.device("cpu")


def large(number):
    """Yield items that are each larger than a socket's buffer."""
    return ((os.getpid(), torch.full((3 << 20,), index)) for index in count(number, 2))


def test_tensors_of_any_kind_come_out_of_one_buffer_as_they_went_in():
    grid = torch.arange(12).view(3, 4)
    tensors = [grid.T, grid[1:, 2], grid[:1, 2], grid[0, 0].expand(3), torch.tensor([True, False, True]), grid[:0]]
    tensors += [torch.tensor(0.5), torch.randn(5).bfloat16(), torch.randn(2, dtype=torch.complex64)]
    outline, pieces = flatten_batch(toy.Batch(tensors, None, {"name": "kept"}))
    batch = unflatten_batch(outline, buffer := torch.cat(pieces), CPU)
    torch.testing.assert_close(batch.x, tensors, rtol=0, atol=0)
    assert batch.handed_on == {"name": "kept"}
    assert {(each.data_ptr() - buffer.data_ptr()) % 256 for each in batch.x if each.numel()} == {0}

    product = batch.x[6] * (weight := torch.ones((), requires_grad=True))
    batch.x[0].zero_()
    assert torch.autograd.grad(product, weight) == (0.5,)


def test_items_come_in_order_whatever_signals_reach_the_workers_and_no_process_is_left():
    with in_workers(large, 2, CPU) as items:
        workers = [pid for pid, _ in islice(items, 2)]
        for pid in workers:
            for number in SIGNALS:
                os.kill(pid, number)
        for index, (pid, tensor) in enumerate(islice(items, 6), 2):
            assert pid == workers[index % 2] != os.getpid()
            assert tensor.eq(index).all()
    assert not any(map(psutil.pid_exists, workers))


def test_all_workers_load_at_the_same_time():
    together = multiprocessing.get_context("fork").Barrier(3, timeout=60)
    with in_workers(lambda number: ((together.wait(), item) for item in large(number)), 3, CPU) as items:
        assert sorted(arrival for arrival, _ in islice(items, 6)) == [0, 0, 1, 1, 2, 2]


def test_a_worker_that_dies_is_reported():
    with in_workers(large, 2, CPU) as items:
        os.kill(next(items)[0], signal.SIGKILL)
        with pytest.raises(UserError, match=r"has died on .* \(Killed\).* lower data.workers"):
            list(islice(items, 6))


def test_a_workers_error_is_raised_in_its_turn_with_its_traceback():
    with in_workers(lambda number: (1 / (3 - index) for index in count(number, 2)), 2, CPU) as items:
        assert list(islice(items, 3)) == [1 / 3, 1 / 2, 1]
        with pytest.raises(RuntimeError, match="met ZeroDivisionError") as caught:
            next(items)
    assert "test_workers.py" in caught.value.__notes__[0]


def _killed_while_its_workers_hang(run_dir):
    def work(number):
        yield os.getpid()
        time.sleep(60)

    with run_lock.owning(run_dir), in_workers(work, 2, CPU) as items:
        (run_dir / "workers").write_text(f"{next(items)} {next(items)}")
        os.kill(os.getpid(), signal.SIGKILL)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_workers_of_a_killed_rank_end_and_free_its_lock(tmp_path):
    started = time.monotonic()
    (
        rank := multiprocessing.get_context("fork").Process(target=_killed_while_its_workers_hang, args=[tmp_path])
    ).start()
    rank.join()
    first, second = map(int, (tmp_path / "workers").read_text().split())
    wait_until(lambda: has_ended(first) and has_ended(second) and not run_lock.in_use(tmp_path))
    assert rank.exitcode == -signal.SIGKILL
    assert time.monotonic() - started < 60, "they ended only when their work did"


@pytest.mark.parametrize(
    ("device", "cores", "bound_to", "nodes", "expected"),
    [
        ("cpu", 64, 64, "a", 0),
        ("cuda", 1, 1, "a", 1),
        ("cuda", 16, 16, "aaaab", 3),
        ("cuda", 128, 4, "aaaaaaaa", 3),
        ("cuda", 224, 224, "aaaaaaaa", 8),
    ],
)
def test_a_rank_on_a_gpu_has_a_worker_for_each_further_core(monkeypatch, device, cores, bound_to, nodes, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(bound_to)), raising=False)
    assert default_workers(Ranks(0, tuple(nodes), torch.device(device))) == expected


@pytest.mark.parametrize("workers", [-1, 1.5, "many"])
def test_a_number_of_workers_that_is_none_is_refused(workers):
    with pytest.raises(ValueError, match="give a whole number from 0 on, or `auto`"):
        Data(train="clips", workers=workers)

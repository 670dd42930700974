"""Test training through the real launchers, with every host on loopback."""

import os
import signal
import subprocess
from contextlib import ExitStack

import psutil
import pytest

from dstts import run
from dstts.api.plain_loop import plain_loop
from dstts.api.testing import assert_matches_plain_loop, recipe_of, releasing_zero3
from dstts.storage import run_lock
from dstts.storage.checkpoint import newest_checkpoint, saved_steps
from dstts.tools.export import export_run
from dstts.trainer.cluster.ranks import SharedError
from dstts.trainer.cluster.supervision import supervise
from tests.support import toy, toy_run, upstream, xtts
from tests.support.commands import CHECKOUT, TRAIN, command, started
from tests.support.ranks import free_port, run_ranks, wait_until
from tests.support.results import metrics

pytestmark = pytest.mark.cluster
ENDLESS = [{"name": "pretrain", "steps": 100_000}]


def train_in_the_nodes_folder(nodes, path):
    os.chdir(nodes[int(os.environ["CROSS_RANK"])])
    run.main(["--config", str(path)])


def test_two_unequal_nodes_with_their_own_folders_train_resume_and_export(tmp_path, dataset):
    keys = xtts.COMPARABLE | {"deepspeed": releasing_zero3(tmp_path), "run_dir": "run"}
    path = xtts.write_config(tmp_path, dataset, **keys)
    nodes = [tmp_path / "a", tmp_path / "b"]
    (tmp_path / "hostfile").write_text("127.0.0.1 slots=1\n127.0.0.2 slots=2\n")
    options = ["--hostfile", tmp_path / "hostfile", "--no_ssh", "--master_addr=127.0.0.1", "--master_port", free_port()]
    with ExitStack() as stack:
        launchers = []
        for index, node in enumerate(nodes):
            node.mkdir()
            line = ["deepspeed", *options, "--node_rank", index, TRAIN, "--config", path, "phases.4.steps=1"]
            launchers.append(stack.enter_context(started(*line, log=node / "output", cwd=node)))
        assert [each.wait(600) for each in launchers] == [0, 0], (nodes[0] / "output").read_text()
    assert "3 cpu rank(s) on 2 nodes" in (nodes[0] / "output").read_text()
    assert "resuming from" in run_ranks([1, 2], train_in_the_nodes_folder, nodes, path).output

    expected = plain_loop(*recipe_of(path, f"run_dir={tmp_path / 'plain'}"))
    for node in nodes:
        assert_matches_plain_loop(node / "run", expected, loss_tolerance=1e-4, update_tolerance=5e-3)
        assert export_run(node / "run", node / "voice").step == 11
    assert len({(node / "voice/model.safetensors").read_bytes() for node in nodes}) == 1
    command("python", nodes[1] / "run/step-11/gpt/zero_to_fp32.py", nodes[1] / "run/step-11/gpt", tmp_path / "whole")


def ctrl_c(launcher, run_dir):
    os.killpg(launcher.pid, signal.SIGINT)


def stop_command(launcher, run_dir):
    assert "it has stopped" in command("dstts", "stop", run_dir)
    assert saved_steps(run_dir), "it returned before the save"


@pytest.mark.parametrize(
    ("program", "act", "status", "message"),
    [
        ("dstts", ctrl_c, 130, "by SIGINT"),
        ("dstts", lambda launcher, _: launcher.terminate(), 143, "by SIGTERM"),
        ("dstts", stop_command, 0, "by `dstts stop`"),
        ("deepspeed", lambda launcher, _: launcher.kill(), -9, "because its launcher has ended"),
    ],
)
def test_stopping_saves_the_last_step_and_leaves_no_process(tmp_path, dataset, program, act, status, message):
    path = xtts.write_config(tmp_path, dataset, phases=ENDLESS, data={"workers": 2})
    run_dir = tmp_path / "run"
    options = ["train", "--ranks", 2] if program == "dstts" else ["--num_gpus", 2, "--master_port", free_port(), TRAIN]
    with started(program, *options, "--config", path, log=tmp_path / "output") as launcher:
        log = run_dir / "metrics.jsonl"
        wait_until(lambda: launcher.poll() is not None or (log.exists() and log.read_text().count("\n") >= 3))
        family = psutil.Process(launcher.pid).children(recursive=True)
        act(launcher, run_dir)
        assert launcher.wait(60) == status
        wait_until(lambda: all(gone(process) for process in family))

    output = (tmp_path / "output").read_text()
    last = metrics(run_dir)[-1]["step"]
    assert output.count(f"stopped {message}. Step {last} is saved.") == 1, output
    assert "Traceback" not in output
    assert newest_checkpoint(run_dir).manifest.position.step == last
    assert not run_lock.in_use(run_dir)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_accelerate_starts_styletts2_from_its_own_config_on_three_ranks(tmp_path, dataset):
    path = upstream.write_config(tmp_path, dataset, epochs=3, batch_size=8, loss_params={"joint_epoch": 2})
    options = ["--multi_gpu", "--num_processes=3", "--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    small = ["model.preset=tiny", "trial=false", "evaluate.speak=false", "report=false"]
    assert "3 cpu rank(s)" in command("accelerate", "launch", *options, TRAIN, "--config_path", path, *small)
    steps = [line for line in metrics(tmp_path / "run") if "clips" in line]
    assert [line["phase"] for line in steps] == ["stage2", "diffusion", "slm_adversarial"]
    assert steps[-1]["loss/slm_adversarial"] > 0


def as_slurm_task(arguments):
    task = {"SLURM_PROCID": "RANK", "SLURM_LOCALID": "LOCAL_RANK", "SLURM_STEP_NUM_TASKS": "WORLD_SIZE"}
    os.environ.update({slurms: os.environ.pop(ours) for slurms, ours in task.items()})
    os.environ.update(SLURM_NODEID=os.environ.pop("CROSS_RANK"), SLURM_JOB_ID="7", SLURM_STEP_NUM_NODES="2")
    os.environ["SLURM_STEP_NODELIST"] = "127.0.0.[1-2]"
    del os.environ["MASTER_ADDR"]
    run.main(arguments)


def test_ranks_meet_by_slurms_variables(tmp_path, dataset):
    path = xtts.write_config(tmp_path, dataset, phases=[{"name": "pretrain", "steps": 1}])
    assert "2 cpu rank(s) on 2 nodes" in run_ranks([1, 1], as_slurm_task, ["--config", str(path)]).output
    assert saved_steps(tmp_path / "run") == [1]


def train_for_a_job_script(variables, config, fault):
    os.environ.update(variables)
    toy_run.train(config, fault)


@pytest.mark.parametrize(
    ("kind", "step", "status", "requeues"),
    [
        ("SIGUSR1", 2, 143, True),  # srun's SIGTERM can reach a rank that is still exiting.
        ("SIGUSR1", "trial", 138, True),
        ("SIGUSR1", 3, 0, False),  # The run finishes all the same.
        ("SIGTERM", 2, 143, False),
        ("bug", 2, 1, False),
    ],
)
def test_the_slurm_script_requeues_only_after_the_warning(tmp_path, kind, step, status, requeues):
    """Run the job script with a stand-in for srun, which passes its environment to real ranks and returns a status."""
    for name, body in {"srun": "env | grep ^DSTTS_REQ; read status; exit $status", "scontrol": 'echo "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    line = ["bash", CHECKOUT / "launch/slurm.sbatch", "run.yaml"]
    pipe = subprocess.PIPE
    with subprocess.Popen(line, cwd=tmp_path, env=environment, stdin=pipe, stdout=pipe, text=True) as script:
        variables = dict([script.stdout.readline().strip().split("=", 1)])
        config = toy.config(tmp_path / "run", [{}], trial=step == "trial")
        run_ranks(2, train_for_a_job_script, variables, config, toy_run.Fault(kind, (step,)), check=False)
        output, _ = script.communicate(f"{status}\n", timeout=60)
    assert (script.returncode, output) == (status, "requeue 7\n" * requeues)
    assert not list(tmp_path.glob(".requeue*"))


def fail_to_save_after_the_warning(path):
    def work(context):
        with context.watchdog.unsaved_work(True):
            os.kill(os.getpid(), signal.SIGUSR1)
            wait_until(lambda: context.watchdog.stops.cause)
            assert path.read_text()
            raise SharedError("the disk is full.")

    os.environ["DSTTS_REQUEUE_FILE"] = str(path)
    supervise(work)


def test_an_error_after_the_warning_is_not_requeued(tmp_path):
    assert run_ranks(1, fail_to_save_after_the_warning, tmp_path / "requeue", check=False).statuses == [2]
    assert not (tmp_path / "requeue").read_text()


def test_the_doctor_runs_an_all_reduce():
    output = command("dstts", "doctor")
    assert "an all-reduce over 2 cpu rank(s) gave the right sum" in output
    assert output.endswith("ready to train\n")

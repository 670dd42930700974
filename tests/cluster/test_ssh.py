"""Test launching from a hostfile over pdsh, against a private sshd on loopback."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support import xtts
from tests.support.commands import ON_CPU, TRAIN, command
from tests.support.ranks import free_port, wait_until
from tests.support.results import values

SSHD = shutil.which("sshd", path="/usr/sbin")
pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(
        not (SSHD and shutil.which("pdsh") and os.environ.get("DSTTS_TEST_SSH")),
        reason="needs openssh-server, pdsh and DSTTS_TEST_SSH=1",
    ),
]


@pytest.fixture
def environment(tmp_path):
    """Yield environment variables under which `ssh` reaches the private server and nothing else."""
    port = free_port()
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nListenAddress 127.0.0.2:{port}\nHostKey {tmp_path}/host_key\n"
        f"AuthorizedKeysFile {tmp_path}/user_key.pub\nPasswordAuthentication no\nStrictModes no\nPidFile none\n"
    )
    (tmp_path / "ssh_config").write_text(
        f"Port {port}\nIdentityFile {tmp_path}/user_key\nIdentitiesOnly yes\nStrictHostKeyChecking no\n"
        f"UserKnownHostsFile {tmp_path}/known_hosts\nLogLevel ERROR\n"
    )
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/ssh_config "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    variables = ON_CPU | {"OMP_NUM_THREADS": 1, "CUDA_VISIBLE_DEVICES": -1}
    (tmp_path / ".deepspeed_env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    Path("/run/sshd").mkdir(exist_ok=True)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([SSHD, "-D", "-f", tmp_path / "sshd_config"]) as server:
        try:
            wait_until(listening)
            yield ON_CPU | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        finally:
            server.terminate()


def test_the_doctor_and_both_ways_to_train(tmp_path, dataset, environment):
    path = xtts.write_config(tmp_path, dataset, phases=[{"name": "pretrain", "steps": 1}])
    (tmp_path / "plain").write_text("127.0.0.1 slots=1\n127.0.0.2 slots=1\n")
    (tmp_path / "typed").write_bytes("127.0.0.1 Slots = 1\r\n127.0.0.2 Slots = 1\r\n".encode("utf-16"))

    def on_hosts(*line):
        return command(*line, cwd=tmp_path, env=environment)

    examined = on_hosts("dstts", "doctor", "--hostfile=typed", "--master-port", free_port())
    assert "127.0.0.2: Python" in examined
    assert "an all-reduce over 2 cpu rank(s) gave the right sum" in examined

    options = ["--hostfile=plain", "--master_addr=127.0.0.1", "--master_port", free_port()]
    assert "on 2 nodes" in on_hosts("deepspeed", *options, TRAIN, "--config", path)
    options = ["--hostfile=typed", "--master-port", free_port()]
    assert "resuming from" in on_hosts("dstts", "train", *options, "--config", path, "phases.0.steps=2")
    assert len(values(tmp_path / "run", "loss")) == 2

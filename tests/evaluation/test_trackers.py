"""Test the trackers by reading back what the real wandb and TensorBoard clients wrote."""

import json
import os
import pty
import socket
import struct
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

from dstts import run
from dstts.console import Console
from dstts.evaluation import trackers
from tests.support import toy, xtts
from tests.support.ranks import free_port, run_ranks
from tests.support.results import metrics

BLOCK = 32768
HEADER = 7


def wandb_records(path):
    """Read wandb's run file, which is a header followed by a LevelDB log whose records may span blocks."""
    content = path.read_bytes()
    at = HEADER
    pending = b""
    while at + HEADER <= len(content):
        if (room := BLOCK - at % BLOCK) < HEADER:
            at += room
            continue
        _, size, kind = struct.unpack_from("<IHB", content, at)
        pending = pending + content[at + HEADER : at + HEADER + size]
        at = at + HEADER + size
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(pending)
            pending = b""


def test_wandb_gets_one_run_across_a_resume_with_its_config_scalars_and_media(watched):
    records = [r for path in sorted(watched.glob("wandb/offline-run-*/*.wandb")) for r in wandb_records(path)]
    starts = [record.run for record in records if record.HasField("run")]
    assert len(starts) == 2
    assert {(start.run_id, start.project) for start in starts} == {
        ((watched / "wandb-id.txt").read_text()[:-1], "voices")
    }
    assert {item.key: item.value_json for item in starts[0].config.update}["family"] == '"xtts"'
    assert {item.key: json.loads(item.value_json) for item in starts[0].config.update}["run_dir"] == f"…/{watched.name}"
    sent = [record for record in records if record.WhichOneof("record_type") in ("run", "config", "environment")]
    assert not [record for record in sent if str(watched.parent.parent) in str(record) or sys.prefix in str(record)]

    rows = [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    for name in ("loss/codes", "eval/wer"):
        logged = [(line["step"], line[name]) for line in metrics(watched) if name in line]
        assert [(row["step"], row[name]) for row in rows if name in row] == logged
    for prefix, ending in (("audio/", "mp3"), ("pictures/", "png")):
        assert [row["step"] for row in rows if any(key.startswith(prefix) for key in row)] == [4, 6, 8]
        assert list(watched.glob(f"wandb/offline-run-*/files/media/**/*.{ending}"))


def track_on_a_terminal_without_a_login(folder):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        del os.environ[name]
    nowhere = f"http://127.0.0.1:{free_port()}"
    os.environ.update(HOME=str(folder), NETRC=str(folder / "netrc"), TERM="xterm", WANDB_BASE_URL=nowhere)
    console = Console(visible=True)
    (_, terminal) = pty.openpty()
    sys.stdin = os.fdopen(terminal)
    sys.stderr = os.fdopen(os.dup(terminal), "w")
    trackers.SECONDS_TO_FINISH = 60
    trackers.Trackers(toy.config(folder, trackers={"wandb": {"project": "voices"}}), 0, console).close(failed=False)


def test_without_a_login_wandb_gives_up_its_prompt_and_the_run_says_so(tmp_path):
    output = run_ranks(1, track_on_a_terminal_without_a_login, tmp_path).output
    assert "the run goes on without wandb: it has no login" in output


def test_tensorboard_gets_scalars_audio_and_pictures(watched):
    events = EventAccumulator(str(watched / "tensorboard")).Reload()
    logged = {line["step"]: line["loss/codes"] for line in metrics(watched) if "loss/codes" in line}
    assert {event.step: event.value for event in events.Scalars("loss/codes")} == pytest.approx(logged)
    config = events.Tensors("config/text_summary")[0].tensor_proto.string_val[0].decode()
    assert f"run_dir: …/{watched.name}" in config
    assert str(watched.parent.parent) not in config
    sound, picture = (next(tag for tag in events.Tags()[kind] if "/yours" in tag) for kind in ("audio", "images"))
    assert (
        [event.step for event in events.Audio(sound)] == [event.step for event in events.Images(picture)] == [4, 6, 8]
    )


def train_and_list_connections(path):
    reached = []
    sys.addaudithook(
        lambda event, details: event in ("socket.connect", "socket.getaddrinfo") and reached.append(repr(details))
    )
    socket.getaddrinfo("127.0.0.1", 0)
    run.main(["--config", str(path)])
    (path.parent / "reached").write_text(json.dumps(reached))


def test_unasked_a_run_evaluates_and_reports_but_reaches_nothing_outside(tmp_path, dataset):
    phases = [{"name": "pretrain", "steps": 1}]
    path = xtts.write_config(tmp_path, dataset, phases=phases, evaluate={"speak": True}, report=True)
    run_ranks(1, train_and_list_connections, path)
    assert {"127.0.0.1" in each for each in json.loads((tmp_path / "reached").read_text())} == {True}
    assert "<audio" in (tmp_path / "run/report.html").read_text()
    assert not {"wandb", "tensorboard"} & {each.name for each in (tmp_path / "run").iterdir()}

"""Train on a disk that fills up. `test_a_full_disk` runs this script in a mount namespace of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

from dstts.storage.checkpoint import newest_checkpoint, saved_steps
from tests.support import xtts
from tests.support.results import assert_same_checkpoint


def size_of(run_dir):
    return sum({file.stat().st_ino: file.stat().st_size for file in run_dir.rglob("*")}.values())


def main(folder):
    keys = {"phases": [{"name": "pretrain", "steps": 3}], "save": {"every": 1}}
    path = xtts.write_config(folder, xtts.write_dataset(folder / "data"), **keys)
    xtts.train(path, ranks=2)
    whole = size_of(folder / "run")
    last = size_of(folder / "run/step-3/gpt")
    (disk := folder / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={whole // 2}", "none", disk], check=True)

    def train_with(size, *overrides):
        subprocess.run(["mount", "-o", f"remount,size={int(size)}", disk], check=True)
        outcome = xtts.train(path, f"run_dir={disk / 'run'}", *overrides, ranks=2, check=False)
        assert "Traceback" not in outcome.output, outcome.output
        return outcome

    refused = train_with(whole / 2)
    assert "free, and the checkpoints need" in refused.errors()[0], refused.output
    assert saved_steps(disk / "run") == []

    # It fills up in one of dstts's own files, and then in DeepSpeed's.
    for size, saved in [((whole - last) * 0.6, [1]), (whole - last / 2, [1, 2])]:
        full = train_with(size, "save.check_space=false")
        assert full.statuses == [2, 2], full.output
        assert f"cannot write to {disk}" in full.errors()[0], full.output
        assert saved_steps(disk / "run") == saved
        assert shutil.disk_usage(disk).free > 0, "the draft was left behind"

    assert train_with(1.2 * whole).statuses == [0, 0]
    assert_same_checkpoint(newest_checkpoint(disk / "run"), newest_checkpoint(folder / "run"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

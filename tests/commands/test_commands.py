"""Test the real launchers and the `dstts` command in subprocesses."""

from statistics import mean

import pytest
import soundfile

from dstts.cli import app
from tests.support import xtts
from tests.support.commands import TRAIN, command, deepspeed
from tests.support.ranks import free_port
from tests.support.results import metrics, values


def test_help_needs_no_heavy_import():
    script = (
        "import sys, dstts.cli; [dstts.cli.app([name, '--help'], standalone_mode=False) for name in ('init', 'export')]"
        "; print('imported:', *sorted({'torch', 'numpy', 'deepspeed', 'transformers'} & set(sys.modules)))"
    )
    output = command("python", "-c", script)
    assert output.strip().endswith("imported:")
    assert {"--all-phases", "--lora", "--no-lora", "--language-as"} <= set(output.split())
    names = {"segment", "check", "init", "plan", "doctor", "bench", "train", "stop", "export", "speak", "demo"}
    assert names <= set(command("dstts", "--help").split())


def test_dstts_train_shows_one_display_and_keeps_deepspeeds_chatter_in_a_log(tmp_path, dataset):
    path = xtts.write_config(tmp_path, dataset)
    # An empty PATH has no compiler and no ninja.
    env = {"CUDA_VISIBLE_DEVICES": "", "PATH": "", "TORCH_EXTENSIONS_DIR": str(tmp_path / "built")}
    lines = command("dstts", "train", "--config", path, "--ranks", 2, "seed=3", env=env).splitlines()

    assert len(lines) == len(set(lines))
    assert sum("left" in line for line in lines) >= 4
    assert not any("[INFO]" in line or "[WARNING]" in line or "Warning" in line for line in lines)
    assert "accelerator" in (tmp_path / "run/logs/rank-1.log").read_text()
    steps = [line for line in metrics(tmp_path / "run") if "loss/codec" in line or "loss/codes" in line]
    assert [(line["step"], line["phase"]) for line in steps] == [(n + 1, xtts.PHASES[n // 2]) for n in range(8)]
    assert all(line["audio_seconds"] > 0 and line["step_seconds"] > 0 for line in steps)


@pytest.mark.slow
def test_torchrun_and_plain_python_share_one_run(tmp_path, dataset):
    path = xtts.write_config(tmp_path, dataset, phases=[{"name": "codec", "steps": 1}])
    command(
        "torchrun",
        "--nproc_per_node=2",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
        TRAIN,
        "--config_path",
        path,
    )
    assert "resuming from" in command("python", TRAIN, "--config", path, "phases.0.steps=2")
    assert len(values(tmp_path / "run", "loss")) == 2


@pytest.mark.slow
def test_deepspeeds_launcher_shows_a_mistake_once(tmp_path, dataset):
    output = deepspeed(2, "--config", xtts.write_config(tmp_path, dataset), "sed=1", status=2)
    assert output.count("Did you mean 'seed'?") == 1
    assert "Traceback" not in output


def test_speak_writes_a_file_for_each_line(tmp_path, exported):
    (tmp_path / "lines.txt").write_bytes("\ufeffred\r\n\r\nblue gold\r\n".encode())
    arguments = ["speak", exported, "--lines", tmp_path / "lines.txt", "--out", tmp_path / "out", "--voice", "bo"]
    app(list(map(str, arguments)), standalone_mode=False)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["0001.wav", "0002.wav"]


def test_a_commands_mistake_is_one_line(trained_run):
    output = command("dstts", "speak", trained_run, "--text", "red", "--out", "a.wav", "--speed", 9, status=2)
    assert output == "error: the speed must be between 0.25 and 4, not 9.0.\n"


def test_real_speech_trains_through_all_phases_and_the_export_speaks(tmp_path, test_data):
    schedule = {"warmup": 2}
    steps = zip(xtts.PHASES, (40, 24, 6, 6), strict=True)
    phases = [{"name": name, "steps": count, "schedule": schedule} for name, count in steps]
    path = xtts.write_config(tmp_path, test_data / "ljspeech32", phases=phases, deepspeed="zero2")
    deepspeed(2, "--config", path)

    for name in ("codec", "codes", "text", "alignment", "mel", "stft", "discriminator", "slm_discriminator"):
        curve = [step[name] for step in values(tmp_path / "run", "loss") if name in step]
        assert mean(curve[-3:]) < mean(curve[:3]), name
    voice = str(tmp_path / "voice")
    app(["export", str(tmp_path / "run"), "--out", voice], standalone_mode=False)
    app(["speak", voice, "--text", "Printing, in 2 senses.", "--out", str(tmp_path / "a.wav")], standalone_mode=False)
    assert soundfile.read(tmp_path / "a.wav")[0].std() > 1e-3

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

import dstts
from dstts.cli import app
from dstts.families.xtts.bases import BASES
from dstts.storage.checkpoint import newest_checkpoint
from dstts.storage.tensors import submodule_tensors
from dstts.tools.export import export_run
from tests.support import xtts
from tests.support.results import metrics

pytestmark = pytest.mark.filterwarnings("ignore:the model did not stop")  # It has had only a few steps.


@pytest.mark.parametrize(
    ("deepspeed", "ranks", "precision"),
    [pytest.param("zero2", 3, "fp32", marks=pytest.mark.slow), ("zero3", 2, "bf16")],
)
def test_deepspeeds_own_converter_gives_the_exports_numbers(tmp_path, dataset, deepspeed, ranks, precision):
    phases = [{"name": "pretrain", "steps": 2, "freeze": ["vocoder", "aligner"]}]
    xtts.train(
        xtts.write_config(tmp_path, dataset, phases=phases, deepspeed=deepspeed, precision=precision), ranks=ranks
    )
    export_run(tmp_path / "run", tmp_path / "export")
    native = tmp_path / "run/step-2/gpt"
    command = [sys.executable, native / "zero_to_fp32.py", native, tmp_path / "theirs", "--safe_serialization"]
    subprocess.run(command, check=True, capture_output=True)

    ours = load_file(tmp_path / "export/model.safetensors")
    assert {tensor.dtype for tensor in ours.values() if tensor.is_floating_point()} == {torch.float32}
    torch.testing.assert_close(
        submodule_tensors("gpt", ours), load_file(tmp_path / "theirs/model.safetensors"), rtol=0, atol=0
    )


def test_one_checkpoint_is_enough_to_export(tmp_path, trained_run, exported):
    alone = shutil.copytree(trained_run / "step-8", tmp_path / "alone", ignore=shutil.ignore_patterns("gpt", "slm"))
    assert export_run(alone, tmp_path / "export").step == 8
    for file in exported.iterdir():
        assert (tmp_path / "export" / file.name).read_bytes() == file.read_bytes()
    assert str(trained_run.parent) not in (exported / "config.json").read_text()


def test_an_earlier_step_can_be_exported_over_an_earlier_export(tmp_path, trained_run):
    for step in (8, 1):
        export_run(trained_run, tmp_path / "export", step)
    assert json.loads((tmp_path / "export/config.json").read_text())["step"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["export"]
    with pytest.raises(dstts.UserError, match=r"no checkpoint at step 9\. It has: 1, 2, 3"):
        export_run(trained_run, tmp_path / "export", 9)


@pytest.mark.parametrize("name", ["notes.txt", "config.json"])
def test_export_never_overwrites_other_files(tmp_path, trained_run, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(dstts.UserError, match="is no dstts export"):
        export_run(trained_run, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_damaged_checkpoint_is_named(tmp_path, trained_run):
    copy = shutil.copytree(trained_run / "step-8", tmp_path / "step-8")
    content = bytearray((copy / "weights/gpt.safetensors").read_bytes())
    content[-1] ^= 1
    (copy / "weights/gpt.safetensors").write_bytes(content)
    with pytest.raises(dstts.UserError, match=r"weights/gpt\.safetensors is missing or damaged"):
        export_run(tmp_path, tmp_path / "export")


def test_export_falls_back_from_a_truncated_checkpoint_with_a_warning(tmp_path, trained_run):
    for step in (7, 8):
        shutil.copytree(trained_run / f"step-{step}", tmp_path / f"step-{step}")
    os.truncate(tmp_path / "step-8/weights/gpt.safetensors", 100)
    with pytest.warns(UserWarning, match="missing or damaged. Step 7 is used"):
        assert export_run(tmp_path, tmp_path / "export").step == 7


def test_the_best_step_is_of_the_last_phase_and_measures_the_vocoder_too(tmp_path, trained_run, capsys):
    lines = [line for line in metrics(trained_run) if "eval/codes" in line and line["phase"] == "slm_adversarial"]
    best = min(lines, key=lambda line: line["eval/codes"] + line["eval/mel"])
    app(["export", str(trained_run), "--step", "best", "--out", str(tmp_path / "export")], standalone_mode=False)
    assert (
        f"exported step {best['step']} to {tmp_path / 'export'}, from the slm_adversarial phase"
        in capsys.readouterr().out
    )
    assert newest_checkpoint(trained_run).manifest.position.best.value == best["eval/codes"] + best["eval/mel"]


def test_a_damaged_manifest_is_named_when_the_best_is_taken_from_an_older_one(tmp_path, trained_run):
    run = shutil.copytree(trained_run, tmp_path / "run")
    (run / "step-8/checkpoint.json").write_text("{")
    with pytest.warns(UserWarning, match="step-8.*The best up to step 7 is used"):
        assert export_run(run, tmp_path / "export", "best").step == 7


def test_an_export_is_updated_beside_the_files_that_it_has_gained(tmp_path, trained_run, exported):
    folder = shutil.copytree(exported, tmp_path / "published")
    (folder / ".git").mkdir()
    for name in ("README.md", ".git/HEAD", "old.bin"):
        (folder / name).write_text("mine")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"files": [*config["files"], "old.bin", "../outside"]}))
    (tmp_path / "outside").touch()
    export_run(trained_run, folder, 3)
    assert json.loads((folder / "config.json").read_text())["step"] == 3
    assert (folder / "README.md").read_text() == (folder / ".git/HEAD").read_text() == "mine"
    assert ((folder / "old.bin").exists(), (tmp_path / "outside").exists()) == (False, True)

    (folder / "config.json").write_text(json.dumps(config | {"files": []}))
    with pytest.raises(dstts.UserError, match="dstts did not make"):
        export_run(trained_run, folder)


def test_export_checks_every_name_and_shape(tmp_path, trained_run):
    copy = shutil.copytree(trained_run / "step-8", tmp_path / "step-8")
    manifest = json.loads((copy / "checkpoint.json").read_text())
    manifest["config"]["model"]["gpt"] |= {"layers": 3, "text_tokens": 300}
    (copy / "checkpoint.json").write_text(json.dumps(manifest))
    with pytest.raises(
        dstts.UserError, match=r"lacks gpt\.h\.2\..*text_embedding\.weight \(\[256, 32\], not \[300, 32\]"
    ):
        export_run(tmp_path, tmp_path / "export")


def test_newer_formats_ask_for_an_upgrade(tmp_path, trained_run, exported):
    for source, file, opener in (
        (exported, "config.json", dstts.load),
        (trained_run / "step-8", "checkpoint.json", lambda folder: newest_checkpoint(folder.parent)),
    ):
        copy = shutil.copytree(source, tmp_path / source.name)
        (copy / file).write_text(json.dumps(json.loads((copy / file).read_text()) | {"format_version": 99}))
        with pytest.raises(dstts.UserError, match=r"format version 99.*Upgrade dstts"):
            opener(copy)


def test_a_missing_tensor_in_an_export_is_named(tmp_path, exported):
    copy = shutil.copytree(exported, tmp_path / "copy")
    weights = load_file(exported / "model.safetensors")
    del weights["gpt.mel_head.bias"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(dstts.UserError, match=r"lacks gpt\.mel_head\.bias"):
        dstts.load(copy)


@pytest.mark.parametrize("name", ["voices.safetensors", "tokenizer.json"])
def test_a_damaged_file_in_an_export_is_refused(tmp_path, exported, name):
    copy = shutil.copytree(exported, tmp_path / "copy")
    (copy / name).write_bytes(b"\xff" * 20)
    with pytest.raises(dstts.UserError, match="is damaged"):
        dstts.load(copy)


def test_a_base_hands_on_its_sections_but_not_its_dropout(tmp_path, exported):
    copy = shutil.copytree(exported, tmp_path / "copy")
    config = json.loads((copy / "config.json").read_text())
    config["model"] |= {"dropout": 0.5, "decoding": {"top_k": 7}}
    (copy / "config.json").write_text(json.dumps(config))
    settings = BASES.settings({"base": str(copy)})
    assert (settings.dropout, settings.decoding.top_k) == (0.1, 7)


@pytest.fixture(scope="module")
def voice(tmp_path_factory, exported):
    """Load an export that was moved to another folder, and was made likelier to predict the stop code."""
    folder = shutil.copytree(exported, tmp_path_factory.mktemp("moved") / "voice")
    weights = load_file(exported / "model.safetensors")
    weights["gpt.mel_head.bias"][-1] = 2
    save_file(weights, folder / "model.safetensors")
    return dstts.load(folder, device="cpu")


def test_an_export_speaks_the_same_for_the_same_seed(tmp_path, voice):
    takes = [voice.speak("red green", temperature=1, seed=seed) for seed in (0, 0, 1)]
    assert np.array_equal(takes[0].audio, takes[1].audio)
    assert not np.array_equal(takes[0].audio, takes[2].audio)
    takes[0].save(tmp_path / "new/a.wav")
    audio, rate = soundfile.read(tmp_path / "new/a.wav")
    assert rate == voice.sample_rate == 16000
    np.testing.assert_allclose(audio, takes[0].audio, atol=1e-4)


def test_long_text_is_spoken_sentence_by_sentence(voice):
    one = voice.speak("Red green.").audio
    two = voice.speak("Blue.").audio
    assert np.array_equal(voice.speak("Red green. Blue.").audio, np.concatenate([one, np.zeros(7200), two]))


def test_a_voice_is_a_name_or_a_recording(voice, dataset):
    assert sorted(voice.voices) == ["ann", "bo", "solo"]
    sounds = [voice.speak("red", voice=who).audio.tobytes() for who in ("ann", "bo", dataset / "wavs/4.wav")]
    assert len(set(sounds)) == 3


def test_letters_that_the_model_lacks_are_reported(voice):
    with pytest.warns(UserWarning, match="no token for 'z'"):
        voice.speak("red z")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("red", {"voice": "anne"}, "Did you mean 'ann'"),
        ("red", {"voice": "gone.wav"}, "no recording at gone.wav"),
        ("red", {"language": "de"}, "does not speak 'de'"),
        ("red", {"temperature": -1}, "0 or more"),
        (" ... ", {}, "nothing that the model can pronounce"),
    ],
)
def test_bad_requests_name_their_cause(voice, text, options, message):
    with pytest.raises(dstts.UserError, match=message):
        voice.speak(text, **options)

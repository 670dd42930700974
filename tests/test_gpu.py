"""These need real GPUs, and skip without them."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import dstts
from dstts.api.plain_loop import computed, plain_loop
from dstts.api.testing import recipe_of, releasing_zero3
from dstts.nn.packing import Packing
from dstts.storage.checkpoint import newest_checkpoint
from dstts.tools.export import export_run
from dstts.trainer.batches import to_device
from dstts.trainer.perf.flops import FlopCounter
from dstts.trainer.sampler import draw
from tests.support import kokoro, llm, styletts2, tacotrons, xtts
from tests.support.commands import command, deepspeed
from tests.support.results import metrics, values
from tests.support.whisper import write_whisper

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:the model did not stop")]


def train_on_gpus(path, *overrides):
    output = deepspeed(min(2, torch.cuda.device_count()), "--config", path, *overrides, env={})
    assert "cuda rank" in output and "failed" not in output, output
    return output


def assert_losses(run_dir, expected, tolerance):
    assert values(run_dir, "loss") == [pytest.approx(step, rel=tolerance) for step in expected]


def assert_speaks(folder, **options):
    export_run(folder / "run", folder / "voice")
    audio = dstts.load(folder / "voice", device="cuda", **options).speak("red").audio
    assert len(audio) and np.isfinite(audio).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_fused_attention_over_packed_rows_agrees_with_the_cpu(dtype):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs an Ampere GPU or newer")
    packing = Packing.of([70, 1, 133])
    qkv = torch.randn(204, 3, 4, 64, requires_grad=True)
    fused = to_device(packing, torch.device("cuda")).variable_length(qkv.to("cuda", dtype)).float().cpu()
    results = [fused, packing.row_by_row(qkv)]
    torch.testing.assert_close(*results, atol=0.05, rtol=0.05)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), qkv) for result in results), atol=0.1, rtol=0.05)


def test_the_gpt_never_makes_the_host_wait(tmp_path, dataset):
    def flops(attention_dropout):
        model = {"attention_dropout": attention_dropout}
        phases = [{"name": "pretrain", "freeze": ["vocoder", "aligner"]}]
        _, recipe, _ = recipe_of(xtts.write_config(tmp_path, dataset, model=model, phases=phases))
        phase = recipe.phases[0]
        modules = {name: recipe.components[name].build() for name in ("codec", "gpt")}
        draws, shared = draw(range(5), seed=0, step=1)
        plan = phase.plan(draws, shared, {name: computed(each, modules) for name, each in phase.features.items()})
        batch = plan.load(draws)
        mel = recipe.components["reference_mel"].build()
        parts = SimpleNamespace(gpt=modules["gpt"].cuda(), reference_mel=mel.cuda())
        with torch.autocast("cuda", torch.float16):
            with FlopCounter() as counter:
                phase.updates[0].losses(parts, to_device(batch, torch.device("cuda")))
            torch.cuda.set_sync_debug_mode("error")
            try:
                phase.updates[0].losses(parts, to_device(batch, torch.device("cuda")))["codes"].total.backward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return counter.useful

    assert 0 < flops(0.0) < flops(0.1)  # Unfused attention also computes what it then masks.


@pytest.mark.parametrize(
    ("stage", "keys", "tolerance"),
    [
        ("zero2", {"precision": "fp32"}, 0.01),
        ("zero1", {}, 0.1),
        ("zero2_offload", {}, 0.1),
        ("zero3", {"activation_checkpointing": True}, 0.1),
        ("zero3_offload", {}, 0.1),
        ("zero2", {"compile": True}, 0.1),
    ],
    ids=str,
)
def test_xtts_gives_the_cpus_losses_and_speaks(tmp_path, dataset, stage, keys, tolerance):
    path = xtts.write_config(tmp_path, dataset, **xtts.COMPARABLE, deepspeed=stage, **keys)
    train_on_gpus(path, "batch.micro_seconds=2")
    assert_losses(tmp_path / "run", plain_loop(*recipe_of(path, "compile=false")).losses, tolerance)
    assert_speaks(tmp_path)


@pytest.mark.parametrize("model", [{}, styletts2.FINE_TUNING], ids=["scratch", "fine-tuning"])
@pytest.mark.parametrize(("stage", "precision", "tolerance"), [("zero2", "fp32", 0.02), ("zero3", "auto", 0.2)])
def test_styletts2_gives_the_cpus_losses_and_speaks(tmp_path, dataset, model, stage, precision, tolerance):
    keys = styletts2.comparable(model) | {"deepspeed": stage, "precision": precision}
    path = styletts2.write_config(tmp_path, dataset, **keys)
    train_on_gpus(path)
    assert_losses(tmp_path / "run", plain_loop(*recipe_of(path)).losses, tolerance)
    assert_speaks(tmp_path)


@pytest.mark.parametrize("family", tacotrons.FAMILIES)
@pytest.mark.parametrize(("stage", "precision", "tolerance"), [("zero2", "fp32", 0.01), ("zero3", "auto", 0.1)])
def test_the_recurrent_families_give_the_cpus_losses_and_speak(tmp_path, dataset, family, stage, precision, tolerance):
    keys = {"deepspeed": releasing_zero3(tmp_path) if stage == "zero3" else stage, "precision": precision}
    voice = tmp_path / "tacotron2/voice"
    if family == "wavernn":
        xtts.train(tacotrons.write_config(voice.parent, dataset, "tacotron2"))
        export_run(voice.parent / "run", voice)
        keys["model"] = {"mels_from": str(voice)}
    path = tacotrons.write_config(tmp_path, dataset, family, optimizers={family: {"eps": 1e-4}}, **keys)
    train_on_gpus(path)
    assert_losses(tmp_path / "run", plain_loop(*recipe_of(path)).losses, tolerance)
    if family == "wavernn":
        export_run(tmp_path / "run", tmp_path / "vocoder")
        assert np.isfinite(dstts.load(voice, device="cuda", vocoder=tmp_path / "vocoder").speak("red").audio).all()
    else:
        assert_speaks(tmp_path)


@pytest.mark.parametrize(("stage", "precision", "tolerance"), [("zero2", "fp32", 0.02), ("zero3", "auto", 0.2)])
def test_kokoro_gives_the_cpus_losses_and_speaks(tmp_path, dataset, stage, precision, tolerance):
    model = {"base": str(kokoro.write_base(tmp_path / "base"))}
    phases = list(map(styletts2.steady, kokoro.PHASES))
    optimizers = {name: {"eps": 1e-2} for name in kokoro.COMPONENTS}
    keys = {"model": model, "phases": phases, "optimizers": optimizers, "deepspeed": stage, "precision": precision}
    path = kokoro.write_config(tmp_path, dataset, **keys)
    train_on_gpus(path)
    expected = plain_loop(*recipe_of(path)).losses
    assert values(tmp_path / "run", "loss")[0] == pytest.approx(expected[0], rel=tolerance, abs=0.02)
    assert_speaks(tmp_path)


@pytest.mark.parametrize(
    ("stage", "precision", "lora", "codec", "tolerance"),
    [
        ("zero2", "fp32", None, llm.write_mimi, 1e-4),
        ("zero2", "auto", {"rank": 2}, llm.write_snac, 0.02),
        ("zero3", "auto", None, llm.write_xcodec2, 0.02),
        ("zero3_offload", "auto", {"rank": 2}, llm.write_dac, 0.02),
    ],
)
def test_a_language_model_gives_the_cpus_losses_and_speaks(tmp_path, dataset, stage, precision, lora, codec, tolerance):
    base = llm.write_base(tmp_path / "base", hidden_size=32, tie_word_embeddings=True)  # with heads that flash takes
    keys = {"deepspeed": releasing_zero3(tmp_path) if stage == "zero3" else stage, "precision": precision}
    keys |= {"model": {"lora": lora, "max_tokens": 512}, "activation_checkpointing": stage != "zero2", "trial": True}
    path = llm.write_config(tmp_path, dataset, base, codec(tmp_path / "codec"), **keys)
    train_on_gpus(path)
    assert_losses(tmp_path / "run", plain_loop(*recipe_of(path)).losses, tolerance)
    assert_speaks(tmp_path)


@pytest.mark.parametrize("stage", ["zero2", "zero3"])
def test_fp16_backs_off_until_its_gradients_are_those_of_fp32(tmp_path, dataset, stage):
    phases = [xtts.steady(name, steps=16, lr=0) for name in ("pretrain", "slm_adversarial")]
    path = xtts.write_config(tmp_path, dataset, phases=phases, deepspeed=stage)
    train_on_gpus(path, "precision=fp16")
    xtts.train(path, f"run_dir={tmp_path / 'cpu'}")
    assert values(tmp_path / "run", "grad_norm")[-1] == pytest.approx(
        values(tmp_path / "cpu", "grad_norm")[-1], rel=0.1
    )


def test_a_run_moves_from_cpu_ranks_to_gpus_and_back(tmp_path, dataset):
    keys = xtts.COMPARABLE | {"phases": [xtts.steady("pretrain", steps=6)], "precision": "fp32"}
    path = xtts.write_config(tmp_path, dataset, **keys, save={"every": 2, "keep": 9})
    xtts.train(path, ranks=2)
    run_dir = shutil.copytree(tmp_path / "run", tmp_path / "moved", ignore=shutil.ignore_patterns("step-[46]"))
    train_on_gpus(path, f"run_dir={run_dir}", "deepspeed=zero3", "phases.0.steps=4")
    xtts.train(path, f"run_dir={run_dir}", ranks=3)
    assert_losses(run_dir, values(tmp_path / "run", "loss"), 1e-3)
    found, expected = (newest_checkpoint(each).weights("gpt") for each in (run_dir, tmp_path / "run"))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


def test_the_defaults_choose_micro_batches_and_evaluate_on_the_gpu(tmp_path, dataset):
    evaluate = {"speak": True, "clips": 1, "recogniser": str(write_whisper(tmp_path / "whisper", " Red red."))}
    phases = [{"name": name, "steps": 2} for name in ("codec", "pretrain")]
    path = xtts.write_config(tmp_path, dataset, phases=phases, trial=True, report=True, evaluate=evaluate)
    command("dstts", "train", "--config", path, "batch.micro_seconds=auto", env={})
    assert {"eval/wer", "eval/similarity", "eval/naturalness"} <= metrics(tmp_path / "run")[-1].keys()
    assert (tmp_path / "run/report.html").is_file()

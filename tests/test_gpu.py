"""Test training and generation on real GPUs. These tests are skipped without one.

With DSTTS_TEST_DEVICE=cpu, the comparisons with the plain loop run on CPU ranks instead, which checks the tests.
"""

import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import dstts
from dstts.api.generation import DecodingBatch
from dstts.api.plain_loop import uncached_feature
from dstts.api.testing import assert_matches_plain_loop, recipe_of, releasing_zero3
from dstts.families.xtts.config import PRESETS, Decoding, Settings
from dstts.families.xtts.decoder import GptDecoder
from dstts.families.xtts.networks.gpt import Gpt
from dstts.nn.packed_attention import Packing
from dstts.storage.checkpoint import newest_checkpoint
from dstts.tools.export import export_run
from dstts.trainer.batches import to_device
from dstts.trainer.perf.flops import FlopCounter
from dstts.trainer.sampler import draw
from tests.support import decoding, kokoro, llm, styletts2, tacotrons, xtts
from tests.support.commands import CHECKOUT, command
from tests.support.ranks import free_port
from tests.support.results import metrics, values
from tests.support.rounding import plain_loop_without_kinks, train_without_kinks
from tests.support.whisper import write_whisper

DEVICE = os.environ.get("DSTTS_TEST_DEVICE", "cuda")
pytestmark = [pytest.mark.filterwarnings("ignore:the model did not stop"), *[pytest.mark.gpu] * (DEVICE == "cuda")]


def train_on_device(path, *overrides):
    """Train on up to two ranks, with the kinks of ReLUs smoothed as in `plain_loop_without_kinks`."""
    if DEVICE == "cpu":
        output = train_without_kinks(path, *overrides, ranks=2).output
    else:
        ranks = min(2, torch.cuda.device_count())
        launcher = ["--num_gpus", ranks, "--master_port", free_port(), "--module", "tests.support.rounding"]
        output = command("deepspeed", *launcher, "--config", path, *overrides, cwd=CHECKOUT, env={})
    assert f"{DEVICE} rank" in output and "failed" not in output, output


def assert_trains_like_the_plain_loop(path, precision, loss_tolerance, *overrides, noisy=()):
    """Train a config on the device, and compare its losses and weights with a plain fp32 loop on the CPU.

    In fp32, every tensor's update is compared. In bf16, each component's update is compared as one vector, whose error
    would be 1 if the component had not been updated. Rounding dominates the direction of the `noisy` components'
    updates, so only their lengths are compared.
    """
    if precision == "bf16" and DEVICE == "cuda" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs an Ampere GPU or newer")
    train_on_device(path, f"precision={precision}", *overrides)
    expected = plain_loop_without_kinks(path)
    run_dir = path.parent / "run"
    if precision == "fp32":
        assert_matches_plain_loop(run_dir, expected, loss_tolerance, update_tolerance=0.05)
        return

    assert values(run_dir, "loss") == [pytest.approx(step, rel=loss_tolerance, abs=0.02) for step in expected.losses]
    checkpoint = newest_checkpoint(run_dir)
    for name, stored in checkpoint.manifest.components.items():
        versions = expected.first[name], expected.last[name], checkpoint.weights(name)
        trained = list(stored.optimizer_steps)
        # Buffers are compared apart, since batch norm's statistics move far enough to hide any error in the weights.
        # They get some slack, because those copied through `starts_as` inherit an error without ever moving.
        for keys, slack in [(trained, 0), (list(expected.first[name].keys() - trained), 1e-4)]:
            initial, wanted, found = (flattened(tensors, keys) for tensors in versions)
            moved = (wanted - initial).norm()
            if name in noisy:
                assert moved / 2 <= (found - initial).norm() <= 2 * moved, name
            else:
                assert (found - wanted).norm() <= moved / 2 + slack * initial.norm(), name


def flattened(tensors, keys):
    return torch.cat([torch.empty(0), *(tensors[key].flatten().float() for key in keys)])


def assert_speaks(folder, **options):
    export_run(folder / "run", folder / "voice")
    audio = dstts.load(folder / "voice", device=DEVICE, **options).speak("red").audio
    assert len(audio) and np.isfinite(audio).all()


@pytest.mark.gpu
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


@pytest.mark.gpu
def test_cuda_graphs_decode_the_codes_of_the_cpu_and_make_the_host_wait_once_in_a_round():
    torch.manual_seed(0)
    gpt = Gpt(Settings.model_validate(PRESETS["tiny"])).eval().requires_grad_(False)
    gpt.mel_head.bias[gpt.stop_code] = -99
    prompts = [torch.randn(250 - 40 * n, gpt.size.width) for n in range(5)]  # The longest outgrows the cache.
    limits = [60 - 9 * n for n in range(5)]
    expected = decoding.generate(GptDecoder(gpt), Decoding(), prompts, limits, range(5))
    found = decoding.generate(GptDecoder(gpt.cuda()), Decoding(), [each.cuda() for each in prompts], limits, range(5))
    assert [each.tokens for each in found] == [each.tokens for each in expected]

    batch = DecodingBatch(GptDecoder(gpt), Decoding(), torch.device("cuda"))
    sequence = batch.generate(prompts[4].cuda(), 48, decoding.request(0))
    next(sequence), next(sequence)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="called a synchronizing") as waits:
            list(sequence)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == 2


@pytest.mark.gpu
def test_the_gpt_never_makes_the_host_wait(tmp_path, dataset):
    def flops(attention_dropout):
        model = {"attention_dropout": attention_dropout}
        phases = [{"name": "pretrain", "freeze": ["vocoder", "aligner"]}]
        _, recipe, _ = recipe_of(xtts.write_config(tmp_path, dataset, model=model, phases=phases))
        phase = recipe.phases[0]
        modules = {name: recipe.components[name].build() for name in ("codec", "gpt")}
        draws, shared = draw(range(5), seed=0, step=1)
        plan = phase.plan(
            draws, shared, {name: uncached_feature(each, modules) for name, each in phase.features.items()}
        )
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
    ("stage", "precision", "option", "tolerance"),
    [
        ("zero2", "fp32", "compile=false", 0.01),
        ("zero1", "bf16", "compile=false", 0.1),
        ("zero2_offload", "bf16", "compile=false", 0.1),
        ("zero3", "bf16", "activation_checkpointing=true", 0.1),
        ("zero3_offload", "bf16", "compile=false", 0.1),
        ("zero2", "bf16", "compile=true", 0.1),
        ("zero3", "bf16", "compile=true", 0.1),
    ],
)
def test_xtts_matches_the_plain_loop_and_speaks(tmp_path, dataset, stage, precision, option, tolerance):
    path = xtts.write_config(tmp_path, dataset, **xtts.COMPARABLE, deepspeed=stage)
    assert_trains_like_the_plain_loop(
        path, precision, tolerance, "batch.micro_seconds=2", option, noisy=["speaker_encoder"]
    )
    assert_speaks(tmp_path)


@pytest.mark.parametrize("fine_tunes", [False, True], ids=["scratch", "fine-tuning"])
@pytest.mark.parametrize(("stage", "precision", "tolerance"), [("zero2", "fp32", 0.02), ("zero3", "bf16", 0.2)])
def test_styletts2_matches_the_plain_loop_and_speaks(tmp_path, dataset, fine_tunes, stage, precision, tolerance):
    # An untrained decoder's gradients are large, and so is their rounding error.
    keys = styletts2.comparable(styletts2.FINE_TUNING if fine_tunes else {}, steps=1, eps=0.1)
    path = styletts2.write_config(tmp_path, dataset, **keys, deepspeed=stage)
    assert_trains_like_the_plain_loop(path, precision, tolerance, noisy=["text_encoder", "text_aligner", "decoder"])
    assert_speaks(tmp_path)


@pytest.mark.parametrize("family", tacotrons.FAMILIES)
@pytest.mark.parametrize(("stage", "precision", "tolerance"), [("zero2", "fp32", 0.01), ("zero3", "bf16", 0.1)])
def test_the_recurrent_families_match_the_plain_loop_and_speak(tmp_path, dataset, family, stage, precision, tolerance):
    keys = {"deepspeed": releasing_zero3(tmp_path) if stage == "zero3" else stage}
    voice = tmp_path / "tacotron2/voice"
    if family == "wavernn":
        xtts.train(tacotrons.write_config(voice.parent, dataset, "tacotron2"))
        export_run(voice.parent / "run", voice)
        keys["model"] = {"mels_from": str(voice), "crop_frames": 4}
    path = tacotrons.write_config(tmp_path, dataset, family, optimizers={family: {"eps": 1e-4}}, **keys)
    assert_trains_like_the_plain_loop(path, precision, tolerance)
    if family == "wavernn":
        export_run(tmp_path / "run", tmp_path / "vocoder")
        assert np.isfinite(dstts.load(voice, device=DEVICE, vocoder=tmp_path / "vocoder").speak("red").audio).all()
    else:
        assert_speaks(tmp_path)


@pytest.mark.parametrize(("stage", "precision", "tolerance"), [("zero2", "fp32", 0.02), ("zero3", "bf16", 0.2)])
def test_kokoro_matches_the_plain_loop_and_speaks(tmp_path, dataset, stage, precision, tolerance):
    model = {"base": str(kokoro.write_base(tmp_path / "base"))}
    phases = [styletts2.steady(name, steps=1) for name in kokoro.PHASES]
    for phase, losses in zip(phases[2:], [("adversarial", "features"), ("slm_adversarial",)], strict=True):
        phase["losses"] = {name: {"start": 0, "warmup": 0} for name in losses}
    optimizers = {name: {"eps": 1e-2} for name in kokoro.COMPONENTS}
    path = kokoro.write_config(tmp_path, dataset, model=model, phases=phases, optimizers=optimizers, deepspeed=stage)
    assert_trains_like_the_plain_loop(path, precision, tolerance, noisy=["decoder"])
    assert_speaks(tmp_path)


@pytest.mark.parametrize(
    ("stage", "precision", "lora", "codec", "tolerance"),
    [
        ("zero2", "fp32", None, llm.write_mimi, 1e-4),
        ("zero2", "bf16", {"rank": 2}, llm.write_snac, 0.02),
        ("zero3", "bf16", None, llm.write_xcodec2, 0.02),
        ("zero3_offload", "bf16", {"rank": 2}, llm.write_dac, 0.02),
    ],
)
def test_an_llm_matches_the_plain_loop_and_speaks(tmp_path, dataset, stage, precision, lora, codec, tolerance):
    # FlashAttention takes attention heads of this size.
    base = llm.write_base(tmp_path / "base", hidden_size=32, tie_word_embeddings=True)
    keys = {"deepspeed": releasing_zero3(tmp_path) if stage == "zero3" else stage}
    keys |= {"model": {"lora": lora, "max_tokens": 512}, "activation_checkpointing": stage != "zero2", "trial": True}
    path = llm.write_config(tmp_path, dataset, base, codec(tmp_path / "codec"), **keys)
    assert_trains_like_the_plain_loop(path, precision, tolerance)
    assert_speaks(tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("stage", ["zero2", "zero3"])
def test_fp16_backs_off_until_its_gradients_are_those_of_fp32(tmp_path, dataset, stage):
    phases = [xtts.steady(name, steps=16, lr=0) for name in ("pretrain", "slm_adversarial")]
    path = xtts.write_config(tmp_path, dataset, phases=phases, deepspeed=stage)
    train_on_device(path, "precision=fp16")
    train_without_kinks(path, f"run_dir={tmp_path / 'cpu'}")
    assert values(tmp_path / "run", "grad_norm")[-1] == pytest.approx(
        values(tmp_path / "cpu", "grad_norm")[-1], rel=0.1
    )


def test_a_run_moves_from_cpu_ranks_to_gpus_and_back(tmp_path, dataset):
    keys = xtts.COMPARABLE | {"phases": [xtts.steady("pretrain", steps=6)], "precision": "fp32"}
    path = xtts.write_config(tmp_path, dataset, **keys)
    train_without_kinks(path, "phases.0.steps=2", ranks=2)
    train_on_device(path, "deepspeed=zero3", "phases.0.steps=4")
    train_without_kinks(path, ranks=3)
    assert_matches_plain_loop(tmp_path / "run", plain_loop_without_kinks(path), 1e-3, update_tolerance=0.05)


@pytest.mark.gpu
def test_the_defaults_choose_micro_batches_and_evaluate_on_the_gpu(tmp_path, dataset):
    evaluate = {"speak": True, "clips": 1, "recogniser": str(write_whisper(tmp_path / "whisper", " Red red."))}
    phases = [{"name": name, "steps": 2} for name in ("codec", "pretrain")]
    path = xtts.write_config(tmp_path, dataset, phases=phases, trial=True, report=True, evaluate=evaluate)
    command("dstts", "train", "--config", path, "batch.micro_seconds=auto", env={})
    assert {"eval/wer", "eval/similarity", "eval/naturalness"} <= metrics(tmp_path / "run")[-1].keys()
    assert (tmp_path / "run/report.html").is_file()

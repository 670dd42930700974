"""Test that distributed `llm` training matches a plain loop, and that a text model becomes an export that speaks."""

import shutil
from functools import cache, partial
from unittest.mock import patch

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import dstts
import dstts.run
from dstts.api import Loss
from dstts.api.testing import assert_matches_plain_loop, plain_loop, recipe_of, releasing_zero3
from dstts.families.llm import export
from dstts.storage.checkpoint import newest_checkpoint
from dstts.storage.export import Model
from dstts.tools.export import export_run
from dstts.trainer.sampler import draw
from tests.support import llm
from tests.support.fake_gpu import terms_on_fake_gpu
from tests.support.results import assert_same_checkpoint, values
from tests.support.toy_run import allow_fp16_on_a_cpu
from tests.support.xtts import train

slow = partial(pytest.param, marks=pytest.mark.slow)
LORA = {"rank": 2}


@pytest.fixture(scope="module")
def comparable(tmp_path_factory, dataset, mimi):
    """Return a function that writes a config and trains it in a plain loop. The base model gets new tokens."""

    @cache
    def make(tied, lora):
        folder = tmp_path_factory.mktemp("plain")
        base = llm.write_base(folder / "base", tie_word_embeddings=tied)
        model = {"lora": LORA if lora else None, "training": {"code_noise": 0.2}}
        path = llm.write_config(folder, dataset, base, mimi, model=model)
        return path, plain_loop(*recipe_of(path))

    return make


def main_with_log_probs(arguments):
    """Train on the sequences' log-probabilities, whose negated sum is the usual loss."""

    def losses(parts, batch):
        return {"tokens": Loss(-parts.lm(batch, log_probs="sequence").sum(), per="targets")}

    with patch("dstts.families.llm.recipe.losses", losses):
        dstts.run.main(arguments)


# tests/trainer has the full matrix of world sizes, ZeRO stages and offload.
@pytest.mark.parametrize(
    ("ranks", "deepspeed", "tied", "lora", "main"),
    [
        (3, "zero3", True, False, dstts.run.main),  # The head and the embedding layer gather the same shards.
        (2, "zero3", False, True, dstts.run.main),  # Each layer gathers a frozen weight and its adapter.
        (2, "zero2", True, True, dstts.run.main),  # Two layers share the new tokens' trainable embeddings.
        (2, "zero3", True, True, main_with_log_probs),  # The backward pass needs the head's weight again.
    ],
)
def test_tied_embeddings_lora_and_the_chunked_loss_match_the_plain_loop(
    tmp_path, comparable, ranks, deepspeed, tied, lora, main
):
    path, expected = comparable(tied, lora)
    deepspeed = releasing_zero3(tmp_path) if deepspeed == "zero3" else deepspeed
    keys = [f"run_dir={tmp_path / 'run'}", f"deepspeed={deepspeed}", f"batch.micro_seconds={1 if ranks != 2 else 60}"]
    train(path, *keys, f"activation_checkpointing={tied}", ranks=ranks, main=main)
    assert_matches_plain_loop(tmp_path / "run", expected, loss_tolerance=1e-5, update_tolerance=1e-3)


@pytest.mark.parametrize(("deepspeed", "lora"), [("zero3", True), slow("zero2", False)])
def test_bf16_follows_fp32_and_leaves_frozen_weights_exact(tmp_path, comparable, deepspeed, lora):
    path, expected = comparable(True, lora)
    deepspeed = releasing_zero3(tmp_path) if deepspeed == "zero3" else deepspeed
    train(path, f"run_dir={tmp_path / 'run'}", f"deepspeed={deepspeed}", "precision=bf16", ranks=2)
    found = [line["tokens"] for line in values(tmp_path / "run", "loss")]
    assert found == pytest.approx([line["tokens"] for line in expected.losses], rel=0.01)
    weights = newest_checkpoint(tmp_path / "run").weights("lm")
    unchanged = {name for name, tensor in expected.first["lm"].items() if torch.equal(weights[name], tensor)}
    assert {name for name in weights if lora and ".lora_" not in name} <= unchanged


@pytest.mark.slow
def test_an_architecture_that_cannot_be_packed_matches_the_plain_loop(tmp_path, dataset, mimi):
    base = llm.write_base(tmp_path / "base", kind="gemma2", head_dim=8, sliding_window=8, final_logit_softcapping=3.0)
    path = llm.write_config(tmp_path, dataset, base, mimi, deepspeed=releasing_zero3(tmp_path))
    train(path, "activation_checkpointing=true", ranks=2)
    assert_matches_plain_loop(tmp_path / "run", plain_loop(*recipe_of(path)))


def main_with_fp16(arguments):
    allow_fp16_on_a_cpu()
    dstts.run.main(arguments)


@pytest.mark.slow
def test_fp16_backs_off_until_its_gradients_are_those_of_fp32(tmp_path, comparable):
    path, _ = comparable(True, True)
    for precision in ("fp16", "fp32"):
        keys = f"run_dir={tmp_path / precision}", f"precision={precision}", f"deepspeed={releasing_zero3(tmp_path)}"
        train(path, *keys, "phases.0={name: train, steps: 4, lr: 0}", ranks=2, main=main_with_fp16)
    found, expected = (values(tmp_path / precision, "grad_norm")[-1] for precision in ("fp16", "fp32"))
    assert found == pytest.approx(expected, rel=0.01)


def test_the_loss_stays_on_the_gpu(tmp_path, dataset, mimi):
    _, recipe, _ = recipe_of(llm.write_config(tmp_path, dataset, None, mimi))
    (phase,) = recipe.phases
    (draws, shared) = draw([0, 1, 2], 0, 1)
    batch = phase.plan(draws, shared, {"codes": lambda clip: torch.ones(5 + clip, 3, dtype=torch.int32)}).load(draws)
    with torch.no_grad():
        assert terms_on_fake_gpu(recipe, phase, batch)["tokens"].total.is_cuda


@pytest.fixture(scope="module")
def run(tmp_path_factory, dataset, base, mimi):
    """Train LoRA adapters and new embeddings on 2 ranks under ZeRO-3, generating samples at steps 2 and 4."""
    folder = tmp_path_factory.mktemp("llm")
    keys = {
        "model": {"lora": LORA, "max_tokens": 128},
        "deepspeed": releasing_zero3(folder),
        "trial": True,
        "report": True,
        "save": {"every": 2},
        "evaluate": {"speak": True, "clips": 1, "speaker_model": "none", "naturalness": False},
        "phases": [{"name": "train", "steps": 4, "lr": 0.01}],
    }
    output = train(llm.write_config(folder, dataset, base, mimi, **keys), ranks=2).output
    assert "failed" not in output and "has no audio tokens" in output
    return folder / "run"


def test_it_speaks_at_each_checkpoint_and_that_changes_nothing(tmp_path, run):
    assert sorted(path.name for path in (run / "evaluations").iterdir()) == ["recordings", "step-2", "step-4"]
    assert (run / "report.html").is_file()
    train(run / "config.yaml", f"run_dir={tmp_path / 'run'}", "evaluate.speak=false", ranks=2)
    assert_same_checkpoint(newest_checkpoint(tmp_path / "run"), newest_checkpoint(run))


def test_it_resumes_on_one_rank(tmp_path, run):
    shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("step-4"))
    train(run / "config.yaml", f"run_dir={tmp_path / 'run'}", "evaluate.speak=false", "deepspeed=zero2")
    found, expected = (newest_checkpoint(each).weights("lm") for each in (tmp_path / "run", run))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)


def test_transformers_loads_the_export_in_shards_with_the_adapters_merged(tmp_path, run, base, monkeypatch):
    monkeypatch.setattr(export, "SHARD_BYTES", 10_000)
    export_run(run, tmp_path / "voice", format="transformers")

    model, report = AutoModelForCausalLM.from_pretrained(tmp_path / "voice", output_loading_info=True)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "voice")
    before = AutoModelForCausalLM.from_pretrained(base)
    assert not any(report.values()) and model.dtype == torch.float32
    assert len(list((tmp_path / "voice").glob("model-*.safetensors"))) > 2
    assert len(tokenizer) == model.config.vocab_size == 260 + 2 + 48
    assert model.generation_config.eos_token_id == tokenizer.convert_tokens_to_ids("<|speech_end|>")
    stored = newest_checkpoint(run).weights("lm")
    name = "model.layers.1.mlp.up_proj."
    change = 2 * stored[f"{name}lora_B"] @ stored[f"{name}lora_A"]
    assert change.abs().max() > 1e-3
    torch.testing.assert_close(model.get_parameter(f"{name}weight"), before.get_parameter(f"{name}weight") + change)
    assert torch.equal(model.lm_head.weight[:260], before.lm_head.weight[:260].float())
    assert (model.lm_head.weight[260:] - stored["lm_head.weight"][260:]).abs().max() > 1e-3


@pytest.mark.filterwarnings("ignore:the model did not stop")
def test_both_formats_speak_alike_and_serve_as_bases(tmp_path, run, dataset, mimi):
    samples = []
    for form in ("dstts", "transformers"):
        export_run(run, tmp_path / form, format=form)
        voice = dstts.load(tmp_path / form)
        assert sorted(voice.voices) == ["ann", "bo", "solo"] and voice.read("3 cats") == ["three cats"]
        samples.append(
            [
                [voice.speak("one two", voice=name, seed=seed).audio.tolist() for seed in range(4)]
                for name in ("ann", "bo")
            ]
        )

        config, recipe, corpus = recipe_of(llm.write_config(tmp_path / f"from-{form}", dataset, tmp_path / form, mimi))
        assert config.model["lora"] is None and config.model["max_tokens"] == 128
        first = plain_loop(config, recipe, corpus).first["lm"]
        torch.testing.assert_close(first, Model.open(tmp_path / "dstts").weights, rtol=0, atol=0)
    assert samples[0] == samples[1] and samples[0][0] != samples[0][1]

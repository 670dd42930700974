"""Test LoRA and adding a new language, on an export of the tiny XTTS preset."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import dstts
from dstts.api.lm import merge_lora
from dstts.api.plain_loop import plain_loop
from dstts.api.testing import assert_matches_plain_loop, recipe_of, releasing_zero3
from dstts.families.xtts.config import PRESETS, Settings
from dstts.families.xtts.networks.gpt import Gpt, adapted_gpt
from dstts.families.xtts.networks.sequences import GptSequences, code_segment, text_segment
from dstts.storage.checkpoint import Checkpoint, newest_checkpoint
from dstts.storage.tensors import load_tensors
from dstts.tools.export import export_run
from tests.support import xtts


def changed(before, after):
    old, new = (load_file(folder / "model.safetensors") for folder in (before, after))
    return {name for name in new if not torch.equal(old[name], new[name])}


@torch.no_grad()
def test_merging_the_adapters_changes_no_output():
    settings = Settings.model_validate(PRESETS["tiny"] | {"lora": {"rank": 2}})
    adapted = adapted_gpt(settings).eval()
    plain = Gpt(settings).eval()
    rows = GptSequences.pack(2, [text_segment([4, 5], 1, 0, with_stop=True)], [code_segment([7, 8], [7, 8], 64, 65)])
    inputs = torch.randn(1, 64, 9), rows
    untrained = adapted(*inputs).latents
    for parameter in (parameter for parameter in adapted.parameters() if parameter.requires_grad):
        parameter.normal_(std=0.1)
    trained = adapted(*inputs).latents

    load_tensors(plain, merge_lora(dict(adapted.named_parameters()), settings.lora), "merged")
    torch.testing.assert_close(plain(*inputs).latents, trained, atol=1e-4, rtol=0)
    assert not torch.allclose(trained, untrained, atol=0.01)


@pytest.mark.parametrize(
    ("deepspeed", "recompute"), [pytest.param("zero2", False, marks=pytest.mark.slow), ("zero3", True)]
)
def test_lora_matches_the_plain_loop_and_stores_little(tmp_path, dataset, exported, deepspeed, recompute):
    keys = xtts.COMPARABLE | {
        "model": {"preset": None, "base": str(exported), "lora": {"rank": 2}, "dropout": 0},
        "phases": [xtts.steady("pretrain"), xtts.steady("pretrain", freeze=["aligner"])],
        "deepspeed": releasing_zero3(tmp_path) if deepspeed == "zero3" else deepspeed,
    }
    path = xtts.write_config(tmp_path, dataset, **keys, activation_checkpointing=recompute)
    expected = plain_loop(*recipe_of(path))
    xtts.train(path, ranks=2)
    assert_matches_plain_loop(tmp_path / "run", expected, loss_tolerance=1e-4, update_tolerance=5e-3)

    first = Checkpoint.open(tmp_path / "run/step-2")
    last = newest_checkpoint(tmp_path / "run")
    frozen = "weights/gpt.frozen.safetensors"
    assert (last.folder / frozen).samefile(first.folder / frozen)
    assert all(".lora_" in name for name in last.optimizer_state("gpt", "exp_avg"))
    export_run(tmp_path / "run", tmp_path / "voice")
    layers = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
    in_gpt = {name for name in changed(exported, tmp_path / "voice") if name.startswith("gpt.")}
    assert in_gpt == {f"gpt.gpt.h.{block}.{layer}.weight" for block in (0, 1) for layer in layers}


@pytest.mark.filterwarnings("ignore:the model did not stop")
def test_a_new_language_trains_beside_an_old_one_and_speaks(tmp_path, dataset, exported):
    greek = shutil.copytree(dataset, tmp_path / "greek")
    (greek / "metadata.csv").write_text("".join(f"{number}|γειά σου\n" for number in range(6)))
    data = {"train": [{"path": str(greek), "language": "el", "weight": 3}, {"path": str(dataset), "weight": 1}]}
    model = {"preset": None, "base": str(exported), "lora": {"rank": 2}}
    phases = [{"name": "pretrain", "epochs": 1}]
    xtts.train(xtts.write_config(tmp_path, dataset, model=model, data=data, phases=phases, deepspeed="zero3"), ranks=2)

    checkpoint = newest_checkpoint(tmp_path / "run")
    assert checkpoint.manifest.position.step == 2  # 5 Greek clips and 2 English ones, 4 at a time
    assert checkpoint.optimizer_state("gpt", "exp_avg")["text_embedding.weight"][256:].any()
    export_run(tmp_path / "run", tmp_path / "voice")
    voice = dstts.load(tmp_path / "voice", device="cpu")
    assert (voice.languages, "greek" in voice.voices) == (["el", "en"], True)
    assert len(voice.speak("γειά").audio) > 0

"""Test starting a new run on other data from an earlier run's weights."""

import shutil

import torch

import dstts
from dstts.storage.checkpoint import newest_checkpoint
from dstts.tools.export import export_run
from tests.support import xtts


def test_it_takes_the_weights_and_the_tokenizer_but_not_the_step_the_optimizers_or_the_voices(
    tmp_path, dataset, trained_run
):
    listing = shutil.copytree(dataset, tmp_path / "data") / "metadata.csv"
    listing.write_text(listing.read_text().replace("|ann", "|cy").replace("gold", "red"))
    keys = {"phases": [{"name": "pretrain", "steps": 1, "freeze": ["vocoder"]}], "model": {"aligner": {"width": 8}}}
    outcome = xtts.train(xtts.write_config(tmp_path, listing.parent, start_from=str(trained_run), **keys), ranks=2)

    old = newest_checkpoint(trained_run)
    new = newest_checkpoint(tmp_path / "run")
    assert new.manifest.position.step == 1
    assert set(new.manifest.components["gpt"].optimizer_steps.values()) == {1}
    assert "aligner does not start from" in outcome.output
    for untouched in ("codec", "vocoder", "discriminators"):
        torch.testing.assert_close(new.weights(untouched), old.weights(untouched), rtol=0, atol=0)
    torch.testing.assert_close(new.weights("gpt"), old.weights("gpt"), rtol=0, atol=1e-2)
    assert new.assets()["tokenizer.json"] == old.assets()["tokenizer.json"]
    export_run(tmp_path / "run", tmp_path / "voice")
    assert sorted(dstts.load(tmp_path / "voice").voices) == ["bo", "cy", "solo"]

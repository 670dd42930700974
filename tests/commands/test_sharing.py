"""Test an export's model card, and that an export reveals nothing about the machine that made it."""

import shutil

import pytest
from huggingface_hub import ModelCard

import dstts
from dstts.evaluation.records import before_and_after
from dstts.nn import slm
from dstts.tools.export import export_run
from tests.support import kokoro, llm, styletts2, xtts

pytestmark = pytest.mark.filterwarnings("ignore:the model did not stop")


def assert_no_paths(folder, tmp_path_factory):
    root = bytes(tmp_path_factory.getbasetemp())
    assert [path for path in folder.rglob("*") if path.is_file() and root in path.read_bytes()] == []


def test_the_card_has_the_base_its_licence_the_scores_and_no_path(tmp_path, tmp_path_factory, dataset):
    base = kokoro.write_base(tmp_path / "<b>base", {"af_heart": 3})
    (base / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    keys = {"evaluate": {"speak": True, "naturalness": False}, "phases": [{"name": "voice", "steps": 1}]}
    xtts.train(kokoro.write_config(tmp_path, dataset, model={"base": str(base)}, **keys))
    shutil.rmtree(base)
    export_run(tmp_path / "run", tmp_path / "voice")

    card = ModelCard.load(tmp_path / "voice/README.md")
    assert (card.data.license, card.data.pipeline_tag, card.data.language) == ("cc-by-nc-4.0", "text-to-speech", ["en"])
    assert r"fine-tuned from \<b\>base" in card.text and "dstts speak MODEL" in card.text
    scores = [each.held_out["similarity"] for each in before_and_after(tmp_path / "run/evaluations", 1).values()]
    assert "| before | after | recordings |" in card.text
    assert "| similarity, held-out sentences | {:.3f} | {:.3f} | {:.3f} |".format(*scores) in card.text
    assert_no_paths(tmp_path / "voice", tmp_path_factory)


def test_a_card_is_updated_until_someone_edits_it(tmp_path, trained_run):
    card = tmp_path / "README.md"
    for step in (7, 8):
        export_run(trained_run, tmp_path, step)
        assert f"from scratch with dstts, for {step} step(s)" in card.read_text()
    card.write_text(edited := card.read_text().replace("## Use", "It is my voice.\n\n## Use"))
    with pytest.warns(UserWarning, match="is yours, and stays"):
        export_run(trained_run, tmp_path, 7)
    assert card.read_text() == edited


@pytest.mark.parametrize("family", [xtts, styletts2])
def test_the_folder_of_an_slm_is_not_named(tmp_path, tmp_path_factory, dataset, family):
    slm.SlmDiscriminator(slm.backbone_config(slm.RANDOM), 1).backbone.save_pretrained(tmp_path / "wavlm")
    phases = [{"name": "pretrain" if family is xtts else "stage1", "steps": 1}]
    xtts.train(family.write_config(tmp_path, dataset, model={"slm": {"name": str(tmp_path / "wavlm")}}, phases=phases))
    export_run(tmp_path / "run", tmp_path / "voice")
    assert_no_paths(tmp_path / "voice", tmp_path_factory)


def test_a_codec_from_a_folder_travels_with_the_export(tmp_path, tmp_path_factory, dataset):
    base = llm.write_base(tmp_path / "base")
    codec = llm.write_mimi(tmp_path / "mimi")
    xtts.train(llm.write_config(tmp_path, dataset, base, codec, model={"max_tokens": 128}), "phases.0.steps=1")
    expected = dstts.load(tmp_path / "run").speak("one").audio.tolist()
    for format in ("dstts", "transformers"):
        export_run(tmp_path / "run", tmp_path / format, format=format)
        assert_no_paths(tmp_path / format, tmp_path_factory)
    shutil.rmtree(codec)
    for format in ("dstts", "transformers"):
        assert (
            dstts.load((tmp_path / format).rename(tmp_path / f"moved-{format}")).speak("one").audio.tolist() == expected
        )
    with pytest.raises(dstts.UserError, match=r"takes a copy of model\.codec"):
        export_run(tmp_path / "run", tmp_path / "late")

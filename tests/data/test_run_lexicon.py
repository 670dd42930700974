"""Test a pronunciation lexicon in training: what the model reads, what is stored, and what an edit changes."""

import json
import shutil

import pytest

import dstts
from dstts.config.evaluation import Evaluate
from dstts.errors import UserError
from dstts.evaluation.samples import choose_items
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.checkpoint import newest_checkpoint
from dstts.tools.export import export_run
from dstts.tools.tune.run_config import set_lexicon
from tests.support import kokoro, styletts2, tacotrons, xtts


def lexicon_file(folder, entry):
    (folder / "names.tsv").write_text(f"{entry}\n", encoding="utf-8")
    return {"lexicon": str(folder / "names.tsv")}


def data_of(path, *overrides):
    return read_data(resolve_config(path, overrides), None)


def test_the_model_reads_the_respelling_and_scores_go_by_the_written_word(tmp_path, dataset):
    path = xtts.write_config(tmp_path, dataset, data=lexicon_file(tmp_path, "gold\tgoald"))
    assets, read, _ = data_of(path)
    assert json.loads(assets["lexicon.json"]) == {"gold": "goald"}
    assert [clip.text for clip in read.clips] == [clip.transcript.replace("gold", "goald") for clip in read.clips]
    assert any("goald" in clip.text for clip in read.clips)

    items = choose_items(Evaluate(clips=10), read.clips, read.training)
    assert not any("goald" in item.prompt.text for item in items)
    said = [item.for_model(item.prompt.text) for item in items if item.prompt.kind == "held-out"]
    assert sorted(set(said)) == sorted({clip.text for clip in read.clips})


def test_only_an_entry_that_a_clip_has_changes_the_fingerprint(tmp_path, dataset):
    path = xtts.write_config(tmp_path, dataset)
    assets, _, plain = data_of(path)
    assert "lexicon.json" not in assets
    entries = ("Niamh\tNeev", "gold\tgoald")
    unused, used = (data_of(path, f"data.lexicon={lexicon_file(tmp_path, each)['lexicon']}")[2] for each in entries)
    assert (unused.fingerprint, unused.marks) == (plain.fingerprint, plain.marks)
    assert used.fingerprint != plain.fingerprint


def test_phonemes_stop_a_run_of_a_model_that_reads_none(tmp_path, dataset):
    path = xtts.write_config(tmp_path, dataset, data=lexicon_file(tmp_path, "gold\t/ɡˈid/"))
    with pytest.raises(UserError, match=r"metadata.csv, line \d+ .*'gold' is given as the phonemes /ɡˈid/"):
        data_of(path)


@pytest.mark.parametrize("family", [styletts2, kokoro])
def test_a_family_of_phonemes_trains_on_the_given_ones(tmp_path, dataset, family):
    listing = tmp_path / "list.csv"
    rows = [f"{dataset}/wavs/0.wav|Niamh [Eoin](/ˈɔn/)", *(f"{dataset}/wavs/{n}.wav|Niamh" for n in (2, 4, 6))]
    listing.write_text("\n".join(["audio_file|text", *rows]), encoding="utf-8")
    _, read, _ = data_of(family.write_config(tmp_path, listing, data=lexicon_file(tmp_path, "Niamh\t/nˈiv/")))
    assert {clip.text for clip in read.clips} == {"[Niamh](/nˈiv/) [Eoin](/ˈɔn/)", "[Niamh](/nˈiv/)"}


def test_checkpoints_and_exports_keep_the_lexicon_and_a_change_is_named(tmp_path, dataset):
    keys = {"model": {"text": {"phonemizer": "espeak"}}, "phases": [{"name": "train", "steps": 1}]}
    path = tacotrons.write_config(tmp_path, dataset, "tacotron2", **keys, data=lexicon_file(tmp_path, "gold\t/ɡˈiːd/"))
    xtts.train(path)
    lexicon_file(tmp_path, "gold\t/ɡˈuːd/")
    output = xtts.train(path, "phases.0.steps=2").output
    assert "the lexicon has changed since step 1, for gold" in output
    assert "training clip(s) have another transcript" in output

    (tmp_path / "names.tsv").unlink()
    with pytest.raises(UserError, match=r"data.lexicon: cannot read .* copy: .*step-2/assets/lexicon.json"):
        read_data(resolve_config(path), newest_checkpoint(tmp_path / "run"))
    export_run(tmp_path / "run", tmp_path / "export")
    moved = shutil.move(tmp_path / "export", tmp_path / "moved")
    assert dstts.load(moved).read("gold") == dstts.load(tmp_path / "run").read("gold") == ["gold  /ɡˈuːd/"]
    assert dstts.load(tmp_path / "run", step=1).read("gold") == ["gold  /ɡˈiːd/"]
    both = dstts.load(moved).read("gold\n\nNiamh", lexicon={"Niamh": "/nˈiː/"})
    assert both == ["gold  /ɡˈuːd/", "Niamh  /nˈiː/"]
    with pytest.raises(UserError, match="no token for 'ʘ' in the phonemes /ʘ/ of 'Niamh'"):
        dstts.load(moved).read("[Niamh](/ʘ/)")
    with pytest.warns(UserWarning, match="no place for the run's lexicon"):
        export_run(tmp_path / "run", tmp_path / "theirs", format="coqui")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("data:  # mine\n    train: x\n", 'data:  # mine\n    lexicon: "/a b.tsv"\n    train: x\n'),
        ("data: {train: x}\n", 'data: {lexicon: "/a b.tsv", train: x}\n'),
        ("data:\n  train: x\n  lexicon: old.tsv  # names\n", 'data:\n  train: x\n  lexicon: "/a b.tsv"  # names\n'),
    ],
)
def test_tune_writes_its_lexicon_into_the_config(tmp_path, before, after):
    (tmp_path / "run.yaml").write_text(before)
    set_lexicon(tmp_path / "run.yaml", tmp_path / "/a b.tsv")
    assert (tmp_path / "run.yaml").read_text() == after


@pytest.mark.parametrize("family", ["styletts2", "tacotron2"])
def test_a_language_that_espeak_garbles_is_refused_and_not_counted_as_trained(tmp_path, dataset, family):
    rows = [
        f"{dataset}/wavs/{n}.wav|{text}" for n, text in zip((0, 2, 4, 6), ["gold|en"] * 3 + ["東京|ja"], strict=True)
    ]
    listing = tmp_path / "list.csv"
    listing.write_text("\n".join(["audio_file|text|language", *rows]), encoding="utf-8")
    if family == "styletts2":
        path = styletts2.write_config(tmp_path, listing)
    else:
        path = tacotrons.write_config(tmp_path, listing, family, model={"text": {"phonemizer": "espeak"}})
    assets, read, _ = data_of(path)
    assert ["cannot read the kanji" in row.reason for row in read.rejected] == [True]
    assert json.loads(assets["facts.json"])["languages"] == ["en"]

"""Test StyleTTS2's exports in both formats, and the commands that generate speech from them."""

import json
from statistics import fmean

import numpy as np
import pytest
import soundfile
import torch
import yaml
from typer.testing import CliRunner

import dstts
from dstts.cli import app
from dstts.errors import UserError
from dstts.families.styletts2 import FAMILY
from dstts.families.styletts2.bases import BASES, pretrained_weights
from dstts.families.styletts2.config import PRESETS, Settings
from dstts.families.styletts2.phases import PHASES
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import newest_checkpoint
from dstts.storage.export import Model
from dstts.storage.tensors import submodule_tensors
from dstts.tools.export import export_run
from tests.support import styletts2
from tests.support.results import metrics
from tests.support.seeded import expectations, layout
from tests.support.seeded_networks import NETWORKS, build, narrow, seeded, under_key
from tests.support.xtts import train


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def run(tmp_path_factory, dataset):
    """Train all phases on 2 ranks under ZeRO-3, and generate samples after each phase whose model can."""
    folder = tmp_path_factory.mktemp("styletts2")
    keys = {"evaluate": {"speak": True, "clips": 1}, "save": {"keep": 9}, "deepspeed": "zero3", "batch": {"clips": 2}}
    keys["phases"] = [{"name": name, "steps": 1} for name in PHASES]
    assert "goes on" not in train(styletts2.write_config(folder, dataset, **keys), ranks=2).output
    return folder / "run"


@pytest.fixture(scope="module")
def voice(run):
    export_run(run, run.parent / "voice")
    return run.parent / "voice"


def test_the_export_has_the_runs_weights_and_its_measured_sigma_data(run, voice):
    export = Model.open(voice)
    last = newest_checkpoint(run)
    for name in ("decoder", "diffusion", "predictor", "discriminators"):
        torch.testing.assert_close(submodule_tensors(name, export.weights), last.weights(name), rtol=0, atol=0)
    assert export.config["model"]["noise"]["sigma_data"] == last.weights("style_spread")["mean"].item() != 0.2


def test_it_speaks_by_seed_voice_and_temperature(voice, dataset):
    model = dstts.load(voice)

    def same(first, second):
        return np.array_equal(model.speak("Red, green.", **first).audio, model.speak("Red, green.", **second).audio)

    red, green = model.speak("Red, green.").sentences[0].words
    assert (red.text, green.text) == ("Red,", "green.") and red.start < red.end < green.start < green.end
    assert set(model.voices) <= {"ann", "bo", "solo"} and np.isfinite(model.speak("ɹˈɛd").audio).all()
    assert same({}, {}) and not same({}, {"seed": 1})
    assert same({"temperature": 0}, {"temperature": 0, "seed": 1})
    assert not same({"voice": "ann"}, {"voice": "bo"}) and not same({}, {"voice": dataset / "wavs/1.wav"})
    with pytest.raises(UserError, match="nothing that the model can pronounce"):
        model.speak("...")


def test_a_checkpoint_speaks_in_a_run_as_its_export_does(run, voice):
    quick = FAMILY.speaker(FAMILY.quick_export(newest_checkpoint(run)), torch.device("cpu"))
    whole = FAMILY.speaker(BASES.open(str(voice)), torch.device("cpu"))
    takes = [each.say("red", "en", whole.voices["ann"], None, torch.Generator()).audio for each in (quick, whole)]
    torch.testing.assert_close(*takes, rtol=0, atol=0.01 * takes[0].abs().max().item())


def test_a_sentence_with_more_phonemes_than_pl_bert_reads_is_said_in_pieces(published):
    speaker = FAMILY.speaker(BASES.open(str(published)), torch.device("cpu"))  # Its PL-BERT has 64 positions.
    said = speaker.say("777777 777777 777777", "en", torch.zeros(16), None, torch.Generator())
    cut = speaker.say("seven", "en", torch.zeros(16), None, torch.Generator(), most_seconds=0.1)
    assert said.finished and len(said.audio) > 64 * 600
    assert (cut.finished, len(cut.audio)) == (False, 2400)


def test_a_first_stage_cannot_speak_but_a_second_can_before_its_diffusion(run, tmp_path, dataset):
    export_run(run, tmp_path / "first", step=2)
    with pytest.raises(UserError, match="only been through stage 1"):
        dstts.load(tmp_path / "first")
    path = styletts2.write_config(tmp_path, dataset, model={"preset": None, "base": str(tmp_path / "first")})
    assert not resolve_config(path).model["training"]["fine_tune"]
    export_run(run, tmp_path / "second", step=3)
    assert len(dstts.load(tmp_path / "second").speak("red").audio)


def test_a_model_of_one_speaker_refuses_to_imitate(tmp_path, dataset):
    phases = [{"name": name, "steps": 1} for name in ("stage1", "diffusion")]
    train(styletts2.write_config(tmp_path, dataset, model={"multispeaker": False}, phases=phases))
    export_run(tmp_path / "run", tmp_path / "voice")
    model = dstts.load(tmp_path / "voice")
    assert len(model.speak("red").audio)
    with pytest.raises(UserError, match="imitates nobody"):
        model.speak("red", voice=dataset / "wavs/0.wav")


def test_speak_evaluate_suspects_and_report_work(run, voice, dataset, tmp_path):
    command("speak", voice, "--text", "blue", "--out", tmp_path / "a.wav")
    assert soundfile.info(tmp_path / "a.wav").samplerate == 16000
    options = ["--data", dataset, "--clips", 2, "--recogniser", "none", "--base", voice, "--clone", "--json"]
    scores = json.loads(command("evaluate", voice, *options))
    # The base is the same export, so both clone the same references with the same seeds.
    found = {name: [take["similarity"] for take in scores[name]["takes"]] for name in ("model", "base")}
    assert found["model"] == pytest.approx(found["base"], abs=1e-6)
    assert len(set(found["model"])) == len(found["model"]) > 1
    assert scores["model"]["scores"]["unseen_similarity"] == pytest.approx(fmean(found["model"]))
    assert json.loads(command("suspects", run, "--json"))["ranked"] == 9
    assert [line["step"] for line in metrics(run) if "eval/runaway" in line] == [3, 4, 5]
    command("report", run)
    assert all(word in (run / "report.html").read_text() for word in ("slm_adversarial", "duration_ce", "<audio"))


def test_init_writes_a_config_that_fine_tunes_an_export(voice, dataset, tmp_path):
    command("init", "--family", "styletts2", "--base", voice, "--data", dataset, "--out", tmp_path / "run.yaml")
    short = [f"phases.{index}.steps=1" for index in range(3)]
    quiet = [f"run_dir={tmp_path / 'run'}", "evaluate={speak: false}", "report=false", "trial=false", "batch.clips=2"]
    train(tmp_path / "run.yaml", *short, *quiet)
    first = metrics(tmp_path / "run")[0]
    assert first["phase"] == "stage2" and first["grad_norm/decoder"] > 0


def test_a_size_that_the_originals_code_lacks_is_refused(run, tmp_path):
    with pytest.raises(UserError, match=r"its model.width is 16, and that code's is always 512"):
        export_run(run, tmp_path / "out", format="styletts2")


def content_of(settings, modules, **config):
    weights = {name: t for key, module in modules.items() for name, t in under_key(key, module).items()}
    return Model({"model": settings.lasting(), "step": 7} | config, weights, {})


@pytest.mark.parametrize("preset", ["libritts", "ljspeech"])
def test_the_originals_format_has_its_tensor_names_and_shapes(preset):
    settings = Settings.model_validate(PRESETS[preset] | {"slm": {"name": "random-base"}})
    with torch.device("meta"):
        modules = {key: build(key, settings) for key in (*NETWORKS, "discriminators")}
        modules["slm"] = build("slm", settings).head
    folder = FAMILY.formats["styletts2"](content_of(settings, modules, slm_layers=13))
    networks = folder.contents["epoch_2nd_00000.pth"].args[0]["net"]

    def plain(*keys):
        named = {f"{key}.{name.removeprefix('module.')}": t for key in keys for name, t in networks[key].items()}
        return layout({name: t for name, t in named.items() if not name.startswith("diffusion.diffusion.net.")})

    found = {key: plain(key) for key in (*NETWORKS, "wd")} | {"discriminators": plain("mpd", "msd")}
    assert {f"{preset}.{key}": each for key, each in found.items()}.items() <= expectations("layouts").items()
    assert len(networks["diffusion"]) == 2 * found["diffusion"]["tensors"]
    assert yaml.safe_load(folder.contents["config.yml"])["model_params"]["slm"]["hidden"] == 768


def test_the_originals_format_reads_back(tmp_path):
    decoder = {"block_kernels": [3], "block_dilations": [[1, 2, 4]]}
    settings = narrow(width=512, decoder=decoder, noise={"sigma_data": 0.31})
    modules = {key: seeded(key, settings) for key in NETWORKS}
    with pytest.warns(UserWarning, match="not of the published size"):
        FAMILY.formats["styletts2"](content_of(settings, modules)).write(tmp_path / "out")
    again = BASES.settings({"base": str(tmp_path / "out"), "bert": {"layers": 2, "heads": 2}})
    assert again.lasting() == settings.lasting()
    for key, module in modules.items():
        copy = build(key, again)
        copy.load_state_dict(pretrained_weights(again, key, copy))
        torch.testing.assert_close(copy.state_dict(), module.state_dict(), rtol=0, atol=0)

"""Test loading valid and broken Kokoro base models, and the commands that use them."""

import json
import shutil

import onnx
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import dstts
from dstts.api.registry import family_named
from dstts.audio.files import AudioFile
from dstts.cli import app
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.convert.voice_packs import file_names
from dstts.families.kokoro.export import KokoroModel
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.tools.export import export_run
from tests.support import kokoro
from tests.support.commands import command
from tests.support.whisper import write_whisper

WEIGHTS = "kokoro-v1_0.pth"


def origins(config):
    return json.loads(read_data(config, None)[0]["facts.json"])["origins"]


def test_a_base_speaks_with_its_stock_voices_or_without_any(tmp_path, base):
    model = dstts.load(base)
    assert model.voices == ["af_heart", "am_low", "ff_french"]
    assert (model.speak("Red.", voice="af_heart").audio != model.speak("Red.", voice="am_low").audio[0]).any()
    bare = dstts.load(kokoro.write_base(tmp_path) / WEIGHTS)
    assert bare.voices == ["neutral"]
    assert bare.speak("Zwölf.", language="de").audio.std() > 0


def test_a_speaker_starts_from_the_stock_voice_of_the_language_that_is_nearest_in_pitch(tmp_path, base, dataset):
    speaker = family_named("kokoro").speaker(BASES.open(str(base)), torch.device("cpu"))
    for pitch, language, voice in [(100, "en", "am_low"), (500, "en", "af_heart"), (500, "fr", "ff_french")]:
        soundfile.write(tmp_path / "voice.wav", kokoro.tones([pitch], [20]).numpy(), 24000)
        assert speaker.nearest_voice([AudioFile.open(tmp_path / "voice.wav")], language) == voice
    path = kokoro.write_config(tmp_path, dataset, model={"base": str(base), "voice": "ff_french"})
    assert set(origins(resolve_config(path)).values()) == {"ff_french"}


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])


def edited(change):
    def edit(folder):
        state = torch.load(folder / WEIGHTS)
        change(state)
        torch.save(state, folder / WEIGHTS)

    return edit


def as_graph(dtype, length=None):
    def write(folder):
        (folder / WEIGHTS).unlink()
        tensors = [onnx.numpy_helper.from_array(torch.ones(999, dtype=dtype).numpy(), "encoder.weight")]
        graph = onnx.helper.make_model(onnx.helper.make_graph([], "other", [], [], tensors))
        (folder / "model.onnx").write_bytes(graph.SerializeToString()[:length])

    return write


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: cut(folder / WEIGHTS), "cut short"),
        (lambda folder: cut(folder / "voices/am_low.pt"), "am_low.pt.*cut short"),
        (lambda folder: (folder / "voices/odd.bin").write_bytes(bytes(100)), "odd.bin is no voice"),
        (lambda folder: (folder / WEIGHTS).unlink(), "holds no Kokoro"),
        (edited(lambda state: state.update(net=state.pop("decoder"))), "another model than Kokoro"),
        (edited(lambda state: state["predictor"].pop("module.F0_proj.bias")), "lacks predictor.F0_proj.bias"),
        (edited(lambda state: state["predictor"]["module.F0_proj.bias"].fill_(torch.nan)), "not finite"),
        (edited(lambda state: state["bert"].update(x=torch.ones(2, dtype=torch.int8))), "quantised"),
        (as_graph(torch.int8), "quantised"),
        (as_graph(torch.float16), "half precision"),
        (as_graph(torch.float32), "another model than Kokoro"),
        (as_graph(torch.float32, 500), "cut short"),
    ],
)
def test_a_bad_base_gets_an_error_that_names_the_cause(tmp_path, base, dataset, damage, message):
    damage(folder := shutil.copytree(base, tmp_path / "base"))
    with pytest.raises(dstts.UserError, match=f"model.base: .*{message}"):
        resolve_config(kokoro.write_config(tmp_path, dataset, model={"base": str(folder)}))
    with pytest.raises(dstts.UserError, match=message):
        dstts.load(folder)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.voice=af_hart", "Did you mean 'af_heart'"),
        ("model.width=32", "its weights depend on that"),
        ("model.base={exported}", "of the family xtts, not kokoro"),
        ("model.bert.heads=1", "model.bert.heads.* has 2, and its weights depend on that"),
        ("family=xtts", "of the family kokoro, not xtts. Write `family: kokoro`"),
    ],
)
def test_settings_that_do_not_fit_the_base_are_refused(tmp_path, base, dataset, exported, override, message):
    path = kokoro.write_config(tmp_path, dataset, model={"base": str(base)})
    with pytest.raises(dstts.UserError, match=message):
        resolve_config(path, [override.format(exported=exported)])


@pytest.mark.filterwarnings("ignore:the model has no token")
def test_a_text_with_no_known_phoneme_is_named(tmp_path, base, dataset):
    for text in ("... !", "ˈʘʘ"):
        with pytest.raises(dstts.UserError, match="nothing that the model can pronounce"):
            dstts.load(base).speak(text)
    (tmp_path / "list.csv").write_text(f"audio_file|text\n{dataset}/wavs/0.wav|ˈʘʘ\n")
    with pytest.raises(dstts.UserError, match="no token for 'ʘ'"):
        read_data(resolve_config(kokoro.write_config(tmp_path, tmp_path / "list.csv")), None)


def test_any_speakers_name_becomes_a_file_of_its_own():
    assert file_names(["../a,b", "Zoë", "zoë"]) == ["___a_b", "Zoë", "zoë_"]


def test_the_demo_goes_from_a_base_and_a_folder_to_a_voice_that_exports_and_is_a_base_again(tmp_path, base, dataset):
    short = ["phases.voice.steps=1", "phases.tune.steps=1", "trial=false", "evaluate.clips=1"]
    short += [f"evaluate.recogniser={write_whisper(tmp_path / 'whisper', ' Red.')}", "evaluate.naturalness=false"]
    output = command("dstts", "demo", "--base", base, "--data", dataset, "--ranks", 1, *short, cwd=tmp_path)
    demo = tmp_path / "checkpoints/demo"
    assert "goes on" not in output
    assert ["before", "after", "recordings"] in [line.split() for line in output.splitlines()]
    assert "word errors, one-word texts" in output
    assert output.index("evaluating the base on") < output.index("\nbase: ") < output.index("evaluating step 1 on")
    assert (demo / "before.wav").read_bytes() != (demo / "after.wav").read_bytes()
    assert "<audio" in (demo / "report.html").read_text()
    with pytest.raises(dstts.UserError, match="has the base"):
        arguments = ["demo", "--base", demo / "export", "--data", dataset, "--out", demo]
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    for _ in range(2):  # The second replaces the first.
        export_run(demo, tmp_path / "graph", format="onnx")
    ours, graph = (KokoroModel.of(BASES.open(str(folder))) for folder in (demo / "export", tmp_path / "graph"))
    torch.testing.assert_close(graph.weights, ours.weights, rtol=0, atol=0)
    torch.testing.assert_close({name: each[-1:] for name, each in graph.voices.items()}, ours.voices, rtol=0, atol=0)
    with pytest.raises(dstts.UserError, match="Kokoro-82M's widths only"):
        export_run(demo, tmp_path / "makers", format="kokoro")

    CliRunner().invoke(
        app,
        ["init", "--base", str(demo / "export"), "--data", str(dataset), "--out", str(tmp_path / "again.yaml")],
        catch_exceptions=False,
    )
    again = resolve_config(tmp_path / "again.yaml", [f"run_dir={tmp_path / 'again'}"])
    assert origins(again) == {name: name for name in ours.voices}

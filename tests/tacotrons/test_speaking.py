import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import dstts
from dstts.api.plain_loop import initial_module, uncached_feature
from dstts.api.testing import recipe_of
from dstts.audio.mels import GriffinLim, Mel, Scale, Span
from dstts.cli import app
from dstts.errors import UserError
from dstts.families.wavernn.networks import Mixture, Output
from dstts.families.wavernn.speak import WaveRnnVocoder, fold, unfold
from dstts.run.config import resolve_config
from dstts.storage.export import Model
from dstts.storage.tensors import named_tensors
from dstts.tools.export import export_run
from dstts.trainer.sampler import draw
from tests.support import seeded
from tests.support.tacotrons import write_config

pytestmark = pytest.mark.filterwarnings("ignore:the model did not stop")


def changed(export, folder, **mel):
    config = json.loads((shutil.copytree(export, folder) / "config.json").read_text())
    config["model"]["mel"] |= mel
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("family", ["tacotron2", "tacotron"])
def test_a_tacotron_speaks_through_griffin_lim_or_a_wavernn_in_either_format(tmp_path, trained, family):
    export = trained(family) / "export"
    vocoder = trained("wavernn") / "export"
    export_run(trained("wavernn") / "run", tmp_path / "theirs", format="wavernn")
    plain, paired, by_theirs = (dstts.load(export, vocoder=each) for each in (None, vocoder, tmp_path / "theirs"))
    audio = paired.speak("red gold").audio
    assert len(audio) == len(plain.speak("red gold").audio) > 0
    assert np.array_equal(audio, by_theirs.speak("red gold").audio)
    assert not np.array_equal(audio, paired.speak("red gold", seed=1).audio)

    arguments = ["speak", export, "--vocoder", vocoder, "--text", "red gold", "--out", tmp_path / "a.wav"]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    assert soundfile.read(tmp_path / "a.wav")[0] == pytest.approx(audio, abs=1e-4)


def test_each_speaker_has_a_voice_and_the_last_reduction_is_kept(trained):
    model = dstts.load(export := trained("tacotron2") / "export")
    assert sorted(model.voices) == ["ann", "bo", "solo"]
    assert not np.array_equal(*(model.speak("red", voice=name).audio for name in ("ann", "bo")))
    assert json.loads((export / "config.json").read_text())["model"]["reduction"] == 3
    with pytest.warns(UserWarning, match="no token for 'z'"):
        model.speak("redz")


def test_pairs_that_cannot_work_are_refused(tmp_path, trained, dataset):
    tacotron = trained("tacotron2") / "export"
    wavernn = trained("wavernn") / "export"
    other = changed(tacotron, tmp_path / "other", hop=160, lowest=40)
    with pytest.raises(UserError, match="not those of the vocoder: hop 160 against 200, lowest 40 against 0"):
        dstts.load(other, vocoder=wavernn)
    with pytest.raises(UserError, match="hop 160 against 200"):
        resolve_config(
            write_config(tmp_path, dataset, "wavernn", model={"base": str(wavernn), "mels_from": str(other)})
        )
    with pytest.raises(UserError, match="wavernn says no sentences"):
        resolve_config(write_config(tmp_path, dataset, "wavernn"), ["evaluate.speak=true", "save.best=similarity"])
    with pytest.raises(UserError, match="this is a vocoder"):
        dstts.load(wavernn)
    with pytest.raises(UserError, match="family tacotron2, and no vocoder"):
        dstts.load(tacotron, vocoder=tacotron)
    with pytest.raises(UserError, match="there is no vocoder at"):
        dstts.load(tacotron, vocoder=tmp_path / "absent")


def test_a_vocoder_takes_its_teachers_settings_and_trains_on_its_mels(tmp_path, trained, dataset):
    teacher = changed(trained("tacotron2") / "export", tmp_path / "teacher", hop=160)
    crops = []
    for model in ({"mels_from": str(teacher)}, {"mel": {"hop": 160}}):
        config, recipe, _ = recipe_of(write_config(tmp_path, dataset, "wavernn", model=model))
        modules = {name: initial_module(component).eval() for name, component in recipe.components.items()}
        features = {name: uncached_feature(each, modules) for name, each in recipe.phases[0].features.items()}
        draws, shared = draw(range(3), seed=0, step=1)
        crops.append((recipe.phases[0].plan(draws, shared, features).load(draws), features["mel"](0)))
        assert config.model["mel"]["hop"] == 160
    (forced, forced_mel), (real, real_mel) = crops
    assert torch.equal(forced.labels, real.labels)
    assert forced_mel.shape == real_mel.shape
    assert not torch.allclose(forced.mels, real.mels, atol=0.05)


def test_a_crops_mels_are_those_of_its_samples(tmp_path, dataset):
    config, recipe, _ = recipe_of(write_config(tmp_path, dataset, "wavernn"))
    counting = {
        "mel": lambda clip: torch.arange(20.0)[:, None].expand(-1, 80),
        "labels": lambda clip: torch.arange(4000) - 2**15,
    }
    draws, shared = draw([0] * 8, seed=0, step=1)
    crops = recipe.phases[0].plan(draws, shared, counting).load(draws)
    assert (crops.mels[:, config.model["context"], 0] * 200).tolist() == crops.labels[:, 0].tolist()


def test_a_base_grows_rows_for_new_letters_and_speakers(tmp_path, trained, dataset):
    base = trained("tacotron2") / "export"
    data = shutil.copytree(dataset, tmp_path / "data")
    (data / "metadata.csv").write_text(
        (data / "metadata.csv").read_text().replace("gold", "gकाld!").replace("solo", "cy")
    )
    _, recipe, _ = recipe_of(write_config(tmp_path, data, "tacotron2", model={"base": str(base)}))
    network = initial_module(recipe.components["tacotron2"])
    for name, tensor in Model.open(base).weights.items():
        grown = named_tensors(network)[name]
        assert torch.equal(grown[: len(tensor)], tensor)
        assert len(grown) - len(tensor) == {"embedding.weight": 2, "speakers.weight": 1}.get(name, 0)
    with pytest.raises(UserError, match=r"model\.decoder_width: .* has 24, and its weights depend on that"):
        resolve_config(tmp_path / "run.yaml", ["model.decoder_width=32"])


def test_each_piece_is_generated_from_what_the_network_predicts(trained):
    vocoder = WaveRnnVocoder(Model.open(trained("wavernn") / "export"), torch.device("cpu"))
    network = vocoder._network
    conditions = torch.rand(3, 50, 88)
    samples = vocoder._generate(conditions, 1.0, torch.Generator().manual_seed(0))
    predicted, _ = network.predict(torch.nn.functional.pad(samples, (1, -1)), conditions, (None, None))
    draws = torch.rand(50, 3, 2, generator=torch.Generator().manual_seed(0)).transpose(0, 1)
    torch.testing.assert_close(Mixture().sample(predicted.flatten(0, 1), draws.flatten(0, 1), 1.0), samples.flatten())


@pytest.mark.parametrize(("samples", "overlap"), [(5, 4), (47, 4), (60, 4), (33, 0)])
def test_pieces_join_in_place_and_fade_at_constant_power(samples, overlap):
    ramp = torch.arange(1.0, samples + 1)
    pieces = fold(ramp[:, None], 10, overlap)[..., 0]
    even, odd = (unfold(pieces * (torch.arange(len(pieces)) % 2 == rest)[:, None], overlap) for rest in (0, 1))
    torch.testing.assert_close(torch.hypot(even, odd)[:samples], ramp)


@pytest.mark.parametrize("output", [Mixture(), Output(4, companded=True)], ids=["mixture", "mu-law"])
def test_samples_follow_the_distribution_that_the_loss_scores(output):
    predicted = 0.3 * seeded.noise("predicted", output.width)
    predicted[20:] -= 2
    chances = (-output.nll(predicted.expand(output.levels, -1), torch.arange(output.levels))).exp()
    inside = output.scaled(torch.arange(output.levels)).abs() < (0.99 if output.levels > 16 else 2)
    uniform = torch.rand(20_000, 2, generator=torch.Generator().manual_seed(0))
    samples = output.sample(predicted.expand(20_000, -1), uniform, 1.0)
    for low, high in ((-0.9, -0.3), (-0.3, 0.1), (0.1, 0.9)):
        within = inside & (low < (values := output.scaled(torch.arange(output.levels)))) & (values < high)
        assert ((low < samples) & (samples < high)).float().mean().item() == pytest.approx(
            chances[within].sum().item(), abs=0.015
        )


@pytest.mark.parametrize("preemphasis", [0, 0.97])
def test_griffin_lim_restores_the_mels(preemphasis):
    mel = Mel(sample_rate=24000, preemphasis=preemphasis)
    levels = mel.levels(seeded.voice("a", 12000))
    restored = mel.levels(GriffinLim(mel, 30, 1)(levels, None, None))[: len(levels)]
    assert (restored.exp() - levels.exp()).norm() < 0.2 * levels.exp().norm()


@pytest.mark.parametrize(
    "scale",
    [Scale(), Scale.decibels(Span()), Scale.decibels(Span(symmetric=False)), Scale(mean=(1, 2), deviation=(3, 4))],
)
def test_a_scale_reads_what_it_writes(scale):
    levels = torch.tensor([[-8.0, 0.5], [-3.0, 2.0]])
    torch.testing.assert_close(scale.read(scale.write(levels)), levels)

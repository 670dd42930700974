"""Compare with fatchord/WaveRNN. fatchord.json holds what its commit 83c08fd computed from the same seeded data."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import dstts
from dstts.api.registry import family_named, family_of
from dstts.errors import UserError
from dstts.families.fatchord import WEIGHTS, Hparams
from dstts.families.tacotron import config as tacotron
from dstts.families.tacotron import recipe
from dstts.families.tacotron.batches import Batch, Example
from dstts.families.tacotron.convert import BASES, INVENTORY
from dstts.families.tacotron.networks import Tacotron
from dstts.families.tacotron.text import Text
from dstts.families.wavernn import config as wavernn
from dstts.families.wavernn.bases import BASES as VOCODERS
from dstts.families.wavernn.networks import WaveRnn, output_of
from dstts.families.wavernn.recipe import Crops, losses
from dstts.families.wavernn.speak import fold
from dstts.nn.batch_norm import advance_norms, moments_of
from dstts.storage.export import Model
from dstts.storage.tensors import load_tensors
from dstts.tools.export import export_run
from tests.support import seeded
from tests.support.seeded import assert_agrees
from tests.support.tacotrons import mean_losses

THEIRS = json.loads((Path(__file__).parent / "fatchord.json").read_text(encoding="utf-8"))
VOCODER = {"rnn_width": 48, "head_width": 40, "resnet_width": 24, "feature_width": 16, "resnet_blocks": 2}


def as_theirs(folder, family, settings, network, expected, **facts):
    """Check that the export has exactly upstream's tensors, and fill them with the seeded values that upstream had."""
    config = {"family": family, "step": 7, "model": settings.lasting(), **facts}
    family_named(family).formats["wavernn"](Model(config, network.state_dict())).write(folder)
    tensors = torch.load(folder / WEIGHTS)
    assert seeded.layout(tensors) == expected["layout"]
    seeded.fill({name: tensor for name, tensor in tensors.items() if name != "stop_threshold"})
    if len(tensors.get("fc3.bias", ())) == 30:
        tensors["fc3.bias"][20:] -= 3  # This makes the logistics narrow.
    torch.save(tensors, folder / WEIGHTS)
    return str(folder)


def assert_same_step(family, settings, network, loss, expected, **facts):
    loss.backward()
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in network.parameters()])
    # One ReLU that rounding puts on its other side moves this by 5e-4.
    assert norm.item() == pytest.approx(expected["gradient_norm"], rel=2e-3)
    with torch.no_grad():
        advance_norms(network, moments_of(network))
    config = {"family": family, "step": 7, "model": settings.lasting(), **facts}
    folder = family_named(family).formats["wavernn"](Model(config, network.state_dict()))
    tensors = folder.contents[WEIGHTS].args[0]
    assert_agrees(torch.cat([tensors[name] for name in sorted(tensors) if "running" in name]), expected["running"])


def test_tacotron_agrees(tmp_path):
    sizes = {
        "embedding_width": 32,
        "postnet_width": 48,
        "decoder_width": 64,
        "encoder_kernels": 4,
        "postnet_kernels": 3,
    }
    given = tacotron.PRESETS["ljspeech"] | sizes | {"highways": 2, "reduction": 3, "text": {"cleaner": "english_ascii"}}
    settings = tacotron.Settings(**given)
    expected = THEIRS["tacotron"]
    facts = {"inventory": INVENTORY.model_dump(), "voices": ["one"], "languages": ["en"], "longest_sentence": 9}
    folder = as_theirs(tmp_path / "theirs", "tacotron", settings, Tacotron(settings, INVENTORY), expected, **facts)

    model = BASES.view(BASES.open(folder))
    settings = model.settings.model_copy(update={"dropout": 0, "silent_steps": 0})
    load_tensors(network := Tacotron(settings, INVENTORY), model.weights, folder)
    examples = [
        Example(seeded.tokens(f"text{n}", 9) % 147 + 1, 1.6 * seeded.noise(f"frames{n}", frames, 80), 0)
        for n, frames in enumerate((18, 20))
    ]
    batch = Batch.of(examples, settings, settings.reduction)
    with torch.no_grad():
        assert_agrees(network.eval().speak(examples[0].tokens, 0, 3, 5, None)[0], expected["spoken"])
        assert_agrees(network(batch).refined, expected["forced"])
        for name in ("mels", "refined", "attention"):
            assert_agrees(getattr(network.train()(batch), name), expected[name])
    found = mean_losses(recipe, settings, network, batch)
    del found["guidance"]  # Upstream has no such loss, and its default weight is 0.
    assert {name: loss.item() for name, loss in found.items()} == pytest.approx(expected["losses"], rel=1e-4)
    assert_same_step("tacotron", settings, network, sum(found.values()), expected, **facts)


@pytest.mark.parametrize("kind", ["mixture", "mu_law"])
def test_wavernn_agrees(tmp_path, kind):
    settings = wavernn.Settings(**wavernn.PRESETS["ljspeech"], **VOCODER, output=kind)
    expected = THEIRS[kind]
    base = VOCODERS.open(as_theirs(tmp_path / "theirs", "wavernn", settings, WaveRnn(settings), expected))
    settings = VOCODERS.settings_of(base)
    load_tensors(network := WaveRnn(settings), base.weights, "theirs")
    output = output_of(settings)
    audio = torch.stack([seeded.voice(f"crop{n}", 551) for n in range(2)])
    audio[0, 5] = 1
    audio[1, 7] = -1
    crops = Crops(0.5 + 0.2 * seeded.noise("crops", 2, 6, 80), output.labels(audio))

    assert_agrees(network(output.scaled(crops.labels[:, :-1]), crops.mels)[0], expected["predicted"])
    loss = losses(settings, SimpleNamespace(wavernn=network), crops)["nll"].total / 1100
    assert loss.item() == pytest.approx(expected["loss"], rel=1e-4)
    assert_same_step("wavernn", settings, network, loss, expected)


def test_mels_samples_and_pieces_agree():
    audio = seeded.voice("fatchord", 9000)
    settings = wavernn.Settings(**wavernn.PRESETS["ljspeech"])
    levels = settings.mel.levels(audio)
    assert_agrees(settings.scale.write(levels), THEIRS["mel"])
    assert_agrees((tacotron.Settings().scale.write(levels) + 4) / 8, THEIRS["mel"])
    outputs = {kind: output_of(wavernn.Settings(output=kind)) for kind in THEIRS["labels"]}
    for kind, output in outputs.items():
        assert_agrees(output.labels(audio), THEIRS["labels"][kind])
    assert_agrees(outputs["mu_law"].audio(outputs["mu_law"].scaled(torch.arange(512))), THEIRS["expanded"])
    assert fold(torch.arange(47.0)[:, None], 10, 4)[..., 0].tolist() == THEIRS["folded"]


@pytest.mark.parametrize("sentence", THEIRS["tokens"])
def test_tokens_agree(sentence):
    text = Text(cleaner="english_ascii", arpabet=True)
    said = sentence.replace("3.14", "three point fourteen")  # Upstream misreads decimals.
    assert INVENTORY.tokens(text.spell(said, "en"), text) == THEIRS["tokens"][sentence]


def test_a_narrow_tacotron_with_its_own_symbols_says_the_same_in_their_format(tmp_path, trained):
    export_run(trained("tacotron") / "run", tmp_path / "theirs", format="wavernn")
    assert dstts.load(tmp_path / "theirs").voices == ["default"]
    spoken = []
    for folder in (trained("tacotron") / "export", tmp_path / "theirs"):
        model = BASES.view(BASES.open(str(folder)))
        tokens = torch.tensor(model.facts.inventory.tokens("red gold", model.settings.text))
        spoken.append(model.network().speak(tokens, 0, model.settings.reduction, 6, None)[0])
    assert model.settings.encoder_width == 128
    torch.testing.assert_close(*spoken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config["inventory"]["symbols"].__setitem__(-1, "ж"), "no tokens for 'ж'"),
        (lambda config: config["model"]["text"].update(phonemizer="espeak"), "no phonemes"),
        (lambda config: config["model"]["mel"].update(highest=7000), "half the sample rate"),
        (lambda config: config["model"].update(max_reduction=21), "room for a max_reduction of 20"),
    ],
)
def test_what_their_tacotron_cannot_express_is_refused(trained, change, message):
    export = Model.open(trained("tacotron") / "export")
    change(export.config)
    with pytest.raises(UserError, match=message):
        family_named("tacotron").formats["wavernn"](export)


def test_hparams_are_read_and_never_run(tmp_path):
    lines = ["import os", "n_fft = 1024", "hop_length = n_fft // 4", "n_fft = n_fft * 2", "fmin = os.remove(__file__)"]
    (path := tmp_path / "hparams.py").write_text("\n".join(lines))
    hparams = Hparams(path)
    assert (hparams["hop_length"], hparams["n_fft"]) == (256, 2048)
    with pytest.raises(UserError, match="does not set num_mels"):
        hparams["num_mels"]
    with pytest.raises(UserError, match=r"line 5: .* cannot work out fmin"):
        hparams["fmin"]
    assert path.exists()


@pytest.mark.parametrize(
    ("script", "family"),
    [
        ("voc_mode = 'MOL'; tts_schedule = []", "tacotron"),
        ("voc_mode = 'MOL'; tts_embed_dims = 256", "tacotron"),
        ("hop_length = 200; voc_mode = 'MOL'", "wavernn"),
        ("hop_length = 200", "tacotron"),
        ("hop_length = 200; config = Tacotron2Config(r=2)", "tacotron2"),
        ("hop_length = 200; config = GPTTrainerConfig(lr=1)", "xtts"),
    ],
)
def test_a_script_tells_its_family(tmp_path, script, family):
    (tmp_path / "hparams.py").write_text(script)
    assert family_of(str(tmp_path / "hparams.py")) == family


def test_the_weights_of_the_other_model_are_refused(tmp_path, trained):
    export_run(trained("wavernn") / "run", tmp_path / "theirs", format="wavernn")
    with pytest.raises(UserError, match="holds no Tacotron"):
        BASES.open(str(tmp_path / "theirs"))

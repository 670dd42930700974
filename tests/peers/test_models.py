"""Compare XTTS in dstts and in Coqui on the same weights and inputs, and load a fine-tuned export in Coqui."""

import os
import shutil
from types import SimpleNamespace

import pytest
import soundfile
import torch
from safetensors.torch import load_file

from dstts.api.testing import recipe_of, releasing_zero3
from dstts.audio.files import AudioFile
from dstts.families.xtts.bases import BASES
from dstts.families.xtts.config import Settings
from dstts.families.xtts.decoder import GptDecoder
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks.vocoder import to_vocoder_rate
from dstts.families.xtts.text import TOKENIZER, TextTokenizer
from dstts.families.xtts.voices import Cloner
from dstts.storage.tensors import load_tensors
from dstts.tools.export import export_run
from dstts.trainer.sampler import draw
from tests.support import xtts
from tests.support.coqui import read_folder
from tests.support.decoding import generate

pytestmark = pytest.mark.peers
TEXTS = ("Dr. Lee paid $3 for 2 books.", "Printing.")
SIZE = (30, 1024, 16) if os.environ.get("DSTTS_FULL_SIZE") else (2, 64, 2)


@pytest.fixture(scope="module")
def make(tmp_path_factory, coqui, test_data):
    folders = tmp_path_factory.mktemp("coqui")

    def make(version):
        if not (folders / version).exists():
            coqui("make_model.py", folders / version, test_data / "xtts/vocab.json", *SIZE, version)
        return folders / version

    return make


@pytest.mark.parametrize("version", ["v2", "v1"])
def test_every_stage_agrees_with_coqui(tmp_path, coqui, make, test_data, version):
    folder = make(version)
    paths = [tmp_path / "a.wav", tmp_path / "b.wav"]
    speech, rate = soundfile.read(test_data / "ljspeech32/wavs/LJ001-0001.flac")
    soundfile.write(paths[0], speech[:60_001], rate)  # Under 3 s, so that each is the other's whole reference.
    soundfile.write(paths[1], speech[70_000:111_111], rate)
    (tmp_path / "metadata.csv").write_text(f"a|{TEXTS[0]}\nb|{TEXTS[1]}\n")
    coqui("measure.py", folder, tmp_path / "theirs", TEXTS[0], paths[0], TEXTS[1], paths[1])
    theirs = load_file(tmp_path / "theirs")

    path = xtts.write_config(
        tmp_path, tmp_path, data={"eval": str(test_data / "ljspeech32")}, phases=[{"name": "pretrain"}]
    )
    config, recipe, _ = recipe_of(path, f"model={{base: {folder}}}")
    parts = SimpleNamespace(reference_mel=recipe.components["reference_mel"].build())
    for name in ("codec", "gpt", "vocoder", "speaker_encoder"):
        setattr(parts, name, recipe.components[name].build().eval())
        load_tensors(module := getattr(parts, name), recipe.components[name].pretrained(module), name)
    errors = training_errors(recipe.phases[0], parts, theirs)
    errors |= speaking_errors(Settings.model_validate(config.model), BASES.open(str(folder)), parts, paths, theirs)
    print(version, SIZE, {name: f"{error:.1e}" for name, error in errors.items()})
    assert max(errors.values()) < 1e-4, errors


def error(ours, theirs):
    """Return the largest difference between two tensors, as a fraction of the largest value."""
    assert ours.shape == theirs.shape
    return ((ours - theirs).abs().max() / theirs.abs().max()).item()


def training_errors(phase, parts, theirs):
    feature = phase.features["codes"]
    mels = [feature.load(clip) for clip in (0, 1)]
    with torch.no_grad():
        codes = [feature.compute(parts.codec, mel) for mel in mels]
    assert [ours.tolist() for ours in codes] == [
        row[: len(ours)].tolist() for ours, row in zip(codes, theirs["codes"], strict=True)
    ]
    assert len(codes[0].unique()) > 5

    draws, shared = draw([0, 1], seed=0, step=1)
    plan = phase.plan(draws, shared, {"codes": codes.__getitem__, "tokens": phase.features["tokens"].load})
    batch = plan.load(draws)
    losses = {name: loss.total / plan.counts[loss.per] for name, loss in phase.updates[0].losses(parts, batch).items()}
    (0.01 * losses["text"] + losses["codes"]).backward()
    gradients = {name: p.grad for name, p in parts.gpt.named_parameters() if p.grad is not None}
    assert {f"gradient/{name}" for name in gradients} == {name for name in theirs if name.startswith("gradient/")}
    with torch.no_grad():
        reference_mels = parts.reference_mel(batch.references)
        logits = parts.gpt.mel_head(parts.gpt(reference_mels, batch.sequences).latents).split(
            batch.sequences.codes.lengths
        )
    return {
        "mels": max(error(ours[:, :150], row[:, :150]) for ours, row in zip(mels, theirs["mels"], strict=True)),
        "reference mels": error(reference_mels, theirs["references"]),
        "logits": max(error(ours, row[: len(ours)]) for ours, row in zip(logits, theirs["logits"], strict=True)),
        "text loss": error(losses["text"], theirs["text_loss"]),
        "code loss": error(losses["codes"], theirs["code_loss"]),
        "gradients": max(error(gradient, theirs[f"gradient/{name}"]) for name, gradient in gradients.items()),
    }


@torch.no_grad()
def speaking_errors(settings, base, parts, paths, theirs):
    clone = Cloner(settings, Mels(settings.mel, base.weights["mel_stats"]), parts.gpt, parts.speaker_encoder)
    voice = clone([AudioFile.open(path).read(22050) for path in paths])
    tokenizer = TextTokenizer(base.file(TOKENIZER))
    text = [tokenizer.start, *tokenizer.encode(TEXTS[0], "en"), tokenizer.stop]
    decoder = GptDecoder(parts.gpt)
    (generated,) = generate(decoder, settings.decoding, [decoder.prompt(voice.latents, text)], [20], [0], temperature=0)
    assert generated.tokens == theirs["greedy"].tolist()
    waveform = parts.vocoder(to_vocoder_rate(generated.hidden_states, settings)[None], voice.speaker[None])[0]
    return {
        "conditioning latents": error(voice.latents, theirs["voice_latents"]),
        "speaker vector": error(voice.speaker, theirs["speaker"]),
        "waveform": error(waveform, theirs["waveform"]),
    }


def test_fine_tunes_on_2_ranks_under_zero3_load_and_speak_in_coqui(tmp_path, coqui, make, test_data):
    base = make("v2")
    speech = test_data / "ljspeech32"
    greek = tmp_path / "greek"
    shutil.copytree(speech / "wavs", greek / "wavs")
    (greek / "metadata.csv").write_text("".join(f"LJ001-000{number}|γειά σου κόσμε\n" for number in (2, 4, 8)))
    mix = [{"path": str(greek), "language": "el", "weight": 1}, {"path": str(speech), "weight": 1}]
    # Small crops and discriminators keep this quick. What is exported has its full size.
    light = {
        "preset": None,
        "base": str(base),
        "gpt": {"width": SIZE[1], "layers": SIZE[0]},
        "vocoder": {"channels": 512},
        "slm": {"name": "random-tiny"},
        "discriminators": {"periods": [2], "period_channels": [4], "fft_sizes": [512], "fft_channels": 4},
        "training": {"crop_seconds": 0.1, "slm_crop_seconds": 0.1, "speaker_seconds": 0.5},
    }
    runs = {
        "plain": ({"model": light}, {}),
        "lora": ({"model": light | {"lora": {"rank": 4}}}, {}),
        "grown": ({"model": light, "data": {"train": mix}}, {"el": "cs"}),
    }
    before = BASES.open(str(base)).weights
    spoken = []
    for name, (keys, language_as) in runs.items():
        folder = tmp_path / name
        phases = [{"name": phase, "steps": 1} for phase in xtts.PHASES[1:]]
        zero3 = releasing_zero3(folder)
        xtts.train(
            xtts.write_config(folder, speech, **keys, phases=phases, deepspeed=zero3, batch={"clips": 2}), ranks=2
        )
        export_run(folder / "run", folder / "out", format="coqui", language_as=language_as)

        after = read_folder(folder / "out")
        changed = {key for key in before if not torch.equal(before[key], after[key])}
        assert {"gpt.gpt.h.0.mlp.c_fc.weight", "hifigan_decoder.waveform_decoder.conv_pre.weight"} <= changed
        assert not any("speaker_encoder" in key or key.startswith("dvae.") for key in changed)
        assert (len(after["gpt.text_head.bias"]) > len(before["gpt.text_head.bias"])) == (name == "grown")
        spoken += [folder / "out", *(("cs", "greek") if language_as else ("en", "default"))]
    assert coqui("speak.py", *spoken).count("spoke from") == len(runs)

"""Test which settings `dstts init` converts from other tools, and what it tells the user."""

import shutil
import warnings

import pytest
import yaml

from dstts.cli import app
from dstts.errors import UserError
from dstts.run.config import resolve_config

TACOTRON2 = """
import os
raise SystemExit("this file was run")
RATE = 8000 * 2
sound = BaseAudioConfig(sample_rate=RATE, mel_fmax=8000, resample=True)
settings = Tacotron2Config(audio=sound, batch_size=None, gradual_training=[[0, 5, 8], [10, 3, 4]], r=5,
    lr=tuned(), print_step=9)
settings.epochs = 20
settings.use_phonemes = True
settings.phoneme_language = "de"
"""
XTTS = """
import os
CLIPS, HERE = 3, None
CLIPS = 4
WEIGHTS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "model.pth")

def main():
    arguments = GPTArgs(xtts_checkpoint=WEIGHTS, gpt_use_perceiver_resampler=True, max_conditioning_length=110250)
    settings = GPTTrainerConfig(
        model_args=arguments, batch_size=CLIPS, lr=2e-6, epochs=7, lr_scheduler="StepLR",
        optimizer_params={"betas": [0.8, 0.9]}, test_sentences=[{"text": "Hello: there.", "speaker_wav": find()}],
    )
    Trainer(TrainerArgs(grad_accum_steps=CLIPS * 2), settings).fit()
"""
HPARAMS = """
hop_length = 200
tts_dropout = 0.2
tts_schedule = [(5, 1e-3, 100, 8), (2, 1e-4, 300, 4)]
tts_bin_lengths = True
voc_upsample_factors = (5, 5, 8)
voc_seq_len = hop_length * 3
voc_lr = 3e-4
voc_test_samples = 50
"""


@pytest.fixture
def init(tmp_path, dataset):
    def init(*arguments, script=None):
        """Run `dstts init`, and return the config's path and all warnings as one string."""
        if script:
            (tmp_path / "script.py").write_text(script)
            arguments += ("--base", tmp_path / "script.py")
        (path := tmp_path / "run.yaml").unlink(missing_ok=True)
        with warnings.catch_warnings(record=True, action="always") as told:
            app(list(map(str, ["init", "--data", dataset, "--out", path, *arguments])), standalone_mode=False)
        return path, " ".join(str(each.message) for each in told)

    return init


def test_a_coqui_recipe_for_tacotron2(init):
    path, told = init(script=TACOTRON2)
    config = resolve_config(path)
    assert (config.family, config.model["mel"]["sample_rate"]) == ("tacotron2", 16000)
    assert [(each.reduction, each.steps, each.batch.clips) for each in config.phases] == [(5, 10, 8), (3, 30, 4)]
    assert "Not carried over: lr, print_step, audio.resample." in told
    assert config.data.language == "de"
    assert "Not carried over" in path.read_text()


def test_a_coqui_recipe_for_xtts(init, exported):
    path, told = init(script=XTTS)
    assert "the base is coqui/XTTS-v2" in told
    assert "lr_scheduler" in told.partition("Not carried over")[2]
    config = resolve_config(path, [f"model.base={exported}"])
    (phase,) = config.phases
    assert (config.batch.clips, phase.epochs, phase.lr["gpt"], config.optimizers["gpt"].betas) == (
        32,
        7,
        2e-6,
        (0.8, 0.9),
    )
    assert (config.model["training"]["reference_seconds"], config.evaluate.sentences[0].text) == (
        [3, 5],
        "Hello: there.",
    )
    path.with_name("model.pth").touch()
    assert yaml.safe_load(init(script=XTTS)[0].read_text())["model"]["base"] == str(path.with_name("model.pth"))


def test_hparams_alone_give_either_model(init):
    path, told = init(script=HPARAMS)
    config = resolve_config(path)
    assert (config.family, config.model["dropout"], config.model["mel"]["hop"]) == ("tacotron", 0.2, 200)
    assert [(each.reduction, each.steps, each.lr["tacotron"]) for each in config.phases] == [
        (5, 100, 1e-3),
        (2, 200, 1e-4),
    ]
    assert "Not carried over: tts_bin_lengths." in told
    path, told = init("--family", "wavernn", script=HPARAMS)
    config = resolve_config(path)
    assert (config.model["crop_frames"], config.phases[0].lr["wavernn"]) == (3, 3e-4)
    assert "Not carried over: voc_test_samples." in told


def test_every_dataset_is_used_and_what_is_left_out_is_told(init, tmp_path, dataset, exported):
    more = shutil.copytree(dataset, tmp_path / "more")
    shutil.copy(more / "wavs/0.wav", more / "wavs/unlisted.wav")
    (more / "wavs/1.wav").unlink()
    path, told = init("--base", exported, "--data", more)
    assert [source.path for source in resolve_config(path).data.train] == [dataset, more]
    assert "1 recording(s)" in told
    assert "1 of the 10 rows" in told


def test_a_new_language_alone_leaves_the_bases_weights_unless_asked(init, exported):
    path, told = init("--base", exported, "--language", "vi")
    assert resolve_config(path).model["lora"]
    assert "--no-lora" in told
    assert not resolve_config(init("--base", exported, "--language", "vi", "--no-lora")[0]).model["lora"]
    assert not resolve_config(init("--base", exported)[0]).model["lora"]


def test_a_schedule_suits_the_datasets_size(init):
    path, told = init("--family", "tacotron2")
    phases = resolve_config(path).phases
    assert sum(phase.steps for phase in phases) < 1000
    assert max(phase.batch.clips for phase in phases) == 10
    assert "give a --base" in told


@pytest.mark.parametrize(
    ("arguments", "script", "message"),
    [
        (["--family", "xtts"], None, "write a config with `model.preset`"),
        (["--family", "styletts2", "--all-phases"], None, "--all-phases is not for the family styletts2"),
        (["--family", "tacotron", "--all-phases"], None, "--all-phases is not for the family tacotron"),
        (["--family", "wavernn", "--lora"], None, "--lora is not for the family wavernn"),
        (["--family", "kokro"], None, "unknown family 'kokro'. Did you mean 'kokoro'"),
        (["--family", "xtts"], HPARAMS, "makes no GPTTrainerConfig"),
        ([], "print(1)", "is no recipe or hparams.py of a model that dstts knows"),
        ([], "tts_schedule = 5", "a setting of the wrong kind"),
    ],
)
def test_what_cannot_be_used_is_refused(init, arguments, script, message):
    with pytest.raises(UserError, match=message):
        init(*arguments, script=script)

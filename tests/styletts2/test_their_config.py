"""Test training from an upstream StyleTTS2 YAML file that is given as `--config`."""

import pytest
import yaml

from dstts.errors import UserError
from dstts.families.styletts2.bases import pretrained_weights
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks import BUILDERS
from dstts.families.styletts2.phases import PHASES
from dstts.nn.styletts.names import leaves
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.checkpoint import saved_steps
from tests.support import upstream
from tests.support.results import metrics
from tests.support.xtts import train

# Upstream's config has no key for the size of the discriminators.
SMALL = "model.discriminators={period_channels: [4, 8], fft_channels: 2}"
QUICK = [SMALL, "evaluate.speak=false", "report=false", "trial=false"]


@pytest.fixture
def fine_tuning(tmp_path, dataset, helpers, published):
    return upstream.write_config(tmp_path, dataset, pretrained_model=str(published), **helpers)


@pytest.fixture
def two_stages(tmp_path, dataset, helpers):
    return upstream.write_config(tmp_path, dataset, stages=True, **helpers)


def lengths(config):
    return {phase.name: phase.epochs for phase in config.phases}


def test_the_fine_tuning_config_becomes_the_same_run(fine_tuning, published, dataset):
    config = resolve_config(fine_tuning)
    model = config.model
    last = config.phases[-1]
    assert lengths(config) == {"stage2": 1, "diffusion": 2, "slm_adversarial": 1}
    assert (model["base"], model["training"]) == (str(published), {"fine_tune": True, "crop_frames": 90})
    assert (config.batch.clips, config.save.epochs, config.data.eval[0].audio_dir) == (4, 2, dataset / "wavs")
    assert [last.lr[name] for name in ("predictor", "bert", "decoder", "style_encoder")] == [1e-4, 2e-5, 3e-5, 3e-5]
    in_their_order = "mel generator slm_features monotonic s2s pitch energy duration duration_ce style diffusion"
    assert [last.losses[name].weight for name in in_their_order.split()] == list(upstream.WEIGHTS.values())
    assert model["adversarial"] == {
        **{"texts": str(fine_tuning.parent / "ood.txt"), "shortest_text": 6, "crop_frames": [20, 30]},
        **{"batch_share": 0.6, "discriminator_every": 3, "norm_threshold": 4, "gradient_scale": 0.02, "sigma": 1.4},
    }


def test_the_bases_sigma_data_beats_the_configs_placeholder_unless_it_is_fixed(fine_tuning):
    assert resolve_config(fine_tuning).model["noise"]["sigma_data"] == upstream.SIGMA_DATA
    fixed = resolve_config(fine_tuning, ["model_params.diffusion.dist.estimate_sigma_data=false"])
    assert fixed.model["noise"]["sigma_data"] == 0.2


def other(value):
    if isinstance(value, list):
        return [other(value[0]), *value[1:]]
    if isinstance(value, str):
        return f"{value}x"
    return not value if isinstance(value, bool) else value + (1 if isinstance(value, int) else 0.001)


def test_every_key_changes_the_run_or_is_refused_or_is_named(fine_tuning, tmp_path):
    path = fine_tuning
    before = resolve_config(path)
    silent = []
    for key, value in leaves(yaml.safe_load(path.read_text())):
        name = ".".join(key)
        try:
            after = resolve_config(path, [f"{name}={other(value)}"])
        except UserError:
            continue
        if after.model_dump() == before.model_dump() and name.lower() not in " ".join(after.notes):
            silent.append(name)
    assert silent == ["model_params.diffusion.dist.sigma_data"]  # Its value there is only a placeholder.


def test_one_run_goes_through_both_stages(two_stages):
    config = resolve_config(two_stages)
    assert lengths(config) == dict(zip(PHASES, (2, 5, 1, 2, 1), strict=True))
    assert [config.phases[index].lr["decoder"] for index in (1, 4)] == [1e-4, 3e-5]
    assert (config.model["base"], config.model["training"]["fine_tune"]) == (None, False)
    assert (config.model["bert"]["heads"], config.model["aligner"]["embedding_width"]) == (2, 12)
    assert list(lengths(resolve_config(two_stages, ["epochs_2nd=0"]))) == list(PHASES[:2])


def test_a_first_stage_in_log_dir_is_taken_up(two_stages, tmp_path):
    with pytest.raises(UserError, match=r"epochs_1st: 0 leaves out stage 1.* at .*first_stage.pth"):
        resolve_config(two_stages, ["epochs_1st=0"])
    upstream.write_checkpoint(tmp_path / "run/first_stage.pth")
    config = resolve_config(two_stages)
    assert (list(lengths(config)), config.model["base_stage"]) == (list(PHASES[2:]), "first")
    assert "stage 1 is taken from" in config.notes[0]
    assert list(lengths(resolve_config(two_stages, ["first_stage_path="]))) == list(PHASES)


def test_a_checkpoint_of_either_stage_goes_on_in_its_own(two_stages, tmp_path, published):
    early = upstream.write_checkpoint(tmp_path / "old/epoch_1st_00004.pth")
    for path, first in ((early, "stage1"), (published, "stage2")):
        config = resolve_config(two_stages, [f"pretrained_model={path}", "load_only_params=false"])
        assert (config.phases[0].name, config.model["training"]["fine_tune"]) == (first, False)
        assert "load_only_params: false is not honoured" in config.notes[0]


def test_overrides_and_lines_in_our_keys_win(fine_tuning, dataset):
    fine_tuning.write_text(fine_tuning.read_text() + "precision: bf16\n")
    overrides = ["batch.seconds=9", "phases.diffusion.steps=5", f"data.train={dataset}", "loss_params.lambda_F0=0.5"]
    config = resolve_config(fine_tuning, overrides)
    assert (config.precision, config.batch.clips, config.data.train[0].path) == ("bf16", None, dataset)
    assert (config.phases[1].steps, config.phases[1].losses["pitch"].weight) == (5, 0.5)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("batchsize=2", r"batchsize: unknown key. Did you mean 'batch_size'"),
        ("loss_params.lambda_mell=2", r"lambda_mell: unknown key. Did you mean 'lambda_mel'"),
        ("max_len=60", r"'max_len=60' \(max_len\): .* greater than or equal to 80"),
        ("optimizer_params.ft_lr=fast", r"\(optimizer_params.ft_lr\): .* valid number"),
        ("model_params.n_mels=100", "n_mels: the networks fit only 80"),
        ("model_params.style_dim=16", r"\(model_params.style_dim\): .* has style_width 8"),
        ("loss_params.joint_epoch=0", "joint_epoch: .* at least diff_epoch"),
        ("epochs=0", "nothing to train"),
        ("slmadv_params=3", "slmadv_params: expected a section"),
        ("max_len.frames=3", "max_len is a single value"),
        ("data_params.train_data=", r"data_params.train_data: give"),
        ("data_params.OOD_data=gone.txt", r"\(data_params.ood_data\): .* no file at"),
    ],
)
def test_a_mistake_is_named_in_the_users_own_keys(fine_tuning, override, message):
    with pytest.raises(UserError, match=message):
        resolve_config(fine_tuning, [override])


def test_it_trains_saves_by_epochs_and_resumes_from_its_resolved_config(fine_tuning, tmp_path):
    (fine_tuning.parent / "train.txt").write_text("3.wav|ɹˈɛd .|0\n5.wav|blˈuː .|1")
    short = ["batch_size=1", "phases.slm_adversarial.steps=1"]
    output = train(fine_tuning, *QUICK, *short, "save.keep=9").output
    assert "have no effect: device" in output
    assert saved_steps(tmp_path / "run") == [2, 4, 6, 7]  # Two steps are an epoch, and phases end at 2, 6 and 7.
    assert "resuming" in train(tmp_path / "run/config.yaml", "phases.slm_adversarial.steps=2").output
    last = [line for line in metrics(tmp_path / "run") if "clips" in line][-1]
    assert (last["step"], last["lr/bert"]) == (8, 2e-5)


def test_one_voice_takes_all_of_a_base_with_many_but_the_denoisers_norms(fine_tuning):
    config = resolve_config(fine_tuning, ["model_params.multispeaker=false"])
    assert any("the denoiser's norms start anew" in warning for warning in read_data(config, None)[1].warnings)
    settings = Settings.model_validate(config.model)
    one, many = (BUILDERS["diffusion"](settings.model_copy(update={"multispeaker": each})) for each in (False, True))
    one.load_state_dict(pretrained_weights(settings, "diffusion", one))
    many.load_state_dict(pretrained_weights(settings.model_copy(update={"multispeaker": True}), "diffusion", many))
    shared = one.state_dict().keys() & many.state_dict().keys()
    assert len(one.state_dict()) - len(shared) == 4 * settings.diffusion.layers
    assert all(one.state_dict()[name].equal(many.state_dict()[name]) for name in shared)


@pytest.mark.slow
def test_one_voice_is_fine_tuned_from_a_base_with_many_on_three_ranks(fine_tuning):
    short = ["batch_size=3", *(f"phases.{index}.steps=1" for index in range(3))]
    train(fine_tuning, "model_params.multispeaker=false", *QUICK, *short, ranks=3)
    assert metrics(fine_tuning.parent / "run")[-1]["phase"] == "slm_adversarial"

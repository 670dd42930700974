"""Compare training of the Tacotrons and WaveRNN on real DeepSpeed ranks with a plain PyTorch loop."""

import copy
from functools import cache, partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from dstts.api.plain_loop import uncached_feature
from dstts.api.registry import family_named
from dstts.api.spec import Loss
from dstts.api.testing import assert_matches_plain_loop, recipe_of, releasing_zero3
from dstts.errors import UserError
from dstts.nn.batch_norm import BatchNorm, advance_norms, memberships, moments_of
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import newest_checkpoint
from dstts.trainer.sampler import draw
from tests.support.fake_gpu import terms_on_fake_gpu
from tests.support.results import metrics
from tests.support.rounding import plain_loop_without_kinks, train_without_kinks
from tests.support.tacotrons import FAMILIES, write_config
from tests.support.xtts import train

slow = partial(pytest.param, marks=pytest.mark.slow)


def comparable(folder, dataset, family, **keys):
    # Adam turns a gradient that is only rounding into a full step, unless its epsilon is well above that.
    model = {"norm_clips": 2} | {"tacotron2": {"prenet_norm": True}, "wavernn": {"crop_frames": 4}}.get(family, {})
    return write_config(folder, dataset, family, model=model, optimizers={family: {"eps": 1e-4}}, **keys)


@pytest.fixture(scope="module")
def expected(tmp_path_factory, dataset):
    return cache(lambda family: plain_loop_without_kinks(comparable(tmp_path_factory.mktemp("plain"), dataset, family)))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("ranks", "stage", "micro_seconds"), [slow(1, "zero2", 60), (3, "zero3", 0.5)])
def test_any_ranks_stage_and_micro_batches_give_the_same_losses_weights_and_norms(
    tmp_path, dataset, expected, family, ranks, stage, micro_seconds
):
    deepspeed = releasing_zero3(tmp_path) if stage == "zero3" else stage
    train_without_kinks(
        comparable(tmp_path, dataset, family, deepspeed=deepspeed), f"batch.micro_seconds={micro_seconds}", ranks=ranks
    )
    assert_matches_plain_loop(tmp_path / "run", expected(family), loss_tolerance=1e-4, update_tolerance=5e-3)


@pytest.mark.parametrize("family", ["tacotron2", slow("tacotron"), "wavernn"])  # The Tacotrons recompute the same loop.
def test_a_run_goes_on_with_other_ranks_stage_and_recomputation(tmp_path, dataset, expected, family):
    path = comparable(tmp_path, dataset, family, save={"every": 1, "keep": 9})
    first_two = [phase.model_dump(mode="json") for phase in resolve_config(path).phases[:2]]
    train_without_kinks(
        comparable(tmp_path / "begun", dataset, family, run_dir=str(tmp_path / "run"), phases=first_two),
        "phases.1.steps=1",
        ranks=3,
    )
    outcome = train_without_kinks(
        path, f"deepspeed={releasing_zero3(tmp_path)}", "activation_checkpointing=true", ranks=2
    )
    assert "resuming from" in outcome.output
    assert_matches_plain_loop(tmp_path / "run", expected(family), loss_tolerance=1e-4, update_tolerance=5e-3)


def test_frozen_norms_keep_their_averages_and_a_group_that_cannot_be_split_is_named(tmp_path, dataset):
    path = write_config(
        tmp_path, dataset, "tacotron2", phases=[{"name": "train", "steps": 1, "freeze": "tacotron2.*norm*"}]
    )
    assert "Lower model.norm_clips" in train(path, "batch.micro_seconds=1").output
    assert newest_checkpoint(tmp_path / "run").weights("tacotron2")["encoder.norms.0.running_var"].eq(1).all()


def test_each_group_is_normalised_by_itself():
    x = torch.randn(5, 3, 7)
    norm = BatchNorm(3)
    groups = memberships(draw(range(5), 0, 1)[0], clips=5, most=3)
    torch.testing.assert_close(norm(x, groups=groups), torch.cat([norm(x[:3]), norm(x[3:])]))


def test_batch_norm_keeps_the_small_variance_of_a_steady_sound():
    x = 30 + 0.03 * torch.randn(3, 4, 7)
    exact = nn.BatchNorm1d(4).double()(x.double())
    torch.testing.assert_close(BatchNorm(4)(x), exact.float(), atol=1e-3, rtol=0)


def test_batch_norm_is_torchs_over_the_unpadded_frames():
    torch.manual_seed(0)
    ours = BatchNorm(3)
    theirs = nn.BatchNorm1d(3)
    real = torch.arange(7) < torch.tensor([7, 2, 4])[:, None]
    for _ in range(2):
        x = (5 + 2 * torch.randn(3, 3, 7)).requires_grad_()
        slope = torch.randn(13, 3)
        results = ours(x, real).mT[real], theirs(x.mT[real])
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad((result * slope).sum(), x) for result in results))
        advance_norms(ours, moments_of(ours))
    torch.testing.assert_close(ours.eval()(x), theirs.eval()(x))


class Setup:
    def __init__(self, folder, dataset, family):
        self.config, self.recipe, _ = recipe_of(write_config(folder, dataset, family, model={"dropout": 0.1}))
        self.phase = self.recipe.phases[1]
        self.family = family
        self.draws, shared = draw(range(4), seed=0, step=1)
        self.plan = self.phase.plan(
            self.draws, shared, {name: uncached_feature(each, {}) for name, each in self.phase.features.items()}
        )
        torch.manual_seed(0)
        self.network = self.recipe.components[family].build()

    def totals(self, network, draws):
        terms = self.phase.updates[0].losses(SimpleNamespace(**{self.family: network}), self.plan.load(draws))
        return {name: term.total for name, term in terms.items() if isinstance(term, Loss)}


@pytest.fixture(scope="module", params=FAMILIES)
def setup(request, tmp_path_factory, dataset):
    return Setup(tmp_path_factory.mktemp("setup"), dataset, request.param)


def test_a_clips_losses_do_not_depend_on_its_batch_mates(setup):
    network = copy.deepcopy(setup.network).eval()
    with torch.no_grad():
        for parameter in network.parameters():  # Biases start at zero, which would hide padding.
            parameter += 0.1 * torch.randn_like(parameter)
    together = setup.totals(network, setup.draws)
    alone = [setup.totals(network, [each]) for each in setup.draws]
    torch.testing.assert_close(
        together, {name: sum(each[name] for each in alone) for name in together}, rtol=1e-5, atol=0
    )


def test_the_losses_are_those_that_a_config_can_weigh_and_leave_nothing_on_the_cpu(setup):
    batch = setup.plan.load(setup.draws)
    terms = terms_on_fake_gpu(setup.recipe, setup.phase, batch)
    assert {term.total.device.type for term in terms.values()} == {"cuda"}
    assert {name for name, term in terms.items() if isinstance(term, Loss)} == set(setup.config.phases[1].losses)
    with pytest.raises(RuntimeError, match="device"):
        terms_on_fake_gpu(setup.recipe, setup.phase, batch, left_behind="running_mean")


def test_the_stop_loss_trains_only_the_stop_net_and_the_coarse_decoder_spares_the_encoder(tmp_path, dataset):
    setup = Setup(tmp_path, dataset, "tacotron2")

    def reached(loss):
        setup.network.zero_grad()
        setup.totals(setup.network, setup.draws)[loss].backward()
        return {name for name, parameter in setup.network.named_parameters() if parameter.grad is not None}

    assert reached("stop") == {"decoder.stop.weight", "decoder.stop.bias"}
    assert {name.split(".")[0] for name in reached("coarse")} == {"coarse_decoder"}


def test_a_run_is_judged_without_a_speaker_encoder_of_its_own_and_follows_noam(trained):
    lines = metrics(trained("tacotron2") / "run")
    assert [line["lr/tacotron2"] for line in lines[:3]] == pytest.approx(
        [5e-3 * step / 3 for step in (1, 2, 3)]
    )  # This warm-up fits into the run.
    assert 0 < lines[0]["speed/padding"] < 0.6
    assert "eval/runaway" in lines[-1]
    assert 0 < lines[-1]["eval/similarity"] < 0.9
    for family in FAMILIES:
        assert "failed" not in (trained(family) / "output").read_text()
        assert (trained(family) / "run/report.html").is_file()


@pytest.mark.parametrize(
    ("family", "schedule"),
    [
        ("tacotron2", [(6, 10_000, 64, 1e-4), (4, 40_000, 32, 1e-4), (3, 50_000, 32, 1e-4), (2, 300_000, 32, 1e-4)]),
        ("tacotron", [(7, 10_000, 32, 1e-3), (5, 90_000, 32, 1e-4), (2, 80_000, 16, 1e-4), (2, 170_000, 8, 1e-4)]),
    ],
)
def test_the_default_is_the_originals_gradual_training(tmp_path, dataset, family, schedule):
    config = resolve_config(
        write_config(tmp_path, dataset, family, model={"preset": "ljspeech"}, phases=None, batch={"clips": None})
    )
    assert [(each.reduction, each.steps, each.batch.clips, each.lr[family]) for each in config.phases] == schedule


@pytest.mark.parametrize(
    ("family", "override", "message"),
    [
        ("tacotron2", "phases.0.reduction=7", r"phases.0.reduction: the decoder makes at most 6"),
        ("wavernn", "phases.0.reduction=2", "phases.0.reduction: unknown key"),
        ("tacotron2", "model.text.cleaner=englsh", "Did you mean 'english'"),
        ("tacotron2", "model.mel.highest=9000", "cannot reach from 0 to 9000 Hz"),
        ("tacotron", "model.preset=null", "give either `base`"),
        ("wavernn", "model.upsampling=[5, 5]", "multiplies to 25, and mel.hop is 200"),
        ("wavernn", "model.mels_from=nowhere", "model.mels_from: there is nothing at"),
    ],
)
def test_a_config_that_cannot_work_is_refused(tmp_path, dataset, family, override, message):
    with pytest.raises(UserError, match=message):
        resolve_config(write_config(tmp_path, dataset, family), [override])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_resumed_run_keeps_its_norm_clips_and_an_export_has_none(family):
    bases = family_named(family).bases
    resumed = bases.settings({"preset": "tiny", "norm_clips": 3}).model_dump(mode="json")
    assert bases.settings({"preset": "tiny"}, resumed).norm_clips == 3
    assert bases.settings({"preset": "tiny", "norm_clips": 4}, resumed).norm_clips == 4
    assert not {"norm_clips", "mels_from"} & bases.settings({"preset": "tiny"}).lasting().keys()


@pytest.mark.parametrize(("family", "module"), [("tacotron", "tacotron.batches"), ("wavernn", "wavernn.recipe")])
def test_the_key_of_cached_mels_follows_the_version_and_the_settings(tmp_path, dataset, monkeypatch, family, module):
    def key(*overrides):
        return recipe_of(write_config(tmp_path, dataset, family), *overrides)[1].phases[0].features["mel"].settings

    usual = key()
    assert key("model.dropout=0") == usual != key("model.mel.lowest=50")
    monkeypatch.setattr(f"dstts.families.{module}.FEATURES_VERSION", 0)
    assert key() != usual


def test_the_folder_of_another_familys_run_is_refused(tmp_path, dataset, trained):
    with pytest.raises(UserError, match="holds a run of the family tacotron2"):
        resolve_config(write_config(tmp_path, dataset, "tacotron", run_dir=str(trained("tacotron2") / "run")))

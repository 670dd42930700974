"""Test which components StyleTTS2's phases train, and how its steps are planned."""

from dataclasses import replace

import pytest
import torch

from dstts.api.spec import Loss
from dstts.api.testing import recipe_of, releasing_zero3
from dstts.errors import UserError
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks import ACOUSTIC, PROSODIC
from dstts.families.styletts2.phases import PHASES, losses_of, trained_in
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import Checkpoint, newest_checkpoint
from dstts.tools.plan import Hardware, make_plan
from tests.support import styletts2
from tests.support.fake_gpu import terms_on_fake_gpu
from tests.support.xtts import train


@pytest.mark.parametrize("name", PHASES)
def test_a_phase_has_the_rates_and_losses_that_a_config_can_set_and_leaves_nothing_on_the_cpu(setup, name):
    phase, _, batch = setup.planned(name)
    terms = terms_on_fake_gpu(setup.recipe, phase, batch)
    assert {term.total.device.type for term in terms.values()} == {"cuda"}
    losses = {name for name, term in terms.items() if isinstance(term, Loss)}
    assert losses - {"too_short"} == set(losses_of(name, setup.settings))
    assert {each for update in phase.updates for each in update.trains} == set(trained_in(name, setup.settings))


def test_the_longest_half_goes_before_the_slm_and_a_micro_batch_without_any_adds_nothing(setup):
    clips = [1, 2, 9, 6]  # 0.33, 1.4, 0.5 and 1.3 s, unless one is held out
    seconds = [setup.planned("stage1", [clip])[2].pairs.counts[0] for clip in clips]
    phase, plan, batch = setup.planned("slm_adversarial", clips)
    longest = sorted(sorted(range(4), key=seconds.__getitem__, reverse=True)[:2])
    assert (batch.slm.clips.tolist(), plan.counts["slm_clips"]) == (longest, 2)
    assert setup.terms(phase, batch)["slm_adversarial"].total > 0

    idle = setup.terms(phase, setup.planned("slm_adversarial", clips, set(range(4)) - set(longest))[2])
    assert [idle[name].total for name in ("slm_adversarial", "slm_discriminator", "too_short")] == [0, 0, 0]


def test_speech_that_is_shorter_than_its_crop_is_left_out_and_counted(tmp_path, dataset):
    setup = styletts2.Setup(tmp_path, dataset)
    setup.modules["predictor"].duration_proj["linear_layer"].bias.data.fill_(-9)
    phase, plan, batch = setup.planned("slm_adversarial")
    terms = setup.terms(phase, batch)
    assert (terms["slm_adversarial"].total, terms["too_short"].total) == (0, plan.counts["slm_clips"])


def test_short_recordings_shorten_the_adversarial_crop_instead_of_ending_the_phase(tmp_path, dataset):
    batch = styletts2.Setup(tmp_path, dataset, model={"adversarial": {"crop_frames": [400, 500]}}).planned(
        "slm_adversarial"
    )[2]
    assert 0 < batch.slm.pairs < min(batch.pairs.counts[clip] for clip in batch.slm.clips)


def test_the_adversarial_updates_draw_on_both_kinds_of_text(setup):
    _, _, batch = setup.planned("slm_adversarial", [*range(8)] * 4)
    slm = batch.slm

    def texts(padded):
        return [row[:count].tolist() for row, count in zip(padded.tokens, padded.lengths.counts, strict=True)]

    pairs = zip(texts(slm.texts), slm.clips, strict=True)
    own = torch.tensor([text == texts(batch.texts)[clip] for text, clip in pairs])
    assert own.any() and not own.all()
    assert slm.own_style.any() and not slm.own_style[~own].any()


@pytest.mark.parametrize("equal_lengths", [False, True])
def test_the_head_learns_against_reconstructions_too(setup, equal_lengths):
    phase, _, batch = setup.planned("slm_adversarial")

    def loss(**keys):
        return setup.terms(phase, replace(batch, slm=replace(batch.slm, **keys)))["slm_discriminator"].total

    regularised = loss(against_reconstruction=True, equal_lengths=equal_lengths)
    assert regularised.requires_grad and regularised.isfinite()
    assert regularised != loss(against_reconstruction=False)


def moved(run_dir, before, after):
    """Return the components whose weights differ between two steps."""
    old, new = (Checkpoint.open(run_dir / f"step-{step}") for step in (before, after))

    def differs(name):
        return not old.has(name) or any(not torch.equal(old.weights(name)[k], v) for k, v in new.weights(name).items())

    return set(filter(differs, new.manifest.components))


def test_the_second_stage_starts_its_style_encoder_from_the_first_and_leaves_that_stage_alone(tmp_path, dataset):
    phases = [{"name": "stage1", "steps": 2}, {"name": "stage2", "steps": 1, "lr": {"predictor_encoder": 0}}]
    phases += [{"name": "diffusion", "steps": 1}]
    keys = {"save": {"every": 1, "keep": 9}, "trial": True, "batch": {"clips": 2}}
    train(styletts2.write_config(tmp_path, dataset, phases=phases, **keys))
    run_dir = tmp_path / "run"
    assert moved(run_dir, 1, 2) == {*ACOUSTIC, "text_aligner"}
    assert moved(run_dir, 2, 3) == {*PROSODIC, "slm"}  # The SLM is new, and only read.
    assert moved(run_dir, 3, 4) == {*PROSODIC, "diffusion", "style_spread", "discriminators"}
    third = Checkpoint.open(run_dir / "step-3")
    torch.testing.assert_close(third.weights("predictor_encoder"), third.weights("style_encoder"), rtol=0, atol=0)
    assert newest_checkpoint(run_dir).weights("style_spread")["clips"] == 2


@pytest.mark.parametrize("deepspeed", ["zero2", pytest.param("zero3", marks=pytest.mark.slow)])
def test_the_slms_verdict_alone_moves_weights_with_one_clip_on_each_rank(tmp_path, dataset, deepspeed):
    silent = dict.fromkeys(
        set(losses_of("diffusion", Settings.model_validate({"aligner": {"kind": "forward_sum"}}))), 0
    )
    phases = [{"name": "stage1", "steps": 1}, styletts2.steady("slm_adversarial", steps=3, losses=silent)]
    keys = {
        "batch": {"clips": 3},
        "optimizers": {name: {"weight_decay": 0, "betas": [0, 0.99]} for name in styletts2.COMPONENTS},
        "save": {"every": 1, "keep": 9},
        "deepspeed": releasing_zero3(tmp_path) if deepspeed == "zero3" else deepspeed,
    }
    train(styletts2.write_config(tmp_path, dataset, phases=phases, **keys), ranks=3)
    reached = {"bert", "bert_encoder", "predictor", "diffusion", "style_spread"}
    assert moved(tmp_path / "run", 2, 3) == reached
    # Its head steps every second time. Both SLM clips of this step keep their own style, so none is sampled.
    assert moved(tmp_path / "run", 3, 4) == reached - {"diffusion"} | {"slm"}


def test_a_weight_of_zero_saves_the_discriminators_and_the_slm(tmp_path, dataset):
    phases = [{"name": "stage1_tma", "losses": {"generator": 0, "slm_features": 0}}]
    (update,) = recipe_of(styletts2.write_config(tmp_path, dataset, phases=phases))[1].phases[0].updates
    assert update.reads == ("mel_distance",)


def test_the_second_stage_is_refused_without_a_first(tmp_path, dataset):
    with pytest.raises(UserError, match="Put a stage1 phase before it"):
        resolve_config(styletts2.write_config(tmp_path, dataset, phases=[{"name": "stage2"}]))


@pytest.mark.slow
def test_its_memory_can_be_planned(tmp_path, dataset):
    phases = [{"name": name, "steps": 1} for name in ("stage2", "slm_adversarial")]
    path = styletts2.write_config(tmp_path, dataset, model=styletts2.FINE_TUNING, phases=phases, batch={"clips": 2})
    plan = make_plan(path, [], Hardware(2, 24, tflops=100, bandwidth=12, on_gpu=True))
    early, late = plan.phases
    assert 0 < early.compute_seconds / early.seconds_of_audio < late.compute_seconds / late.seconds_of_audio
    assert early.memory["zero2"].device < late.memory["zero2"].device

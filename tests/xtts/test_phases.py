"""Test which components each XTTS phase trains, and which ones each loss sends gradients to."""

import shutil
from types import SimpleNamespace

import pytest
import soundfile
import torch

from dstts.api.plain_loop import uncached_feature
from dstts.api.spec import Loss
from dstts.api.testing import recipe_of, releasing_zero3
from dstts.families.xtts.networks.sequences import IGNORE_INDEX
from dstts.storage.checkpoint import Checkpoint, newest_checkpoint
from dstts.tools.export import export_run
from dstts.trainer.sampler import draw
from tests.support import xtts
from tests.support.fake_gpu import terms_on_fake_gpu
from tests.support.results import values

GENERATOR = {"gpt", "aligner", "vocoder", "speaker_encoder"}


def changed(before, after):
    """Return the names of the tensors that differ between two checkpoints. A new component counts as changed."""
    return {
        f"{component}.{name}"
        for component in after.manifest.components
        for old in [before.weights(component) if before.has(component) else {}]
        for name, tensor in after.weights(component).items()
        if name not in old or not torch.equal(tensor, old[name])
    }


def components(names):
    return {name.split(".")[0] for name in names}


@pytest.mark.parametrize(
    ("step", "trained"),
    [
        (2, {"codec"}),
        (4, GENERATOR),
        (6, GENERATOR | {"discriminators"}),
        (8, GENERATOR | {"discriminators", "slm"}),
    ],
)
def test_each_phase_changes_exactly_its_components(trained_run, step, trained):
    names = changed(*(Checkpoint.open(trained_run / f"step-{n}") for n in (step - 1, step)))
    assert components(names) == trained
    assert not any(name.startswith("slm.backbone") for name in names)


@pytest.mark.parametrize(
    ("phase", "trained", "losses"),
    [
        ({"name": "pretrain"}, {"gpt"}, {"codes", "text"}),
        (
            {"name": "pretrain", "freeze": ["gpt", "vocoder", "aligner"], "unfreeze": ["discriminators"]},
            {"discriminators"},
            {"codes", "text", "mel", "stft", "discriminator"},
        ),
        ({"name": "pretrain", "freeze": ["aligner"]}, {"gpt", "vocoder"}, {"codes", "text", "mel", "stft"}),
        (
            {"name": "pretrain", "unfreeze": ["discriminators"]},
            {"gpt", "discriminators"},
            {"codes", "text", "mel", "stft", "discriminator"},
        ),
    ],
)
def test_fine_tuning_an_export_trains_what_the_config_says(tmp_path, dataset, exported, phase, trained, losses):
    model = {"preset": None, "base": str(exported)}
    xtts.train(xtts.write_config(tmp_path, dataset, model=model, phases=[phase | {"steps": 2}], save={"every": 1}))
    first, second = (Checkpoint.open(tmp_path / f"run/step-{step}") for step in (1, 2))
    assert components(changed(first, second)) == trained
    assert values(tmp_path / "run", "loss")[0].keys() == losses


def test_fine_tuning_starts_from_the_bases_weights(tmp_path, dataset, trained_run, exported):
    model = {"preset": None, "base": str(exported)}
    phases = [{"name": "pretrain", "steps": 1, "lr": 0}]
    xtts.train(xtts.write_config(tmp_path, dataset, model=model, phases=phases))
    assert not changed(newest_checkpoint(trained_run), newest_checkpoint(tmp_path / "run"))


def test_a_run_resumes_without_its_base(tmp_path, dataset, exported):
    base = shutil.copytree(exported, tmp_path / "base")
    model = {"preset": None, "base": str(base)}
    phases = [{"name": "pretrain", "steps": 1}]
    path = xtts.write_config(tmp_path, dataset, model=model, phases=phases)
    xtts.train(path)
    shutil.rmtree(base)
    xtts.train(path, "phases.0.steps=2")
    assert export_run(tmp_path / "run", tmp_path / "voice").step == 2


def test_optimizer_state_carries_over_from_phase_to_phase(trained_run):
    stored = newest_checkpoint(trained_run).manifest.components
    steps = {name: set(stored[name].optimizer_steps.values()) for name in ("codec", "gpt", "discriminators", "slm")}
    assert steps == {"codec": {2}, "gpt": {6}, "discriminators": {4}, "slm": {2}}


@pytest.fixture(scope="module")
def setup(tmp_path_factory, dataset):
    """Return each phase with a batch of all the clips, and freshly built modules."""
    path = xtts.write_config(tmp_path_factory.mktemp("phases"), dataset)
    _, recipe, corpus = recipe_of(path, "phases.joint.losses.guidance=1")
    torch.manual_seed(0)
    modules = {name: component.build() for name, component in recipe.components.items()}
    modules["guide"].advance(torch.rand(modules["guide"].record.shape))

    def planned(name):
        phase = recipe.phases[xtts.PHASES.index(name)]
        features = {key: uncached_feature(feature, modules) for key, feature in phase.features.items()}
        draws, shared = draw(range(len(corpus.seconds)), seed=0, step=1)
        plan = phase.plan(draws, shared, features)
        return phase, plan, plan.load(draws)

    return SimpleNamespace(recipe=recipe, modules=modules, planned=planned)


@pytest.mark.parametrize(
    ("phase", "loss", "reached"),
    [
        ("pretrain", "mel", {"vocoder", "speaker_encoder"}),
        ("pretrain", "alignment", {"aligner"}),
        ("joint", "guidance", {"gpt"}),
        ("joint", "mel", {"gpt", "vocoder", "speaker_encoder"}),
        ("joint", "adversarial", {"gpt", "vocoder", "speaker_encoder"}),
        ("joint", "slm_features", {"gpt", "vocoder", "speaker_encoder"}),
        ("slm_adversarial", "slm_adversarial", {"gpt", "vocoder", "speaker_encoder"}),
    ],
)
def test_a_loss_alone_reaches_the_right_components(setup, phase, loss, reached):
    phase, _, batch = setup.planned(phase)
    total = phase.updates[0].losses(SimpleNamespace(**setup.modules), batch)[loss].total

    def has_gradient(name):
        gradients = torch.autograd.grad(
            total, list(setup.modules[name].parameters()), allow_unused=True, retain_graph=True
        )
        return any(gradient is not None and gradient.any() for gradient in gradients)

    assert set(filter(has_gradient, phase.updates[0].trains)) == reached


@pytest.mark.parametrize("deepspeed", ["zero2", "zero3"])
def test_the_slms_loss_alone_moves_the_gpt_and_the_vocoder_through_the_engines(tmp_path, dataset, deepspeed):
    silent = dict.fromkeys(("codes", "text", "mel", "stft", "alignment", "adversarial", "features", "slm_features"), 0)
    phases = [{"name": "slm_adversarial", "steps": 1, "losses": silent}]
    deepspeed = releasing_zero3(tmp_path) if deepspeed == "zero3" else deepspeed
    xtts.train(xtts.write_config(tmp_path, dataset, phases=phases, deepspeed=deepspeed), ranks=2)
    (norms,) = values(tmp_path / "run", "grad_norm")
    assert min(norms["gpt"], norms["vocoder"]) > 0 == norms["aligner"]


def test_the_planned_counts_are_those_of_the_loaded_batch(setup):
    _, plan, batch = setup.planned("pretrain")
    assert (batch.sequences.codes.targets == IGNORE_INDEX).any(), (
        "the speaker with one clip must not be able to copy from it"
    )
    assert plan.counts == {
        "clips": len(batch.references),
        "codes": (batch.sequences.codes.targets != IGNORE_INDEX).sum(),
        "tokens": (batch.sequences.text.targets != IGNORE_INDEX).sum(),
        "frames": sum(batch.aligner_audio.frame_counts),
    }


def on_fake_gpu(setup, phase_name, left_behind=None):
    phase, _, batch = setup.planned(phase_name)
    return terms_on_fake_gpu(setup.recipe, phase, batch, left_behind)


@pytest.mark.parametrize("phase", xtts.PHASES)
def test_no_loss_leaves_a_tensor_on_the_cpu(setup, phase):
    terms = on_fake_gpu(setup, phase)
    assert {term.total.device.type for term in terms.values()} == {"cuda"}
    assert all(term.total.shape == () for term in terms.values() if isinstance(term, Loss))


@pytest.mark.parametrize("buffer", ["window", "filters"])
def test_the_fake_gpu_notices_a_tensor_on_the_cpu(setup, buffer):
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        on_fake_gpu(setup, "pretrain", left_behind=buffer)


def test_a_new_vocoder_trains_on_quiet_narrow_recordings_at_a_raised_level_and_over_its_whole_band(tmp_path, dataset):
    def crops(data):
        _, recipe, _ = recipe_of(xtts.write_config(tmp_path / "run", data, model={"training": {"crop_seconds": 0.4}}))
        phase = recipe.phases[1]
        modules = {"codec": recipe.components["codec"].build()}
        draws, shared = draw(range(9), seed=0, step=1)
        features = {name: uncached_feature(each, modules) for name, each in phase.features.items()}
        return phase.plan(draws, shared, features).load(draws).crops

    quiet = shutil.copytree(dataset, tmp_path / "quiet")
    for path in (quiet / "wavs").iterdir():
        soundfile.write(path, soundfile.read(path)[0] / 30, 8000)
    assert crops(quiet).band.eq(1).all()
    assert crops(quiet).audio.abs().amax(1).min() > 0.2
    assert crops(dataset).band.min() == 0.5  # Wider recordings teach the rest.

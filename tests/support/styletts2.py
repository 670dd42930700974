"""Configure small StyleTTS2 runs on the synthetic audio of the XTTS tests."""

from types import SimpleNamespace

import torch
import yaml

from dstts.api.plain_loop import uncached_feature
from dstts.api.testing import recipe_of
from dstts.config.schema import merge_settings
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.phases import PHASES
from dstts.trainer.sampler import draw

COMPONENTS = (
    *("text_encoder", "style_encoder", "decoder", "text_aligner", "bert", "bert_encoder", "predictor"),
    *("predictor_encoder", "diffusion", "discriminators", "slm"),
)
OTHER_TEXTS = ("ðə kwˈɪk bɹˈaʊn fˈɑːks|0", "dʒˈʌmps ˌoʊvɚ ɐ dˈɑːɡ .|0", "nˈoʊ|0")
# These settings fine-tune upstream's aligner and its HiFi-GAN decoder.
FINE_TUNING = {
    "aligner": {"kind": "asr", "width": 16, "embedding_width": 8},
    "decoder": {"kind": "hifigan", "upsample_rates": [20, 8], "upsample_kernels": [20, 8], "channels": 8},
    "training": {"fine_tune": True},
}


def steady(name, **keys):
    """Return a short phase at upstream's constant learning rate.

    At ten times that rate, a rounding error in the untrained predictor grows tenfold with each step.
    """
    return {"name": name, "steps": 2, "lr": 1e-4, "schedule": {"kind": "constant", "warmup": 0}} | keys


def comparable(model=None, phases=PHASES, steps=2, eps=1e-3):
    """Return config keys for a run that a plain loop can reproduce. Its last phase has one clip for each of 3 ranks."""
    return {
        # Every adversarial step is rescaled.
        "model": merge_settings({"adversarial": {"norm_threshold": 1e-9}}, model or {}),
        # Adam turns a gradient that is only rounding into a full step, unless its epsilon is well above that.
        "optimizers": {name: {"eps": eps} for name in COMPONENTS},
        "phases": [*(steady(name, steps=steps) for name in phases), steady("slm_adversarial", batch={"clips": 3})],
    }


def write_config(folder, dataset, **keys):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ood.txt").write_text("\n".join(OTHER_TEXTS))
    tree = {
        "family": "styletts2",
        "model": {"preset": "tiny", "adversarial": {"texts": str(folder / "ood.txt")}},
        "data": {"train": str(dataset)},
        "run_dir": str(folder / "run"),
        "batch": {"clips": 4},
        "trial": False,
        "evaluate": {"speak": False},
        "report": False,
        "phases": [{"name": name, "steps": 2} for name in PHASES],
    }
    (folder / "run.yaml").write_text(yaml.safe_dump(merge_settings(tree, keys)))
    return folder / "run.yaml"


class Setup:
    """Hold a StyleTTS2 recipe and its untrained modules, built in the test's own process."""

    def __init__(self, folder, dataset, **keys):
        self.config, self.recipe, _ = recipe_of(write_config(folder, dataset, **keys))
        self.settings = Settings.model_validate(self.config.model)
        torch.manual_seed(0)
        self.modules = {name: each.build() for name, each in self.recipe.components.items() if "pitch" not in name}

    def planned(self, name, clips=range(4), slots=None):
        phase = self.recipe.phases[PHASES.index(name)]
        draws, shared = draw(clips, seed=0, step=1)
        plan = phase.plan(
            draws, shared, {key: uncached_feature(each, self.modules) for key, each in phase.features.items()}
        )
        return phase, plan, plan.load([draws[slot] for slot in slots or range(len(draws))])

    def terms(self, phase, batch):
        parts = SimpleNamespace(**self.modules)
        return {name: term for update in phase.updates for name, term in update.losses(parts, batch).items()}

"""Define a toy family without speech, which uses every feature of the interface between families and the trainer."""

from dataclasses import dataclass, field

import torch
from torch import nn

from dstts.api.spec import Component, Loss, OptimizerSpec, ParameterGroup, Phase, Plan, Recipe, Statistic, Update
from dstts.config.schema import Config
from dstts.data.corpus import Corpus

WIDTH = 7  # No tensor of this width divides evenly among 2 or 3 ranks.
CORPUS = Corpus([1 + (7 * clip) % 5 for clip in range(13)], [bytes([clip] * 16) for clip in range(13)], 11, "toy")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh())
        self.second = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("centre", torch.zeros(WIDTH))

    def forward(self, x):
        return self.second(self.first(x - self.centre.to(x.dtype)))


@dataclass
class Batch:
    x: torch.Tensor
    poison: torch.Tensor
    handed_on: dict = field(default_factory=dict)


def generator_losses(parts, batch):
    """Call two engines in series, the second one twice, with a data-parallel part that feeds an engine and a loss."""
    hidden = parts.bridge(parts.front(batch.x)).sin()
    made = parts.back(parts.back(hidden) + hidden)
    batch.handed_on["made"] = made.detach()
    return {
        "fit": Loss((made - batch.x.roll(1, 1)).square().sum(), per="rows"),
        "hidden": Loss(hidden.square().sum(), per="clips"),
        "fool": Loss((1 - parts.critic(made)).square().sum(), per="rows"),
        "sum": Statistic(hidden.sum(0)),
    }


def move_centre(modules, totals):
    modules["bridge"].centre.lerp_(totals["sum"], 0.01)


def critic_losses(parts, batch):
    total = (1 - parts.critic(batch.x)).square().sum() + parts.critic(batch.handed_on["made"]).square().sum()
    # The square root of 0 is finite and its slope is not, so a poisoned step has a bad gradient only.
    return {"critic": Loss(total + (total * 0 + 1 - batch.poison).sqrt() * 0.0, per="rows")}


def second_update(parts, batch):
    """Train `front` a second time in the step, against the critic's new weights."""
    return {"again": Loss(parts.critic(parts.front(batch.x)).square().sum(), per="rows")}


def recipe(config):
    def plan(draws, shared, features):
        shift = shared.random("shift").random()
        bad_slot = 0 if draws[0].clip in config.model.get("poisoned", ()) else None

        def load(own):
            rows = [torch.randn(CORPUS.seconds[d.clip], WIDTH, generator=d.randomness.generator("x")) for d in own]
            return Batch(torch.cat(rows) + shift, torch.tensor(float(any(d.slot == bad_slot for d in own))))

        return Plan({"rows": sum(CORPUS.seconds[draw.clip] for draw in draws), "clips": len(draws)}, load)

    biases = ParameterGroup(lambda name: name.endswith("bias"), lr_scale=2, options={"weight_decay": 0})
    adamw = OptimizerSpec(torch.optim.AdamW, {"weight_decay": 0.1, "eps": 1e-2}, (biases,))
    components = {
        "front": Component(Net, adamw, sharded=True, recomputed=lambda net: [net.first]),
        "bridge": Component(Net, OptimizerSpec(torch.optim.RAdam), recomputed=lambda net: [net.first]),
        "back": Component(Net, adamw, sharded=True, recomputed=lambda net: [net.first]),
        "critic": Component(Net, OptimizerSpec(torch.optim.SGD, {"momentum": 0.9}), sharded=True),
    }
    updates = (
        Update(("front", "bridge", "back"), generator_losses, reads=("critic",), commit=move_centre),
        Update(("critic",), critic_losses),
        Update(("front",), second_update, reads=("critic",), every=2, gradient_scales={"front.second": 0.1}),
    )
    return Recipe(components, (Phase(updates, plan),) * len(config.phases))


def config(run_dir, phases=None, **keys):
    common = {
        "name": "toy",
        "steps": 3,
        "lr": {"front": 0.02, "bridge": 0.02, "back": 0.02, "critic": 0.02},
        "clip_norm": {"front": 0.3, "bridge": 0.3, "critic": 100},
        "losses": {"fit": 1, "hidden": 0.5, "fool": 0.3, "critic": 1, "again": 1},
    }
    # `back.first` rests for a phase, so it ends with another step count than the rest of its engine.
    phases = phases or [{}, {"freeze": ["back.first"], "batch": {"clips": 2}}, {"batch": {"seconds": 20}}]
    tree = {"data": {"train": "unused"}, "run_dir": run_dir, "trial": False, "batch": {"clips": 5, "micro_seconds": 99}}
    tree["evaluate"] = {"speak": False}
    return Config.model_validate(tree | {"phases": [common | phase for phase in phases]} | keys)

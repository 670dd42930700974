"""Adapt a demo's training run to this machine, and to the auxiliary models that can be downloaded."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from dstts.errors import UserError, first_line
from dstts.evaluation.scorer import Scorer
from dstts.nn import slm
from dstts.nn.styletts.training import uses_slm
from dstts.run.config import resolve_config


def say(message: str) -> None:
    print(message, flush=True)


def default_ranks() -> int:
    """Return the number of ranks that a demo trains on: one if there is exactly one GPU, and otherwise two."""
    return min(2, torch.cuda.device_count() or 2)


def with_what_is_available(path: Path, overrides: Sequence[str]) -> list[str]:
    """Download the recogniser and the SLM discriminator's model, and return overrides that disable any that fail."""
    config = resolve_config(path, overrides)
    overrides = list(overrides)
    try:
        Scorer(config.evaluate, torch.device("cpu")).check([])
    except UserError as error:
        say(f"warning: could not get {config.evaluate.recogniser}, so there is no score. ({_cause(error)})")
        overrides.append("evaluate.recogniser=null")
    if not any(map(uses_slm, config.phase_list)):
        return overrides
    name = config.model["slm"]["name"]
    try:
        slm.slm_weights(name, slm.SlmDiscriminator(slm.backbone_config(name), head_channels=1))
    except UserError as error:
        say(f"warning: could not get the SLM {name}, so the demo goes on without it. ({_cause(error)})")
        phases = [phase.model_dump(mode="json") for phase in config.phase_list if phase.name != "slm_adversarial"]
        for phase in phases:
            if "slm_features" in phase["losses"]:
                phase["losses"]["slm_features"] = 0
        # Overrides of single phases are already applied in `phases`, and may name the phase that was dropped.
        return [*(each for each in overrides if not each.lower().startswith("phases.")), f"phases={json.dumps(phases)}"]
    return overrides


def _cause(error: UserError) -> str:
    return first_line(error.__cause__ or error)

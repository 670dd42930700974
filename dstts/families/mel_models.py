"""What the families with just one network share: where its weights come from, how it trains, and its export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from dstts.api.bases import local, outlived
from dstts.api.spec import Batch, Component, Modules, OptimizerSpec, Terms, Update
from dstts.audio.levels import Levelling
from dstts.audio.mels import Mel
from dstts.config.schema import Config, overlay, validate
from dstts.config.values import Probability, Section
from dstts.errors import ConfigError, UserError, some
from dstts.families._old import Export, check_preset, export_at
from dstts.nn.batch_norm import advance_norms
from dstts.storage.tensors import not_finite

MOMENTS = "moments"  # the `Statistic` of the batch norms
# The `tiny` and `small` presets all have it, so that any two of them make a pair.
SMALL_MEL = {"sample_rate": 16000, "fft": 1024, "window": 800, "hop": 200, "lowest": 0, "highest": None}
WHOLE_STEP_SECONDS = 720  # These networks are small, so a step is one micro-batch.

_AT = ("model",)
HUB_FILES = ("*.json", "*.safetensors", "*.pth", "*.pth.tar", "*.pyt", "*.npy", "hparams.py")


class NetworkSettings(Section):
    base: str | None = None
    preset: str | None = None
    dropout: Probability = 0.5
    norm_clips: NonNegativeInt = 8  # the most clips that batch norm takes together. 0: the whole step
    mel: Mel = Mel()
    audio: Levelling = Levelling()

    def lasting(self) -> dict[str, Any]:
        """Without what belongs to one run: an export keeps these, and hands them on as a base."""
        return self.model_dump(mode="json", exclude={"base", "preset", "mels_from", "norm_clips"})


S = TypeVar("S", bound=NetworkSettings)


class Stage(NamedTuple):
    """Of an original's schedule. What is 0 is left to the config's defaults."""

    reduction: int
    steps: int
    clips: int
    lr: float = 0

    def as_phase(self) -> dict[str, Any]:
        keys = {
            "reduction": self.reduction,
            "steps": self.steps,
            "batch": self.clips and {"clips": self.clips},
            "lr": self.lr,
        }
        return {"name": "train"} | {key: value for key, value in keys.items() if value}


@dataclass(frozen=True)
class Base:
    """Trained weights under our names, however they were stored."""

    source: Path
    model: dict[str, Any]  # its settings
    tensors: Mapping[str, Tensor]
    facts: Mapping[str, Any] = field(default_factory=dict)  # as in an export's config
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Origins(Generic[S]):
    family: str
    schema: type[S]
    presets: Mapping[str, Mapping[str, Any]]
    sizes: tuple[str, ...]  # the settings that a base's weights fix
    read_original: Callable[[Path], Base]

    def open(self, location: str) -> Base:
        path = local(location, HUB_FILES)
        base = self.of_export(export) if (export := export_at(path)) else self.read_original(path)
        if broken := not_finite(base.tensors):
            raise UserError(f"{base.source} has weights that are not finite: {some(broken)}. Use an earlier one.")
        return base

    def of_export(self, export: Export) -> Base:
        if (family := export.config["family"]) != self.family:
            raise UserError(f"{export.folder} is a model of the family {family}, not {self.family}.")
        return Base(export.folder, export.config["model"], export.weights(), export.config)

    def of_base(self, base: Base) -> S:
        return validate(self.schema, base.model, (str(base.source),))

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None) -> S:
        """`resumed` is the `model` section of the checkpoint that the run goes on from."""
        check_preset(given, self.presets)
        if resumed and "norm_clips" in resumed:
            given = {"norm_clips": resumed["norm_clips"], **given}
        origin = validate(NetworkSettings, {key: given.get(key) for key in ("base", "preset")}, _AT)
        if bool(origin.base) == bool(origin.preset):
            presets = ", ".join(self.presets)
            raise ConfigError(_AT, f"give either `base` (a model to fine-tune) or `preset` ({presets}).")
        if not origin.base:
            return validate(self.schema, overlay(self.presets[str(origin.preset)], given), _AT)
        if resumed and outlived(origin.base, resumed):
            return validate(self.schema, overlay(resumed, {**given, "base": resumed["base"]}), _AT)
        location = str(path.absolute()) if (path := Path(origin.base).expanduser()).exists() else origin.base
        try:
            theirs = self.of_base(base := self.open(location))
        except UserError as error:
            raise ConfigError((*_AT, "base"), str(error)) from error
        ours = validate(self.schema, overlay(theirs.lasting(), {**given, "base": location}), _AT)
        for key in self.sizes:
            if (value := getattr(theirs, key)) != getattr(ours, key):
                raise ConfigError((*_AT, key), f"{base.source} has {key} {value}, and its weights depend on that.")
        return ours

    def component(
        self,
        config: Config,
        optimizer: type[torch.optim.Optimizer],
        meanings: tuple[str, ...],
        build: Callable[[], nn.Module],
        **options: Any,
    ) -> Component:
        """`meanings` are the settings that do not shape the weights, but decide what they stand for."""
        identity = {"model": {key: config.model[key] for key in (*self.sizes, *meanings, "mel", "base")}}
        spec = OptimizerSpec(optimizer, config.optimizers[self.family].model_dump())
        # Their recurrences run over hundreds of steps, and 16 bits are coarser than the samples and levels.
        return Component(build, spec, sharded=True, fp32=True, identity=identity, **options)

    def update(self, losses: Callable[[Modules, Batch], Terms]) -> Update:
        def commit(modules: Mapping[str, nn.Module], totals: Mapping[str, Tensor]) -> None:
            advance_norms(modules[self.family], totals[MOMENTS])

        return Update((self.family,), losses, commit=commit)

"""Take one training step: run all backward passes, check all gradients, and then step every optimizer or none."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor

from dstts.api.spec import Loss, Update
from dstts.trainer.batches import StepBatch
from dstts.trainer.cluster.ranks import Ranks, pooling
from dstts.trainer.engine.optimizer import StepSettings
from dstts.trainer.engine.part import Part
from dstts.trainer.engine.precision import LossScale
from dstts.trainer.engine.tape import Tape, backward
from dstts.trainer.perf.flops import FlopCounter
from dstts.trainer.schedule import PlannedPhase

# This returns a rank's speed measurements. They are all-reduced together with the losses, which saves a collective.
Readings = Callable[[], Sequence[float]]


@dataclass
class StepResult:
    """Hold the losses, gradient norms and speed readings of one training step."""

    losses: dict[str, float] = field(default_factory=dict)  # These are unweighted means over the global batch.
    gradient_norms: dict[str, float] = field(default_factory=dict)
    suspect_clips: set[int] = field(default_factory=set)  # These were in local micro-batches with a non-finite loss.
    readings: list[float] = field(default_factory=list)  # The readings of all ranks are concatenated.

    def losses_are_finite(self) -> bool:
        return all(map(math.isfinite, self.losses.values()))

    def not_finite(self) -> list[str]:
        """Describe the losses that are infinite or NaN, or if there are none, the gradient norms that are."""
        losses = [f"the {name} loss" for name, value in self.losses.items() if not math.isfinite(value)]
        norms = [f"the gradient of {name}" for name, value in self.gradient_norms.items() if not math.isfinite(value)]
        return losses or norms


@dataclass
class _Pending:
    """Hold this rank's summed losses and statistics for an update whose gradients await the optimizer step."""

    update: Update
    losses: dict[str, Tensor] = field(default_factory=dict)
    statistics: dict[str, Tensor] = field(default_factory=dict)
    by_micro_batch: list[tuple[Sequence[int], Tensor]] = field(default_factory=list)


@dataclass(frozen=True)
class Stepper:
    """Take the training steps of one phase, and compute its validation losses."""

    phase: PlannedPhase
    updates: Sequence[Update]
    parts: Mapping[str, Part]
    loss_scale: LossScale
    ranks: Ranks
    on_progress: Callable[[], None]

    def step(
        self, batch: StepBatch, step: int, counter: FlopCounter | None = None, readings: Readings = tuple
    ) -> StepResult:
        result = StepResult()
        pending: list[_Pending] = []
        for update in self.updates:
            if (step - self.phase.steps_before - 1) % update.every:
                continue
            # An update that uses a component with pending gradients waits for that optimizer step. A GAN's second
            # update does not, so both of its updates are applied or skipped together.
            if any(name in waiting.update.trains for waiting in pending for name in update.trains + update.reads):
                if not self._apply(pending, step, result, readings):
                    return result
                pending = []
            with self._using(update, update.trains) as parts:
                pending.append(self._backward(update, parts, batch, step, counter))
        if pending:
            self._apply(pending, step, result, readings)
        return result

    def _backward(
        self, update: Update, parts: Mapping[str, Part], batch: StepBatch, step: int, counter: FlopCounter | None
    ) -> _Pending:
        """Run an update's forward and backward passes over this rank's micro-batches, accumulating the gradients."""
        sums = _Pending(update)
        for micro in batch.micro_batches:
            tape = Tape(parts, update.trains)
            with pooling(self.ranks, micro.weight), counter.weighing(micro.weight) if counter else nullcontext():
                terms = update.losses(tape, micro.batch)
            weighted = []
            for name, term in terms.items():
                if isinstance(term, Loss):
                    normalised = term.total * (micro.weight / max(batch.counts[term.per], 1))
                    weighted.append(normalised * self.phase.loss_weight(name, step))
                    sums.losses[name] = sums.losses.get(name, 0) + normalised.detach()
                else:
                    sums.statistics[name] = sums.statistics.get(name, 0) + term.total.detach() * micro.weight
            loss = torch.stack(weighted).sum()
            sums.by_micro_batch.append((micro.clips, loss.detach()))
            if update.trains:
                # Gradients are averaged over the ranks, but the ranks' losses are meant to add up.
                scaled = loss * (self.ranks.size * self.loss_scale.factor)
                backward(tape, scaled, last_micro_batch=micro is batch.micro_batches[-1])
            self.on_progress()
        return sums

    def _apply(self, pending: Sequence[_Pending], step: int, result: StepResult, readings: Readings) -> bool:
        """All-reduce the pending updates' losses and gradient norms, and step the optimizers if all are finite.

        Return whether they were. This is the only place where a training step waits for the device.
        """
        squares = {name: self.parts[name].squared_norm() for sums in pending for name in sums.update.trains}
        losses = {name: loss for sums in pending for name, loss in sums.losses.items()}
        rows = self.ranks.local_row(readings())
        statistics = [sums.statistics for sums in pending]
        numbers = iter(self._sum_over_ranks([*losses.values(), *squares.values(), rows], statistics))
        result.losses |= {name: next(numbers) for name in losses}
        result.gradient_norms |= {name: math.sqrt(next(numbers)) / self.loss_scale.factor for name in squares}
        result.readings = list(numbers)
        finite = not result.not_finite()
        for sums in pending:
            if not finite:
                result.suspect_clips.update(*(clips for clips, loss in sums.by_micro_batch if not loss.isfinite()))
            for name in sums.update.trains:
                self.parts[name].step(self._settings(name, sums.update, step, result) if finite else None)
            if finite and sums.update.commit:
                with torch.no_grad():
                    sums.update.commit({name: part.module for name, part in self.parts.items()}, sums.statistics)
        return finite

    def _settings(self, name: str, update: Update, step: int, result: StepResult) -> StepSettings:
        """Return a component's learning rate for a step, and the factor that unscales and clips its gradients."""
        norms = result.gradient_norms
        factor = 1.0
        if update.rescale and update.rescale.by in update.trains and norms[update.rescale.by] > update.rescale.above:
            factor /= norms[update.rescale.by]
        if limit := self.phase.config.clip_norm.get(name):
            factor *= min(1.0, limit / (factor * norms[name] + 1e-6))
        return StepSettings(self.phase.lr(name, step), factor / self.loss_scale.factor, update.gradient_scales)

    @torch.no_grad()
    def evaluate(self, batches: Iterable[StepBatch]) -> dict[str, float]:
        """Return the validation losses over the given batches, without dropout and without changing any state."""
        totals: dict[str, Tensor] = {}
        per: dict[str, str] = {}
        counts: Counter[str] = Counter()
        for batch in batches:
            self.on_progress()
            counts.update(batch.counts)
            for update in self.updates:
                with self._using(update, ()) as parts:
                    results = [(micro, update.losses(Tape(parts, ()), micro.batch)) for micro in batch.micro_batches]
                for micro, terms in results:
                    for name, term in terms.items():
                        if isinstance(term, Loss):
                            totals[name] = totals.get(name, 0) + term.total * micro.weight
                            per[name] = term.per
        summed = zip(totals, self._sum_over_ranks(list(totals.values())), strict=True)
        return {name: total / max(counts[per[name]], 1) for name, total in summed}

    @contextmanager
    def _using(self, update: Update, trains: Collection[str]) -> Iterator[dict[str, Part]]:
        """Yield the networks that an optimizer update uses, with those not being trained in eval mode and frozen."""
        parts = {name: self.parts[name] for name in update.trains + update.reads}
        read_only = [p for name, part in parts.items() if name not in trains for p in part.trained.values()]
        for name, part in parts.items():
            if part.module.training != (name in trains):
                part.module.train(name in trains)
        for parameter in read_only:
            parameter.requires_grad_(False)
        yield parts
        for parameter in read_only:
            parameter.requires_grad_(True)

    def _sum_over_ranks(self, fetched: Sequence[Tensor], tables: Sequence[dict[str, Tensor]] = ()) -> list[float]:
        """Sum a list of tensors and some dicts of tensors over the ranks, in a single all-reduce.

        The list's sums are returned as a flat list of Python floats. The dicts' tensors are replaced by their sums, and
        stay on the device.
        """
        places = [(table, name) for table in tables for name in table]
        tensors = [tensor.flatten().double() for tensor in (*fetched, *(table[name] for table, name in places))]
        flat = self.ranks.sum_in_place(torch.cat(tensors))
        sizes = [len(tensor) for tensor in tensors]
        for (table, name), total in zip(places, flat.split(sizes)[len(fetched) :], strict=True):
            table[name] = total.view(table[name].shape).float()
        return flat[: sum(sizes[: len(fetched)])].tolist()

"""One training step: all backward passes, one global check, then all optimizers step or none does."""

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

Readings = Callable[[], Sequence[float]]  # of a rank's speed. They travel with the losses, which saves a wait.


@dataclass
class StepResult:
    losses: dict[str, float] = field(default_factory=dict)  # unweighted, over the global batch
    gradient_norms: dict[str, float] = field(default_factory=dict)
    suspect_clips: set[int] = field(default_factory=set)  # of this rank's micro-batches whose loss was not finite
    readings: list[float] = field(default_factory=list)  # of all ranks, end to end

    def losses_are_finite(self) -> bool:
        return all(map(math.isfinite, self.losses.values()))

    def not_finite(self) -> list[str]:
        losses = [f"the {name} loss" for name, value in self.losses.items() if not math.isfinite(value)]
        norms = [f"the gradient of {name}" for name, value in self.gradient_norms.items() if not math.isfinite(value)]
        return losses or norms


@dataclass
class _Pending:
    """An update whose gradients are ready, with this rank's sums."""

    update: Update
    losses: dict[str, Tensor] = field(default_factory=dict)
    statistics: dict[str, Tensor] = field(default_factory=dict)
    by_micro_batch: list[tuple[Sequence[int], Tensor]] = field(default_factory=list)


@dataclass(frozen=True)
class Stepper:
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
            # An update that needs new weights gets them. A GAN's second update does not, so both stand or fall as one.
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
        sums = _Pending(update)
        for micro in batch.micro_batches:
            tape = Tape(parts, update.trains)
            with pooling(self.ranks, micro.weight), counter.weighing(micro.weight) if counter else nullcontext():
                terms = update.losses(tape, micro.batch)
            weighted = []
            for name, term in terms.items():
                if isinstance(term, Loss):
                    share = term.total * (micro.weight / max(batch.counts[term.per], 1))
                    weighted.append(share * self.phase.loss_weight(name, step))
                    sums.losses[name] = sums.losses.get(name, 0) + share.detach()
                else:
                    sums.statistics[name] = sums.statistics.get(name, 0) + term.total.detach() * micro.weight
            loss = torch.stack(weighted).sum()
            sums.by_micro_batch.append((micro.clips, loss.detach()))
            if update.trains:
                # Gradients are averaged over the ranks, and these shares are meant to add up.
                scaled = loss * (self.ranks.size * self.loss_scale.factor)
                backward(tape, scaled, last_micro_batch=micro is batch.micro_batches[-1])
            self.on_progress()
        return sums

    def _apply(self, pending: Sequence[_Pending], step: int, result: StepResult, readings: Readings) -> bool:
        """The one place where a step waits for the device."""
        squares = {name: self.parts[name].squared_norm() for sums in pending for name in sums.update.trains}
        losses = {name: loss for sums in pending for name, loss in sums.losses.items()}
        rows = self.ranks.own_row(readings())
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
        norms = result.gradient_norms
        rescale = update.rescale
        factor = 1.0
        if rescale and rescale.by in update.trains and norms[rescale.by] > rescale.above:
            factor /= norms[rescale.by]
        if limit := self.phase.config.clip_norm.get(name):
            factor *= min(1.0, limit / (factor * norms[name] + 1e-6))
        return StepSettings(self.phase.lr(name, step), factor / self.loss_scale.factor, update.gradient_scales)

    @torch.no_grad()
    def evaluate(self, batches: Iterable[StepBatch]) -> dict[str, float]:
        """The losses over held-out batches, without dropout. Nothing changes."""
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
        """The update's parts. Those that it does not train have no dropout, and get no weight gradients."""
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
        """In one all-reduce. It returns the elements of `fetched`, and the tables get their sums on the device."""
        places = [(table, name) for table in tables for name in table]
        tensors = [tensor.flatten().double() for tensor in (*fetched, *(table[name] for table, name in places))]
        flat = self.ranks.sum_in_place(torch.cat(tensors))
        sizes = [len(tensor) for tensor in tensors]
        for (table, name), total in zip(places, flat.split(sizes)[len(fetched) :], strict=True):
            table[name] = total.view(table[name].shape).float()
        return flat[: sum(sizes[: len(fetched)])].tolist()

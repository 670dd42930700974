"""Monitor a training run: evaluate its checkpoints, feed its experiment trackers and update its HTML report."""

import gc
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from dstts import files
from dstts.api import Align, Checkpoint, Config, ConfigError, Dataset, Model, Speaker, UserError
from dstts.api.registry import family_named
from dstts.config.evaluation import SIMILARITIES
from dstts.errors import describe, short_list
from dstts.evaluation import reuse, suspects
from dstts.evaluation.curves import History
from dstts.evaluation.records import (
    BASE,
    FOLDER,
    RECORDINGS,
    SUSPECTS,
    Evaluation,
    Media,
    ScoredSample,
    evaluated_steps,
    write_record,
)
from dstts.evaluation.report import write_report
from dstts.evaluation.samples import EvalItem, Sample, choose_items, recorded_samples, synthesise
from dstts.evaluation.scorer import CPU, Placement, Scorer
from dstts.evaluation.scores import describe_best, format_scores, summarise
from dstts.evaluation.trackers import Trackers
from dstts.storage.checkpoint import Position, find_checkpoint
from dstts.trainer.cluster.ranks import SharedError
from dstts.trainer.cluster.stopping import Stopped
from dstts.trainer.cluster.supervision import RankContext

T = TypeVar("T")
Results = dict[str, tuple[ScoredSample, Media]]  # by the prompt's key
_SCORED_AT_ONCE = 8  # one batch of the recogniser


class RunMonitor(AbstractContextManager["RunMonitor"]):
    """Receive metrics and checkpoints from the trainer, and pass them to the evaluator, the trackers and the report."""

    def __init__(
        self, config: Config, dataset: Dataset, context: RankContext, writer: bool, resumed: Checkpoint | None
    ) -> None:
        self._config = config
        self._context = context
        self._writer = writer
        step = resumed.manifest.position.step if resumed else 0
        speaks = config.evaluate.speak and family_named(config.family).speaker
        self._evaluator = Evaluator(config, dataset, context, writer, step) if speaks else None
        self._trackers = Trackers(config, step, context.console, context.ranks.rank)
        self._history = History()

    def __exit__(self, kind: object, error: BaseException | None, where: object) -> None:
        self._trackers.close(failed=error is not None and not isinstance(error, Stopped))

    def log_metrics(self, line: Mapping[str, Any]) -> None:
        self._trackers.scalars(line)

    def score(self, checkpoint: Checkpoint) -> Mapping[str, float]:
        return self._evaluator.score(checkpoint) if self._evaluator else {}

    def publish(self, position: Position) -> None:
        """Announce the best checkpoint so far, send the new samples to the trackers and rewrite the report."""
        if position.best:
            self._context.console.say(f"the best so far is {describe_best(position.best)}")
        self._trackers.samples(position.step)
        if not self._config.report:
            return
        problem = None
        try:
            if self._writer:
                write_report(self._config.run_dir, self._history)
        except Exception as error:  # noqa: BLE001 (a failed report must not end the run)
            self._context.console.log(traceback.format_exc())
            problem = describe(error)
        if problem := self._context.ranks.first_problem(problem):
            self._context.console.warn(f"the report was not written, and training goes on: {problem}")


class Evaluator:
    """Evaluate checkpoints by splitting the texts among the ranks, each of which generates with a full model copy.

    The constructor and `score` are collectives, so all ranks must call them.
    """

    def __init__(self, config: Config, dataset: Dataset, context: RankContext, writer: bool, resumed_step: int) -> None:
        """Choose the texts and check the scoring models, so that a bad `evaluate` section fails before training."""
        self._config = config
        self._training = dataset.training
        self._context = context
        self._writer = writer
        self._family = family_named(config.family)
        self._folder = config.run_dir / FOLDER
        ranks = context.ranks
        self._export = self._family.quick_export or self._family.export
        self._all_items = ranks.run_on_all_ranks(partial(self._choose_items, dataset))
        self._local_items = self._all_items[ranks.rank :: ranks.size]
        self._base_is_due = bool(config.model.get("base") or config.start_from)

        languages = list(dict.fromkeys(item.prompt.language for item in self._all_items))
        check = partial(Scorer(config.evaluate, CPU).check, languages)
        self._scorer_settings, warnings = ranks.run_once(check, per=ranks.nodes[ranks.rank])
        for warning in warnings:
            context.console.warn(warning)
        if any(ranks.gather(self._scorer_settings != config.evaluate)) and config.save.best in SIMILARITIES:
            raise SharedError(f"save.best is '{config.save.best}', and there is no speaker model to measure that.")
        ranks.run_on_all_ranks(partial(self._remove_evaluations_after, resumed_step))

    def score(self, checkpoint: Checkpoint) -> Mapping[str, float]:
        """Evaluate a checkpoint and return its metrics. The first call also evaluates the base model."""
        ranks = self._context.ranks
        step = checkpoint.manifest.position.step
        model_bytes = sum(path.stat().st_size for path in checkpoint.folder.glob("weights/*"))
        device = CPU if self._scorer_settings.on_cpu else ranks.device
        place = Placement(
            Scorer(self._scorer_settings, device), model_bytes, ranks.nodes.count(ranks.nodes[ranks.rank])
        )
        if self._base_is_due:
            self._base_is_due = False
            self._attempt("the evaluation of the base", partial(self._score_base, place))
            gc.collect()  # Free the base model before the checkpoint is loaded.
        scores = self._attempt(f"the evaluation at step {step}", partial(self._score_checkpoint, checkpoint, place))
        if any(ranks.gather(place.moved)):
            self._context.console.say(
                "a GPU ran out of memory in that evaluation, so its samples were generated on the CPU"
            )
        if self._config.evaluate.ranked_clips:
            self._attempt(f"the ranking of the clips at step {step}", partial(self._rank_clips, checkpoint))
        return scores or {}

    def _speaker(self, model: Model, place: Placement) -> Speaker:
        assert self._family.speaker is not None
        return self._family.speaker(model, place.scorer.device)

    def _score_base(self, place: Placement) -> None:
        subject = (self._config.model, self._config.start_from)
        if evaluation := self._reuse(BASE, subject):
            self._show(BASE, evaluation)
            return
        self._context.console.say(f"evaluating the base on {len(self._all_items)} texts")

        def local_work() -> Results:
            if not self._local_items:
                return {}
            model = self._base()
            return self._speak(self._speaker(model, place), place.scorer, None) if model.speaks else {}

        by_rank = self._on_all_ranks(partial(place.run, local_work))
        if any(by_rank):
            self._show(BASE, self._store(BASE, subject, by_rank))

    def _base(self) -> Model:
        """Read the model that the run started from. The run's config gives the paths of parts such as its codec."""
        if self._config.start_from:
            return self._export(find_checkpoint(self._config.start_from)[0])
        model = self._family.bases.read(self._config.model["base"])
        given = {key: self._config.model.get(key) for key in self._family.path_keys}
        paths = {key: path for key, path in given.items() if isinstance(path, str) and Path(path).is_absolute()}
        return replace(model, config=model.config | {"model": model.config["model"] | paths})

    def _score_checkpoint(self, checkpoint: Checkpoint, place: Placement) -> Mapping[str, float]:
        step = checkpoint.manifest.position.step
        name = f"step-{step}"
        subject = (checkpoint.manifest.config["model"], checkpoint.manifest.digest, checkpoint.assets())

        def local_work() -> Results:
            if not self._local_items:
                return {}
            speaker = self._speaker(self._export(checkpoint), place)
            return self._speak(speaker, place.scorer, self._family.aligner(checkpoint))

        evaluation = self._reuse(name, subject, among_steps=True)
        if evaluation is None:
            self._context.console.say(f"evaluating step {step} on {len(self._all_items)} texts")
            evaluation = self._store(name, subject, self._on_all_ranks(partial(place.run, local_work)))
        self._score_recordings(checkpoint, place)
        generated = {take.prompt.key for take in evaluation.takes}
        unspoken = sorted({item.prompt.language for item in self._all_items if item.prompt.key not in generated})
        if unspoken:
            self._context.console.warn(
                f"the model does not speak {short_list(unspoken)}, so those sentences are left out."
            )
        self._show(name, evaluation)
        return evaluation.flat()

    def _score_recordings(self, checkpoint: Checkpoint, place: Placement) -> None:
        """Score the real recordings once. Only their pictures are renewed, since they show the aligner's progress."""
        stored = self._reuse(RECORDINGS, None)

        def local_work() -> Results:
            aligner = self._family.aligner(checkpoint) if self._local_items else None
            if stored and not aligner:
                return {}
            recordings = list(recorded_samples(self._local_items))
            if not stored:
                return _results(recordings, place.scorer.score(recordings), aligner)
            takes = {take.prompt.key: take for take in stored.takes}
            return _results(recordings, [takes[each.item.prompt.key] for each in recordings], aligner)

        by_rank = self._on_all_ranks(partial(place.run, local_work))
        if any(by_rank):
            self._store(RECORDINGS, None, by_rank)

    def _speak(self, speaker: Speaker, scorer: Scorer, aligner: Align | None) -> Results:
        """Generate and score this rank's samples in batches, since on a CPU all of them take minutes."""
        results: Results = {}
        batch: list[Sample] = []
        for sample in synthesise(speaker, self._local_items, self._config.seed):
            batch.append(sample)
            self._context.watchdog.progress()
            if len(batch) == _SCORED_AT_ONCE:
                results |= _results(batch, scorer.score(batch), aligner)
                batch = []
                self._context.console.say(f"  {len(results) / len(self._local_items):.0%} of the samples are scored")
        return results | _results(batch, scorer.score(batch), aligner)

    @cached_property
    def _task(self) -> str:
        return reuse.task_digest(self._all_items, self._scorer_settings, self._config.seed)

    def _reuse(self, name: str, subject: object, among_steps: bool = False) -> Evaluation | None:
        """Return a stored evaluation of the same subject on the same task, if every disk of the run has one.

        `subject` identifies the model that speaks, and is None for the recordings.
        """

        def find() -> list[Evaluation | None]:
            if not self._writer:
                return []
            candidates = evaluated_steps(self._config.run_dir).values() if among_steps else [self._folder / name]
            return [reuse.reuse(reuse.digest(self._task, subject), candidates, self._folder / name)]

        found = [evaluation for on_rank in self._on_all_ranks(find) for evaluation in on_rank]
        return found[0] if all(found) else None

    def _store(self, name: str, subject: object, by_rank: Iterable[Results]) -> Evaluation:
        """Combine all ranks' scored samples into one evaluation, and save it."""
        found = {key: result for results in by_rank for key, result in results.items()}
        takes = [found[item.prompt.key][0] for item in self._all_items if item.prompt.key in found]
        evaluation = summarise(takes, self._config.evaluate.recogniser)
        media = {key: media for key, (_, media) in found.items()}

        def write() -> None:
            if self._writer:
                write_record(self._folder / name, evaluation, media, reuse.digest(self._task, subject))

        self._on_all_ranks(write)
        return evaluation

    def _show(self, name: str, evaluation: Evaluation) -> None:
        if evaluation.takes:
            self._context.console.say(f"{name.replace('-', ' ')}: {format_scores(evaluation.scores)}")
        if evaluation.held_out:
            self._context.console.say(f"  on the held-out sentences: {format_scores(evaluation.held_out)}")

    def _rank_clips(self, checkpoint: Checkpoint) -> None:
        def local_work() -> dict[int, float]:
            aligner = self._family.aligner(checkpoint)
            if aligner is None:
                return {}
            mismatches = {}
            chosen = suspects.choose_clips(len(self._training), self._config.evaluate.ranked_clips)
            for index in chosen[self._context.ranks.rank :: self._context.ranks.size]:
                mismatches[index] = suspects.align_clip(aligner, self._training[index]).mismatch
                self._context.watchdog.progress()
            return mismatches

        def write() -> None:
            aligner = self._family.aligner(checkpoint) if self._writer else None
            if aligner:
                ranking = suspects.rank(self._training, mismatches, checkpoint.manifest.position.step, suspects.SHOWN)
                write_record(self._folder / SUSPECTS, ranking, suspects.illustrate(ranking, self._training, aligner))

        mismatches = {index: value for found in self._on_all_ranks(local_work) for index, value in found.items()}
        self._on_all_ranks(write)

    def _on_all_ranks(self, work: Callable[[], T]) -> list[T]:
        """Run a function on every rank and gather the results. An exception on any rank is raised on all of them."""

        def guarded() -> T:
            try:
                return work()
            except Exception as error:  # noqa: BLE001 (a failed evaluation must not end the run)
                self._context.console.log(traceback.format_exc())
                raise UserError(describe(error)) from None

        return self._context.ranks.gather(self._context.ranks.run_on_all_ranks(guarded))

    def _attempt(self, what: str, work: Callable[[], T]) -> T | None:
        """Run one part of an evaluation, and turn its failure into a warning so that training continues."""
        try:
            return work()
        except SharedError as error:
            self._context.console.warn(f"{what} failed, and training goes on: {error}")
            return None

    def _choose_items(self, dataset: Dataset) -> list[EvalItem]:
        items = choose_items(self._config.evaluate, dataset.clips[dataset.training_clips :], dataset.training)
        if self._config.save.best == "unseen_similarity" and all(item.prompt.trained for item in items):
            raise ConfigError(("save", "best"), "every speaker is in the training set. Add evaluate.voices.")
        return items

    def _remove_evaluations_after(self, step: int) -> None:
        """Delete the evaluations of steps after the resumed one, and any that a killed run left half written.

        A run that starts anew also loses its base's evaluation, since other weights may now have the base's name.
        """
        if self._writer:
            later = [folder for number, folder in evaluated_steps(self._config.run_dir).items() if number > step]
            later += [] if step else [self._folder / BASE]
            with files.writing(self._folder):
                for folder in [*later, *self._folder.glob(f".*{files.PARTIAL}")]:
                    files.remove(folder)


def _results(samples: list[Sample], takes: list[ScoredSample], aligner: Align | None) -> Results:
    return {take.prompt.key: (take, each.media(aligner)) for take, each in zip(takes, samples, strict=True)}

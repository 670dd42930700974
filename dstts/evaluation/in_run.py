"""Evaluating a run's checkpoints. The ranks share the lines, and each says its own with a whole copy of the model."""

import traceback
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

import torch

from dstts import files
from dstts.api.family import Align, Speaker
from dstts.api.registry import family_named
from dstts.config.evaluation import SIMILARITIES
from dstts.config.schema import Config
from dstts.data.dataset import Dataset
from dstts.errors import ConfigError, UserError, describe, some
from dstts.evaluation import suspects
from dstts.evaluation.judge import Judge
from dstts.evaluation.media import media_of
from dstts.evaluation.performing import Performance, perform, play_back
from dstts.evaluation.records import BASE, FOLDER, RECORDINGS, SUSPECTS, Media, Take, evaluated_steps, write_record
from dstts.evaluation.scores import in_a_line, sum_up
from dstts.evaluation.script import Line, write_script
from dstts.storage.checkpoint import Checkpoint, find_checkpoint
from dstts.storage.export import Model
from dstts.train.cluster.ranks import SharedError
from dstts.train.cluster.supervision import RankContext

T = TypeVar("T")
Exhibits = dict[str, tuple[Take, Media]]  # by the prompt's key


class Evaluator:
    """Every rank makes each call."""

    def __init__(self, config: Config, dataset: Dataset, context: RankContext, writer: bool, resumed_step: int) -> None:
        """What is wrong with the `evaluate` section shows here, before step 1."""
        self._config, self._training, self._context, self._writer = config, dataset.training, context, writer
        self._family, self._folder, ranks = family_named(config.family), config.run_dir / FOLDER, context.ranks
        self._export = self._family.quick_export or self._family.export
        self._device = torch.device("cpu") if config.evaluate.on_cpu else ranks.device
        self._script = ranks.together(partial(self._write_script, dataset))
        self._lines = self._script[ranks.rank :: ranks.size]
        self._recorded_takes: list[Take] = []
        self._base_is_due = bool(config.model.get("base") or config.start_from)

        languages = list(dict.fromkeys(line.prompt.language for line in self._script))
        check = partial(Judge(config.evaluate, torch.device("cpu")).check, languages)
        self._judging, warnings = ranks.once(check, per=ranks.nodes[ranks.rank])
        for warning in warnings:
            context.console.warn(warning)
        if any(ranks.gather(self._judging != config.evaluate)) and config.save.best in SIMILARITIES:
            raise SharedError(f"save.best is '{config.save.best}', and there is no speaker model to measure that.")
        ranks.together(partial(self._forget_after, resumed_step))

    def score(self, checkpoint: Checkpoint) -> Mapping[str, float]:
        judge, step = Judge(self._judging, self._device), checkpoint.manifest.position.step
        if self._base_is_due:
            self._base_is_due = False
            self._attempt("the evaluation of the base", partial(self._score_base, judge))
        scores = self._attempt(f"the evaluation at step {step}", partial(self._score_checkpoint, checkpoint, judge))
        if self._config.evaluate.ranked_clips:
            self._attempt(f"the ranking of the clips at step {step}", partial(self._rank_clips, checkpoint))
        return scores or {}

    def _speaker(self, model: Model) -> Speaker:
        assert self._family.speaker is not None
        return self._family.speaker(model, self._device)

    def _score_base(self, judge: Judge) -> None:
        def own_share() -> Exhibits:
            if not self._lines:
                return {}
            if source := self._config.start_from:
                speaker = self._speaker(self._export(find_checkpoint(source)[0]))
            else:
                speaker = self._speaker(self._family.bases.read(self._config.model["base"]))
            return self._speak(speaker, judge, None)

        self._store(BASE, self._shared(own_share))

    def _score_checkpoint(self, checkpoint: Checkpoint, judge: Judge) -> Mapping[str, float]:
        def own_share() -> tuple[Exhibits, Exhibits]:
            if not self._lines:
                return {}, {}
            speaker = self._speaker(self._export(checkpoint))
            aligner, recordings = self._family.aligner(checkpoint), list(play_back(self._lines))
            # The recordings' scores stay the same, but the aligner that pictures them may not.
            self._recorded_takes = self._recorded_takes or judge.takes(recordings)
            return self._speak(speaker, judge, aligner), _exhibits(recordings, self._recorded_takes, aligner)

        spoken, recorded = zip(*self._shared(own_share), strict=True)
        if mute := {line.prompt.language for line in self._script if not any(line.prompt.key in s for s in spoken)}:
            self._context.console.warn(
                f"the model does not speak {some(sorted(mute))}, so those sentences are left out."
            )
        self._store(RECORDINGS, recorded)
        return self._store(f"step-{checkpoint.manifest.position.step}", spoken)

    def _speak(self, speaker: Speaker, judge: Judge, aligner: Align | None) -> Exhibits:
        performances = []
        for performance in perform(speaker, self._lines, self._config.seed):
            performances.append(performance)
            self._context.watchdog.progress()
        return _exhibits(performances, judge.takes(performances), aligner)

    def _store(self, name: str, shares: Iterable[Exhibits]) -> Mapping[str, float]:
        found = {key: exhibit for share in shares for key, exhibit in share.items()}
        takes = [found[line.prompt.key][0] for line in self._script if line.prompt.key in found]
        evaluation = sum_up(takes, self._config.evaluate.recogniser)
        media = {key: media for key, (_, media) in found.items()}
        self._shared(lambda: write_record(self._folder / name, evaluation, media) if self._writer else None)
        if name != RECORDINGS and takes:
            self._context.console.say(f"{name.replace('-', ' ')}: {in_a_line(evaluation.scores)}")
        return evaluation.flat()

    def _rank_clips(self, checkpoint: Checkpoint) -> None:
        ranks, clips = self._context.ranks, self._training

        def own_share() -> dict[int, float]:
            aligner, mismatches = self._family.aligner(checkpoint), {}
            chosen = suspects.sample(len(clips), self._config.evaluate.ranked_clips)
            for index in chosen[ranks.rank :: ranks.size] if aligner else ():
                assert aligner is not None
                mismatches[index] = suspects.listen_to(aligner, clips[index]).mismatch
                self._context.watchdog.progress()
            return mismatches

        def write() -> None:
            if self._writer and (aligner := self._family.aligner(checkpoint)):
                ranking = suspects.rank(clips, mismatches, checkpoint.manifest.position.step, suspects.SHOWN)
                write_record(self._folder / SUSPECTS, ranking, suspects.illustrate(ranking, clips, aligner))

        mismatches = {index: value for share in self._shared(own_share) for index, value in share.items()}
        self._shared(write)

    def _shared(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. Whatever goes wrong on one is raised on all."""

        def guarded() -> T:
            try:
                return work()
            except Exception as error:  # noqa: BLE001 (whatever an evaluation does, training goes on)
                self._context.console.log(traceback.format_exc())
                raise UserError(describe(error)) from None

        return self._context.ranks.gather(self._context.ranks.together(guarded))

    def _attempt(self, what: str, work: Callable[[], T]) -> T | None:
        try:
            return work()
        except SharedError as error:
            self._context.console.warn(f"{what} failed, and training goes on: {error}")
            return None

    def _write_script(self, dataset: Dataset) -> list[Line]:
        script = write_script(self._config.evaluate, dataset.clips[dataset.training_clips :], dataset.training)
        if self._config.save.best == "unseen_similarity" and all(line.prompt.trained for line in script):
            raise ConfigError(("save", "best"), "every speaker is in the training set. Add evaluate.voices.")
        return script

    def _forget_after(self, step: int) -> None:
        """Those of checkpoints that were set aside, and what a kill left half written."""
        if self._writer:
            later = [folder for number, folder in evaluated_steps(self._config.run_dir).items() if number > step]
            with files.writing(self._folder):
                for folder in [*later, *self._folder.glob(f".*{files.PARTIAL}")]:
                    files.remove(folder)


def _exhibits(performances: list[Performance], takes: list[Take], aligner: Align | None) -> Exhibits:
    return {take.prompt.key: (take, media_of(each, aligner)) for take, each in zip(takes, performances, strict=True)}

"""Recognise stored evaluations whose inputs have not changed, so that a run does not generate or score them again."""

import json
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash

from dstts import files
from dstts.audio.files import AudioFile
from dstts.config.evaluation import Evaluate
from dstts.errors import UserError
from dstts.evaluation.records import INPUTS, Evaluation, read_record
from dstts.evaluation.samples import EvalItem

_VERSION = 1  # Raise this when a change gives the same samples other scores.
_SCORING_KEYS = {"recogniser", "digits_only", "speaker_model", "naturalness"}


def digest(*parts: object) -> str:
    """Hash values that can be written as JSON, or as strings."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True, default=str).encode())


def task_digest(items: Sequence[EvalItem], settings: Evaluate, seed: int) -> str:
    """Hash everything that an evaluation depends on except the model: the texts, the recordings and the metrics."""

    @cache
    def checksum(audio: AudioFile) -> str:
        return xxhash.xxh3_128_hexdigest(audio.read(audio.rate).numpy().tobytes())

    parts: list[object] = [_VERSION, settings.model_dump(include=_SCORING_KEYS), seed]
    for item in items:
        parts += [item.prompt.model_dump(), item.for_model(item.prompt.text), item.pace]
        for audio in filter(None, [item.recording, *item.references]):
            parts += [audio.transcript, audio.rate, checksum(audio)]
    return digest(*parts)


def reuse(inputs: str, candidates: Iterable[Path], folder: Path) -> Evaluation | None:
    """Return the first stored evaluation that has the digest `inputs`, after copying it to `folder` if it is elsewhere.

    Return None if no candidate matches.
    """
    for candidate in candidates:
        with suppress(UserError):  # An evaluation without a digest, or a damaged one, is made again.
            if files.read_text(candidate / INPUTS) != inputs:
                continue
            evaluation = read_record(Evaluation, candidate)
            if candidate != folder:
                with files.drafting(folder) as draft:
                    shutil.copytree(candidate, draft)
                    files.remove(folder)
            return evaluation
    return None

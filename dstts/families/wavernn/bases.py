"""A Tacotron's teacher-forced mels. They have its blur, and still match the recording frame by frame."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import xxhash
from torch import Tensor, nn

from dstts.api.spec import Component, Feature
from dstts.audio.mels import Scale
from dstts.data.dataset import Dataset
from dstts.errors import UserError
from dstts.families._old import export_at
from dstts.families.fatchord.storage import WEIGHTS
from dstts.families.tacotron.bases import Trained
from dstts.families.tacotron.batches import Batch, Example
from dstts.families.tacotron.design import DESIGN as TACOTRON
from dstts.families.tacotron.recipe import Examples
from dstts.families.tacotron2.design import DESIGN as TACOTRON2
from dstts.storage.tensors import load_tensors

TEACHER = "teacher"
DESIGNS = {design.name: design for design in (TACOTRON, TACOTRON2)}


def open_teacher(path: Path) -> Trained:
    """An export, or the files of either original."""
    if not path.exists():
        raise UserError(f"there is nothing at {path}.")
    if export := export_at(path):
        if (family := export.config["family"]) not in DESIGNS:
            raise UserError(f"{path} is a model of the family {family}, and only the Tacotrons make mels.")
        design = DESIGNS[family]
    else:
        design = TACOTRON if path.suffix == Path(WEIGHTS).suffix or (path / WEIGHTS).exists() else TACOTRON2
    return Trained.of_base(design, design.origins.open(str(path)))


def as_component(teacher: Trained) -> Component:
    build = partial(teacher.design.build, teacher.settings, teacher.facts.inventory)
    return Component(build, load_pretrained=lambda network: load_tensors(network, teacher.weights, str(teacher.source)))


def forced_mels(teacher: Trained, dataset: Dataset, scale: Scale) -> Feature:
    settings, examples = teacher.settings, Examples(teacher.settings, teacher.facts.inventory, dataset)

    def keys() -> Collection[bytes]:
        parts = enumerate(zip(dataset.corpus().keys, examples.text_keys(), strict=True))
        return [xxhash.xxh3_128_digest(bytes(audio) + text, examples.speaker(clip)) for clip, (audio, text) in parts]

    def compute(network: nn.Module, example: Example) -> Tensor:
        refined = network(Batch.of([example], settings, settings.usual_reduction)).refined
        return scale.write(settings.scale.read(refined[0, : len(example.mel)]))

    return Feature(
        f"{examples.of_text} {settings!r} {scale!r}",
        lambda clip: Example(examples.tokens(clip), examples.mel(clip), examples.speaker(clip)),
        TEACHER,
        compute,
        keys,
    )

"""What a model family gives dstts. docs/adding-a-family.md is the guide."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from dstts.api.bases import Bases
from dstts.api.speaker import Speaker, Vocoder
from dstts.api.spec import Recipe
from dstts.config.defaults import Defaults
from dstts.config.schema import Config
from dstts.config.source import Translation
from dstts.data.clips import Clip
from dstts.data.dataset import Dataset
from dstts.errors import UserError
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Folder, Model

Assets = Mapping[str, bytes]  # small files by name, such as a tokenizer


@dataclass(frozen=True)
class Preparation:
    """What a family makes of a run's clips before step 1."""

    sample_rate: int  # Recordings below it get a warning.
    assets: Assets = field(default_factory=dict)  # stored in every checkpoint
    rejection_reason: Callable[[Clip], str | None] = lambda clip: None  # why the model cannot train on a clip
    notes: Sequence[str] = ()  # what the user should know
    limits: Mapping[str, str] = field(default_factory=dict)  # for `dstts check`, such as "length": "0.3 to 28.0 s"
    unknown_characters: Callable[[Clip], Sequence[str]] = lambda clip: ()  # those that have no token
    reads_phonemes: bool = False  # True: it understands `[word](/phonemes/)` in a clip's text. See `spoken_spans`.


class Alignment(NamedTuple):
    attention: Tensor  # (frames, tokens), by the sound alone
    mismatch: float  # per frame, the likelihood by chance over that by the text. At 1 the text explains nothing.


Align = Callable[[str, str, Tensor, int], Alignment]  # (text, language, audio, its rate)


@dataclass(frozen=True)
class InitOptions:
    """What `dstts init` was told."""

    base: str | None
    data: Sequence[Path]
    language: str
    run_dir: Path
    reading: Mapping[str, str] = field(default_factory=dict)  # the datasets' keys, such as `format` and `columns`
    language_is_assumed: bool = False  # Neither the user nor the data has named it.
    held_out: float | None = None  # None: the default share

    @property
    def base_is_script(self) -> bool:
        return str(self.base).endswith(".py")

    @property
    def datasets(self) -> list[Any]:
        """As a config lists them."""
        return [{"path": path, **self.reading} if self.reading else path for path in map(str, self.data)]

    def required_base(self) -> str:
        if not self.base:
            raise UserError(
                "give --base, the model to fine-tune. To train from nothing, write a config with `model.preset`."
            )
        return self.base

    def data_and_folder(self, on_language: str = "") -> list[str]:
        """Those lines of a config. `on_language` is a comment."""
        dataset = self.datasets if len(self.data) > 1 else self.datasets[0]
        language = f'  language: "{self.language}"' + (on_language and f"  # {on_language}")
        held_out = (
            [f"  held_out: {self.held_out:g}  # the share of the clips that only scores"] if self.held_out else []
        )
        return ["data:", f"  train: {quoted(dataset)}", language, *held_out, f"run_dir: {quoted(str(self.run_dir))}"]


def quoted(value: object) -> str:
    """As JSON, which is YAML too, so that any path survives."""
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Family:
    """Where a model comes from, four functions that train it, and the abilities that it may have besides."""

    bases: Bases[Any]
    # (the user's config, its `model` as `bases` has completed it)
    defaults: Callable[[Config, Any], Defaults]
    # (config, the training clips, stored assets, whether they are this run's or those of `start_from`). On one rank.
    # A resumed run may have other clips than before.
    prepare: Callable[[Config, Sequence[Clip], Assets, bool], Preparation]
    recipe: Callable[[Config, Assets, Dataset], Recipe]
    export: Callable[[Checkpoint], Model]

    speaker: Callable[[Model, torch.device], Speaker] | None = None
    vocoder: Callable[[Model, torch.device], Vocoder] | None = None
    # For the evaluations in a run, if `export` is slow. It may lack the voices of a model that clones.
    quick_export: Callable[[Checkpoint], Model] | None = None
    # The checkpoint's aligner, if it has one.
    aligner: Callable[[Checkpoint], Align | None] = lambda checkpoint: None
    # Other tools' formats by name: (the export, **flags)
    formats: Mapping[str, Callable[..., Folder]] = field(default_factory=dict)
    # The text that `dstts init` writes: (`InitOptions`, the training clips, **flags)
    first_config: Callable[..., str] | None = None
    # A config file's tree in our keys, if it is in the format of the family's original.
    translate_config: Callable[[Mapping[str, Any]], Translation | None] = lambda tree: None
    flags: Collection[str] = ()  # the options of `dstts init` and `dstts export` that only some families take
    path_keys: Collection[str] = ()  # the names of its own keys that hold paths, besides `base`
    notice: str = ""  # for the card of every fine-tuned export: what the published weights' terms demand
    # What `precision: auto` means for this family. "auto": the fastest precision that all GPUs have.
    auto_precision: Literal["auto", "fp32"] = "auto"
    # Raises if a model or package that a new run needs is missing. It is called before the base is downloaded.
    check_requirements: Callable[[Config], None] = lambda config: None

    def precision(self, config: Config) -> str:
        """Return the precision that a config asks for. "auto" remains only where the hardware decides."""
        return self.auto_precision if config.precision == "auto" else config.precision

    def own_flags(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those that were given, as keyword arguments. Another family's is refused, unless it is turned off."""
        for name, value in given.items():
            if value and name not in self.flags:
                raise UserError(f"--{name.replace('_', '-')} is not for the family {self.bases.family}. Leave it out.")
        return {name: value for name, value in given.items() if name in self.flags and value is not None}

"""What a model family gives dstts. docs/adding-a-family.md is the guide."""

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
from dstts.config.flags import Flag, option_name
from dstts.config.schema import Config
from dstts.config.source import Translation
from dstts.config.writing import YamlWriter
from dstts.config.writing import quoted as quoted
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

    @property
    def shared_values(self) -> dict[str, Any]:
        """Return the `data` section and the `run_dir` of the config that `dstts init` writes."""
        data = {"train": self.datasets if len(self.data) > 1 else self.datasets[0], "language": self.language}
        if self.held_out:
            data["held_out"] = float(f"{self.held_out:g}")
        return {"data": data, "run_dir": str(self.run_dir)}

    def data_and_folder(self, on_language: str = "") -> list[str]:
        """Return the YAML lines for `data` and `run_dir`, with the comment `on_language` beside the language."""
        return list(YamlWriter({"data.language": on_language}).lines(self.shared_values))


@dataclass(frozen=True)
class FirstConfig:
    """Hold the values and comments of the config that `dstts init` writes for a family.

    `dstts init` adds `family`, `data` and `run_dir`, and has default comments for the keys that all families share.
    Keys in `comments` and `disabled` are dotted paths, such as `model.base` or `phases.0`.
    """

    values: Mapping[str, Any]  # This is the config as a tree. A `data` section is merged over the generated one.
    comments: Mapping[str, str] = field(default_factory=dict)  # Each one is written at the end of its key's line.
    disabled: Collection[str] = ()  # These keys of `values` are written commented out, for the user to turn on.
    header: Sequence[str] = ()  # These paragraphs are written as comments at the top of the file.
    warnings: Sequence[str] = ()  # These are written below the header, and are also shown to the user.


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
    # (`InitOptions`, the training clips, **flags) -> the config that `dstts init` writes, as values or as YAML text
    first_config: Callable[..., FirstConfig | str] | None = None
    # A config file's tree in our keys, if it is in the format of the family's original.
    translate_config: Callable[[Mapping[str, Any]], Translation | None] = lambda tree: None
    # Its options for `dstts init` and `dstts export`: a `Flag` of its own, or "lora", "all_phases" or "language_as".
    flags: Collection[Flag | str] = ()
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
        """Return the given flags that this family takes, and refuse any other flag unless it is turned off."""
        names = {flag.name if isinstance(flag, Flag) else flag for flag in self.flags}
        for name, value in given.items():
            if name not in names and value is not None and value is not False:
                raise UserError(f"{option_name(name)} is not for the family {self.bases.family}. Leave it out.")
        return {name: value for name, value in given.items() if name in names and value is not None}

"""Define the interface that a model family implements. docs/adding-a-family.md is the guide to it."""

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
from dstts.data.clips import Clip
from dstts.data.dataset import Dataset
from dstts.errors import UserError
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Folder, Model

Assets = Mapping[str, bytes]  # These are small files by name, such as a tokenizer.


@dataclass(frozen=True)
class Preparation:
    """Hold what a family derives from the training clips before the first step, such as a tokenizer."""

    sample_rate: int  # Recordings with a lower sample rate get a warning.
    assets: Assets = field(default_factory=dict)  # These files are stored in every checkpoint.
    # This returns the reason why the model cannot train on a clip, if there is one.
    rejection_reason: Callable[[Clip], str | None] = lambda clip: None
    notes: Sequence[str] = ()  # These are shown to the user as warnings.
    # `dstts check` shows these limits, such as "length": "0.3 to 28.0 s".
    limits: Mapping[str, str] = field(default_factory=dict)
    # This returns a clip's characters that the tokenizer does not know.
    unknown_characters: Callable[[Clip], Sequence[str]] = lambda clip: ()
    # Set this if the model understands `[word](/phonemes/)` in a text. See `spoken_spans`.
    reads_phonemes: bool = False


class Alignment(NamedTuple):
    """Hold the alignment between a clip's audio frames and its text tokens, with a score for how badly they match."""

    attention: Tensor  # The shape is (frames, tokens). It is based on the audio alone.
    # This is the likelihood per frame by chance, divided by that given the text. At 1, the text explains nothing.
    mismatch: float


Align = Callable[[str, str, Tensor, int], Alignment]  # The arguments are text, language, audio and sample rate.


@dataclass(frozen=True)
class InitOptions:
    """Hold the options that the user gave to `dstts init`."""

    base: str | None
    data: Sequence[Path]
    language: str
    run_dir: Path
    reading: Mapping[str, str] = field(default_factory=dict)  # These are dataset keys, such as `format` and `columns`.
    language_is_assumed: bool = False  # Neither the user nor the data has named it.
    held_out: float | None = None  # This is the validation fraction. None means the default.

    @property
    def base_is_script(self) -> bool:
        """Tell whether `--base` names another tool's Python training script, which is to be converted."""
        return str(self.base).endswith(".py")

    @property
    def datasets(self) -> list[Any]:
        """Return the training datasets in the form in which a config lists them."""
        return [{"path": path, **self.reading} if self.reading else path for path in map(str, self.data)]

    def required_base(self) -> str:
        """Return the value of `--base`, or raise an error if the user gave none."""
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
        """Return the YAML lines that name the dataset and the run's folder in the config that `dstts init` writes.

        `on_language` is the comment to put beside `data.language`.
        """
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
    """Define a model family: its base models, the four functions that train it, and its optional abilities."""

    bases: Bases[Any]
    # This gets the user's config and its `model` section as completed by `bases`.
    defaults: Callable[[Config, Any], Defaults]
    # This gets the config, the training clips, the stored assets, and whether those belong to this run and not to
    # `start_from`. It runs on one rank. A resumed run may have different clips than before.
    prepare: Callable[[Config, Sequence[Clip], Assets, bool], Preparation]
    recipe: Callable[[Config, Assets, Dataset], Recipe]
    export: Callable[[Checkpoint], Model]

    speaker: Callable[[Model, torch.device], Speaker] | None = None
    vocoder: Callable[[Model, torch.device], Vocoder] | None = None
    # This replaces a slow `export` for evaluations during training. It may omit a cloning model's voices.
    quick_export: Callable[[Checkpoint], Model] | None = None
    # This returns the checkpoint's aligner, if it has one.
    aligner: Callable[[Checkpoint], Align | None] = lambda checkpoint: None
    # These write other tools' formats. Each gets the exported model, and the family's flags as keywords.
    formats: Mapping[str, Callable[..., Folder]] = field(default_factory=dict)
    # This gets `InitOptions`, the training clips and the flags, and returns the config for `dstts init`.
    first_config: Callable[..., FirstConfig | str] | None = None
    # This converts a config file in the upstream project's format, and returns None for any other file.
    translate_config: Callable[[Mapping[str, Any]], Translation | None] = lambda tree: None
    # Each option for `dstts init` or `dstts export` is a `Flag`, or "lora", "all_phases" or "language_as".
    flags: Collection[Flag | str] = ()
    path_keys: Collection[str] = ()  # These keys of the family hold paths, in addition to `base`.
    notice: str = ""  # The model card of every fine-tuned export includes this notice on the base model's licence.
    # This is what `precision: auto` means. "auto" selects the fastest precision that all GPUs support.
    auto_precision: Literal["auto", "fp32"] = "auto"
    # This raises if a new run lacks a model or package. It is called before the base model is downloaded.
    check_requirements: Callable[[Config], None] = lambda config: None

    def precision(self, config: Config) -> str:
        """Return the config's training precision, with "auto" replaced by this family's default precision.

        That default is itself "auto" if the hardware is to decide.
        """
        return self.auto_precision if config.precision == "auto" else config.precision

    def own_flags(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Keep the command-line flags that this family accepts, and raise an error if the user has set any other one.

        A flag whose value is None or False may belong to another family.
        """
        names = {flag.name if isinstance(flag, Flag) else flag for flag in self.flags}
        for name, value in given.items():
            if name not in names and value is not None and value is not False:
                raise UserError(f"{option_name(name)} is not for the family {self.bases.family}. Leave it out.")
        return {name: value for name, value in given.items() if name in names and value is not None}

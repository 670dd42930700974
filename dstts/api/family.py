"""The model families. Each is a folder whose `FAMILY` is a `Family`, and a name in `NAMES`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from dstts.api.spec import Recipe
from dstts.audio.files import AudioFile
from dstts.audio.mels import Mel
from dstts.config.defaults import Defaults
from dstts.config.schema import Config
from dstts.config.source import Translation
from dstts.data.clips import Clip
from dstts.data.dataset import Dataset, Objection
from dstts.errors import ConfigError, UserError, suggest
from dstts.nn.aligner import Alignment
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Export, ExportContent, Folder

NAMES = ("xtts", "styletts2", "kokoro", "tacotron2", "tacotron", "wavernn")

Assets = Mapping[str, bytes]  # small files by name, such as a tokenizer


class Utterance(NamedTuple):
    audio: Tensor  # on the CPU. It is empty if the sentence holds nothing to pronounce.
    finished: bool  # False: the model was cut off

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        return cls(torch.cat([piece.audio for piece in pieces]), all(piece.finished for piece in pieces))


class Speaker(Protocol):
    """A model, loaded and ready to talk."""

    sample_rate: int
    languages: Sequence[str]
    voices: Mapping[str, Any]
    longest_sentence: int  # in characters
    imitates: bool  # False: it has only its `voices`, whatever `clone` is given
    runs_away: bool  # True: it decides itself when to stop, and may never do so

    def knows(self, language: str) -> bool:
        """Also by a dataset's name for it."""

    def reading(self, sentence: str, language: str) -> str:
        """What the model gets of a sentence, for a person to check. Empty if it holds nothing to pronounce."""

    def clone(self, recordings: Sequence[AudioFile]) -> Any:
        """A voice like those in `voices`."""

    def say(
        self,
        sentence: str,
        language: str,
        voice: Any,
        temperature: float | None,
        generator: torch.Generator,
        most_seconds: float | None = None,
    ) -> Utterance: ...


class Vocoder(Protocol):
    """Makes sound for a model that makes mels."""

    mel: Mel

    def __call__(self, levels: Tensor, temperature: float | None, generator: torch.Generator) -> Tensor:
        """From (frames, bands), as natural logarithms of magnitudes, to audio on the CPU."""


Align = Callable[[str, str, Tensor, int], Alignment]  # (text, language, audio, its rate)


@dataclass(frozen=True)
class InitOptions:
    """What `dstts init` was told."""

    base: str | None
    data: Path
    language: str
    run_dir: Path
    all_phases: bool
    lora: bool | None  # None: as the family sees fit
    reading: Mapping[str, str] = field(default_factory=dict)  # the dataset's keys, such as `format` and `columns`
    more_data: tuple[Path, ...] = ()
    language_is_assumed: bool = False  # Neither the user nor the data has named it.

    @property
    def base_is_script(self) -> bool:
        return str(self.base).endswith(".py")

    @property
    def datasets(self) -> list[Any]:
        """As a config lists them."""
        paths = map(str, (self.data, *self.more_data))
        return [{"path": path, **self.reading} if self.reading else path for path in paths]

    def required_base(self) -> str:
        if not self.base:
            raise UserError(
                "give --base, the model to fine-tune. To train from nothing, write a config with `model.preset`."
            )
        return self.base

    def data_and_folder(self, on_language: str = "") -> list[str]:
        """Those lines of a config. `on_language` is a comment."""
        dataset = self.datasets if self.more_data else self.datasets[0]
        language = f'  language: "{self.language}"' + (on_language and f"  # {on_language}")
        return ["data:", f"  train: {quoted(dataset)}", language, f"run_dir: {quoted(str(self.run_dir))}"]


def quoted(value: object) -> str:
    """As JSON, which is YAML too, so that any path survives."""
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Limits:
    """What a model can be trained on. `Family.objection` enforces it."""

    sample_rate: int  # Recordings below it get a warning.
    described: Mapping[str, str]  # for the user, such as "length": "0.3 to 28.0 s"
    unknown: Callable[[Clip], Sequence[str]]  # the characters of a clip that have no token


@dataclass(frozen=True)
class Family:
    # (the user's config, the `model` section of the checkpoint that it resumes)
    defaults: Callable[[Config, Mapping[str, Any] | None], Defaults]
    # Raises for a completed config that cannot work.
    check: Callable[[Config], None]
    # (config, the training clips, the assets of the checkpoint that it resumes). Runs on one rank.
    assets: Callable[[Config, Sequence[Clip], Assets], Assets]
    # (config, the training clips, the assets of another run whose weights this one starts from)
    assets_for_new_clips: Callable[[Config, Sequence[Clip], Assets], Assets]
    # What the user should know before step 1.
    notes: Callable[[Config, Assets], list[str]]
    objection: Callable[[Config, Assets], Objection]
    limits: Callable[[Config, Assets], Limits]
    recipe: Callable[[Config, Assets, Dataset], Recipe]
    export: Callable[[Checkpoint], ExportContent]
    # By name: (an export, the languages to store under other tags) -> another tool's folder
    foreign_formats: Mapping[str, Callable[[ExportContent, Mapping[str, str]], Folder]]
    # The text of a first config.
    starter: Callable[[InitOptions, Sequence[Clip]], str]
    speaker: Callable[[Export, torch.device], Speaker]
    # These two may lack `voices` if they clone. The second opens what `model.base` can name.
    checkpoint_speaker: Callable[[Checkpoint, torch.device], Speaker]
    base_speaker: Callable[[str, torch.device], Speaker]
    # The checkpoint's aligner, if it has one.
    listener: Callable[[Checkpoint], Align | None] = lambda checkpoint: None
    # A config file's tree, if it is in the format of the family's original.
    foreign_config: Callable[[Mapping[str, Any]], Translation | None] = lambda tree: None
    # For a family that makes mels: the speaker of an export or a base, with a trained vocoder.
    paired_speaker: Callable[[str, torch.device, Vocoder], Speaker] | None = None


def family_named(name: str) -> Family:
    if name not in NAMES:
        raise ConfigError(("family",), f"unknown family '{name}'. {suggest(name, NAMES)}")
    return import_module(f"dstts.families.{name}").FAMILY

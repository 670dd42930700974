"""What a model family gives dstts. docs/adding-a-family.md is the guide."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from dstts.api.bases import Bases
from dstts.api.spec import Recipe
from dstts.audio.files import AudioFile
from dstts.audio.mels import Mel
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


class Utterance(NamedTuple):
    audio: Tensor  # on the CPU. It is empty if the sentence holds nothing to pronounce.
    finished: bool  # False: the model was cut off
    # From a `Timed` speaker: each phoneme, space and punctuation mark, with the sample at which it starts.
    phonemes: Sequence[tuple[str, int]] = ()

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        phonemes: list[tuple[str, int]] = []
        offset = 0
        for piece in pieces:
            phonemes += [(symbol, offset + start) for symbol, start in piece.phonemes]
            offset += len(piece.audio)
        return cls(torch.cat([piece.audio for piece in pieces]), all(piece.finished for piece in pieces), phonemes)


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


def trained_speakers(speaker: Speaker) -> list[str]:
    """Return the model's voices, and any further `trained_speakers` whose recordings its export leaves out."""
    return list(dict.fromkeys([*speaker.voices, *getattr(speaker, "trained_speakers", ())]))


@runtime_checkable
class MakesMels(Protocol):
    """A `Speaker` that takes a trained vocoder."""

    def use_vocoder(self, vocoder: Vocoder) -> None: ...


@runtime_checkable
class Paced(Protocol):
    """A `Speaker` that predicts durations, and can scale them. The audio of any other is stretched."""

    def at_speed(self, speed: float) -> Speaker:
        """A copy that shares the weights."""


@runtime_checkable
class Timed(Protocol):
    """A `Speaker` whose utterances have the times of their phonemes, from which subtitles get those of the words."""

    def phonemize(self, text: str, language: str, /) -> str:
        """Return the phonemes of a text, in the symbols of `Utterance.phonemes`."""


@runtime_checkable
class Blends(Protocol):
    """A `Speaker` whose voices can be mixed."""

    def blend(self, voices: Sequence[Any], weights: Sequence[float]) -> Any:
        """Return a voice like those in `voices`. The weights add up to 1."""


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

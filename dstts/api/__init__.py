"""Export the public names that a model family is written against, which docs/adding-a-family.md explains.

The modules `audio`, `files`, `generation`, `lm`, `nn`, `styletts`, `testing` and `text` are public too.
"""

from dstts.api.bases import Bases, Clue, ModelSettings, Published
from dstts.api.family import Align, Alignment, Assets, Family, FirstConfig, InitOptions, Preparation
from dstts.api.speaker import BatchSpeaker, Blends, Draft, MakesMels, Paced, Request, Speaker, Timed, Utterance, Vocoder
from dstts.api.spec import (
    Component,
    Draw,
    Feature,
    Features,
    Loss,
    Modules,
    OptimizerSpec,
    ParameterGroup,
    Phase,
    Plan,
    Randomness,
    Recipe,
    Rescale,
    Statistic,
    Terms,
    Update,
    partly_padding,
    pooled,
)
from dstts.audio.files import AudioFile
from dstts.audio.mels import Mel
from dstts.config.defaults import Defaults
from dstts.config.flags import Flag
from dstts.config.schema import BatchSize, Config, OptimizerConfig, PhaseConfig, merge_settings, validate_settings
from dstts.config.source import Translation
from dstts.config.values import Fraction, Probability, Section
from dstts.data.clips import Clip, ClipIndex
from dstts.data.dataset import Dataset
from dstts.data.survey import Survey, reference_audio
from dstts.errors import ConfigError, UserError
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Folder, Model, Recordings

__all__ = [
    "Align",
    "Alignment",
    "Assets",
    "AudioFile",
    "Bases",
    "BatchSize",
    "BatchSpeaker",
    "Blends",
    "Checkpoint",
    "Clip",
    "ClipIndex",
    "Clue",
    "Component",
    "Config",
    "ConfigError",
    "Dataset",
    "Defaults",
    "Draft",
    "Draw",
    "Family",
    "Feature",
    "Features",
    "FirstConfig",
    "Flag",
    "Folder",
    "Fraction",
    "InitOptions",
    "Loss",
    "MakesMels",
    "Mel",
    "Model",
    "ModelSettings",
    "Modules",
    "OptimizerConfig",
    "OptimizerSpec",
    "Paced",
    "ParameterGroup",
    "Phase",
    "PhaseConfig",
    "Plan",
    "Preparation",
    "Probability",
    "Published",
    "Randomness",
    "Recipe",
    "Recordings",
    "Request",
    "Rescale",
    "Section",
    "Speaker",
    "Statistic",
    "Survey",
    "Terms",
    "Timed",
    "Translation",
    "Update",
    "UserError",
    "Utterance",
    "Vocoder",
    "merge_settings",
    "partly_padding",
    "pooled",
    "reference_audio",
    "validate_settings",
]

"""Load a model for inference from an export, a published model, or a checkpoint of a run."""

import warnings
from dataclasses import replace
from pathlib import Path

import torch
from pydantic import ValidationError

from dstts.api.bases import located
from dstts.api.registry import family_named, family_of, require_family
from dstts.api.speaker import MakesMels, Speaker, Vocoder
from dstts.config.schema import merge_settings
from dstts.config.source import ConfigSource
from dstts.errors import ConfigError, UserError, dotted, short_list
from dstts.storage.checkpoint import Checkpoint, Step, best_or_newest, find_checkpoint
from dstts.storage.export import Model, is_run
from dstts.storage.run_folder import config_path, is_resolved_config
from dstts.storage.tensors import not_finite
from dstts.text.lexicon import STORED, Lexicon

GRIFFIN_LIM = "griffin-lim"


def checkpoint_at(run: Path, step: Step) -> Checkpoint:
    """Return a run's checkpoint for a step, and warn about each damaged checkpoint that was skipped."""
    checkpoint, damage = find_checkpoint(run, step)
    for problem in damage:
        warnings.warn(problem, stacklevel=3)
    return checkpoint


def model_of(checkpoint: Checkpoint) -> Model:
    """Convert a checkpoint to an exported model in memory, and check that its weights are finite."""
    config = checkpoint.manifest.config
    record = config_path(checkpoint.folder.parent)
    # No weight depends on the decoding settings, so the run's current ones apply to all its checkpoints.
    if is_resolved_config(record) and "decoding" in config["model"]:
        config["model"] = merge_settings(
            config["model"], {"decoding": ConfigSource(record).section("model", "decoding")}
        )
    try:
        model = family_named(config["family"]).export(checkpoint)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{record}: model.{dotted(first['loc'])}: {first['msg']}.") from error
    except ConfigError as error:
        raise UserError(f"{record}: {error}") from error
    broken = not_finite(model.weights)
    if broken:
        raise UserError(
            f"{checkpoint.folder} has weights that are not finite: {short_list(broken)}. Export an earlier step."
        )
    heading = {"family": config["family"], "step": checkpoint.manifest.position.step}
    lexicon = Lexicon.stored_in(checkpoint.assets())
    return replace(model, config=heading | model.config, files={**model.files, **lexicon.as_files()})


def lexicon_of(model: Model) -> Lexicon:
    """Return the pronunciation lexicon that a model was trained with, or an empty one."""
    has_one = STORED in model.files or (not model.published and STORED in model.config.get("files", ()))
    return Lexicon.stored_in({STORED: model.file(STORED)} if has_one else {})


def open_model(
    model: str, device: torch.device, vocoder: str | None = None, step: Step = None
) -> tuple[Speaker, Lexicon]:
    """Load a run or a pretrained model for inference, and return its speaker and its pronunciation lexicon."""
    path = Path(located(model))
    checkpoint = checkpoint_at(path, best_or_newest(path) if step is None else step) if is_run(path) else None
    name = checkpoint.manifest.config["family"] if checkpoint else require_family(model)
    if step is not None and checkpoint is None:
        raise UserError(f"only a run has steps to choose from, and {model} is none. Leave the step out.")
    family = family_named(name)
    if family.speaker is None and family.vocoder:
        raise UserError("this is a vocoder, which reads no text. Give a Tacotron as the model, and this as --vocoder.")
    if family.speaker is None:
        raise UserError(f"the family {name} does not speak through dstts.")
    # cuDNN's attention builds a new plan for each sequence length, which would be for each generated token.
    torch.backends.cuda.enable_cudnn_sdp(False)
    opened = model_of(checkpoint) if checkpoint else family.bases.open(model)
    speaker = family.speaker(opened, device)
    if vocoder is not None:
        if not isinstance(speaker, MakesMels):
            raise UserError(f"only a model that makes mels takes a vocoder, and {model} is of the family {name}.")
        if vocoder != GRIFFIN_LIM:
            speaker.use_vocoder(_open_vocoder(vocoder, device))
    return speaker, lexicon_of(opened)


def _open_vocoder(vocoder: str, device: torch.device) -> Vocoder:
    findable = vocoder and (Path(vocoder).exists() or vocoder.count("/") == 1)
    name = family_of(vocoder) if findable else None
    family = family_named(name) if name else None
    if family is None or family.vocoder is None:
        found = f"there is no vocoder at '{vocoder}'"
        if name:
            found = f"{vocoder} is a model of the family {name}, and no vocoder"
        raise UserError(f"{found}. Give a WaveRNN's export, or {GRIFFIN_LIM}.")
    return family.vocoder(family.bases.open(vocoder), device)

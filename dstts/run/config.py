"""From a config file and its overrides to a config with nothing left out, or to one clear error."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dstts.api.foreign import ForeignModelError
from dstts.api.registry import family_named, family_names, family_of
from dstts.config.defaults import Defaults, complete
from dstts.config.evaluation import SCORES
from dstts.config.reading import check_version, read_source
from dstts.config.relocation import Relocation
from dstts.config.schema import DEFAULT_FAMILY, Config, validate
from dstts.config.source import ConfigSource
from dstts.data.readers import require_dataset
from dstts.errors import ConfigError, UserError
from dstts.files import writing
from dstts.storage.checkpoint import newest_checkpoint
from dstts.storage.run_folder import is_record
from dstts.trainer.engine import ds_config


def resolve_config(path: Path, overrides: Sequence[str] = (), needs_data: bool = True) -> Config:
    first_look, _ = read_source(path, overrides)
    path_keys = [key for name in _possible_families(first_look) for key in family_named(name).path_keys]
    source, of_phases = read_source(path, overrides, path_keys)
    with source.locating_errors():
        notes = _translate(source)
        check_version(source.tree.get("format_version"))
        stored = _follow_run(source, path)
        defaults = _family_defaults(validate(Config, source.tree), stored)
        if of_phases and source.tree.get("phases") is None:  # Then they mean the family's own phases.
            source.tree["phases"] = defaults.listed
        for override in of_phases:
            source.override(override)

        config = complete(validate(Config, source.tree), defaults)
        config = config.model_copy(update={"deepspeed": ds_config.locate(config.deepspeed)})
        if ds_config.read(config.deepspeed)["zero_optimization"]["stage"] == 3 and config.compile:
            raise ConfigError(("compile",), "ZeRO-3 gathers weights inside what would be compiled. Use zero2.")
        if config.save.best in SCORES and family_named(config.family).speaker is None:
            problem = f"{config.family} says no sentences, so it has no scores. Use `{defaults.best}`."
            raise ConfigError(("save", "best"), problem)
        if needs_data:
            _require_datasets(config)
    return config.with_notes(*notes)


def _possible_families(source: ConfigSource) -> list[str]:
    """A config with keys that are not ours may be that of any family's original."""
    if source.tree.keys() - Config.model_fields.keys():
        return family_names()
    return [name for name in family_names() if name == source.tree.get("family", DEFAULT_FAMILY)]


def _translate(source: ConfigSource) -> tuple[str, ...]:
    """If the file is the config of a family's original, turn it into one of ours."""
    for name in _possible_families(source):
        if translation := family_named(name).translate_config(source.tree):
            source.adopt(translation)
            return translation.notes
    return ()


def _require_datasets(config: Config) -> None:
    for key, sources in (("train", config.data.train), ("eval", config.data.eval or ())):
        for index, dataset in enumerate(sources):
            try:
                require_dataset(dataset.path)
            except UserError as error:
                raise ConfigError(("data", key, index)[: 3 if len(sources) > 1 else 2], str(error)) from error


def _follow_run(source: ConfigSource, path: Path) -> dict[str, Any]:
    """The config of the run that this one resumes, if any. The source takes over what has to stay."""
    run_dir = validate(Config, source.tree).run_dir
    if not os.path.exists(run_dir) and is_record(path) and not source.is_overridden(("run_dir",)):  # noqa: PTH110
        run_dir = path.parent.absolute() if newest_checkpoint(path.parent) else run_dir
        source.tree["run_dir"] = str(run_dir)
    with writing(run_dir):
        if (checkpoint := newest_checkpoint(run_dir)) is None:
            return {}
    stored = checkpoint.manifest.config
    for former in (stored["run_dir"], *checkpoint.manifest.former_run_dirs):
        source.tree = Relocation.of_run(Path(former), run_dir).mend(source.tree)
    # These two decide what is deleted, so leaving them out must not bring back their defaults.
    source.tree["save"] = {key: stored["save"][key] for key in ("keep", "best")} | source.tree.get("save", {})
    if stored["precision"] == "fp32":  # Nor may leaving it out lower the precision of a run.
        source.tree.setdefault("precision", "fp32")
    return stored


def _family_defaults(config: Config, stored: Mapping[str, Any]) -> Defaults:
    if (family := stored.get("family", config.family)) != config.family and config.family in family_names():
        raise ConfigError(("run_dir",), f"{config.run_dir} holds a run of the family {family}. Choose another folder.")
    own = family_named(config.family)
    try:
        return own.defaults(config, own.bases.settings(config.model, stored.get("model")))
    except ConfigError as error:
        if error.key == ("model", "base") and (other := _other_family(config)):
            problem = f"it is a model of the family {other}, not {config.family}. Write `family: {other}`."
            raise ConfigError(error.key, problem) from error
        raise


def _other_family(config: Config) -> str | None:
    try:
        family = family_of(str(config.model.get("base")))
    except ForeignModelError as error:
        raise ConfigError(("model", "base"), str(error)) from error
    except UserError:  # The base cannot be read at all, which its family has said better.
        return None
    return None if family == config.family else family

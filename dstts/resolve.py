"""From a config file and its overrides to a config with nothing left out, or to one clear error."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from dstts.checkpoint import newest_checkpoint
from dstts.config.defaults import Defaults, complete
from dstts.config.schema import FORMAT_VERSION, Config, validate
from dstts.config.source import ConfigSource
from dstts.data.readers import require_dataset
from dstts.errors import ConfigError, UserError
from dstts.families import NAMES, family_named
from dstts.families.opening import family_of
from dstts.files import writing
from dstts.train import ds_config


def resolve_config(path: Path, overrides: Sequence[str] = (), needs_data: bool = True) -> Config:
    source = ConfigSource(path)
    of_phases = [override for override in overrides if override.lower().startswith("phases.")]
    with source.locating_errors():
        for override in overrides:
            if override not in of_phases:
                source.override(override)
        notes = _translate(source)
        _check_version(source.tree.get("format_version"))
        defaults = _family_defaults(validate(Config, source.tree))
        if of_phases and source.tree.get("phases") is None:  # Then they mean the family's own phases.
            source.tree["phases"] = list(deepcopy(defaults.recipe))
        for override in of_phases:
            source.override(override)

        config = complete(validate(Config, source.tree), defaults)
        config = config.model_copy(update={"deepspeed": ds_config.locate(config.deepspeed)})
        if ds_config.read(config.deepspeed)["zero_optimization"]["stage"] == 3 and config.compile:
            raise ConfigError(("compile",), "ZeRO-3 gathers weights inside what would be compiled. Use zero2.")
        family_named(config.family).check(config)
        if needs_data:
            _require_datasets(config)
    return config.with_notes(notes)


def _translate(source: ConfigSource) -> tuple[str, ...]:
    """If the file is the config of a family's original, turn it into one of ours."""
    for name in NAMES if source.tree.keys() - Config.model_fields.keys() else ():
        if translation := family_named(name).foreign_config(source.tree):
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


def _check_version(version: object) -> None:
    """Before the schema, which would blame the newer keys."""
    if isinstance(version, str) and version.isdecimal() and int(version) > FORMAT_VERSION:
        raise ConfigError(("format_version",), f"this dstts reads up to version {FORMAT_VERSION}. Upgrade dstts.")


def _family_defaults(config: Config) -> Defaults:
    with writing(config.run_dir):
        checkpoint = newest_checkpoint(config.run_dir)
    stored = checkpoint.manifest.config if checkpoint else {}
    if (family := stored.get("family", config.family)) != config.family and config.family in NAMES:
        raise ConfigError(("run_dir",), f"{config.run_dir} holds a run of the family {family}. Choose another folder.")
    try:
        return family_named(config.family).defaults(config, stored.get("model"))
    except ConfigError as error:
        if error.key == ("model", "base") and (other := _other_family(config)):
            problem = f"it is a model of the family {other}, not {config.family}. Write `family: {other}`."
            raise ConfigError(error.key, problem) from error
        raise


def _other_family(config: Config) -> str | None:
    try:
        family = family_of(str(config.model.get("base")))
    except UserError:  # The base cannot be read at all, which its family has said better.
        return None
    return None if family == config.family else family

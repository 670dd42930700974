"""Turn a config file and its overrides into a complete, validated config, or raise one clear error."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dstts import files
from dstts.api import ConfigError, Defaults, Section, UserError
from dstts.api.foreign import ForeignModelError
from dstts.api.registry import family_named, family_names, family_of
from dstts.config.defaults import complete
from dstts.config.evaluation import SCORES
from dstts.config.relocation import Relocation
from dstts.config.schema import DEFAULT_FAMILY, Config, validate_settings
from dstts.config.source import ConfigSource, read_source
from dstts.config.values import AbsolutePath
from dstts.data.readers import require_dataset
from dstts.storage.checkpoint import newest_checkpoint
from dstts.storage.run_folder import is_resolved_config
from dstts.trainer.engine import ds_config


class _RunDir(Section, extra="ignore"):
    """Read only `run_dir` from a config, because the run in that folder may change the other keys before validation."""

    run_dir: AbsolutePath = Config.model_fields["run_dir"].default


def resolve_config(path: Path, overrides: Sequence[str] = (), needs_data: bool = True) -> Config:
    """Return the validated config for a file and its overrides, with all of the family's defaults filled in."""
    source, phase_overrides = read_source(path, overrides)
    with source.locating_errors():
        notes = _adapt_to_family(source)
        stored = _inherit_from_run(source, path)
        config = validate_settings(Config, source.tree)
        defaults = _family_defaults(config, stored)
        if phase_overrides:  # They change phases that the file does not list, so they could not be applied earlier.
            source.tree["phases"] = source.tree.get("phases") or defaults.listed
            source.override(*phase_overrides)
            config = validate_settings(Config, source.tree)

        config = complete(config, defaults)
        config = config.model_copy(update={"deepspeed": ds_config.locate(config.deepspeed)})
        ds_config.read(config.deepspeed)  # This refuses a file that would change the result.
        if config.save.best in SCORES and family_named(config.family).speaker is None:
            problem = f"{config.family} says no sentences, so it has no scores. Use `{defaults.best}`."
            raise ConfigError(("save", "best"), problem)
        if needs_data:
            _require_datasets(config)
    return config.with_notes(*notes)


def _adapt_to_family(source: ConfigSource) -> tuple[str, ...]:
    """Normalise the paths under the family's own keys, and convert the config if it is in another tool's format.

    Return the conversion's warnings. A config with unknown keys may be in the upstream format of any family.
    """
    has_unknown_keys = source.tree.keys() - Config.model_fields.keys()
    named = source.tree.get("family", DEFAULT_FAMILY)
    families = [family_named(name) for name in family_names() if has_unknown_keys or name == named]
    source.add_path_keys([key for family in families for key in family.path_keys])
    for family in families:
        if translation := family.translate_config(source.tree):
            source.adopt(translation)
            return translation.notes
    return ()


def _require_datasets(config: Config) -> None:
    for key, sources in (("train", config.data.train), ("eval", config.data.eval or ())):
        for index, dataset in enumerate(sources):
            try:
                require_dataset(dataset.path)
            except UserError as error:
                raise ConfigError(("data", key, index) if len(sources) > 1 else ("data", key), str(error)) from error


def _inherit_from_run(source: ConfigSource, path: Path) -> dict[str, Any]:
    """Return the stored config of the run that is being resumed, or an empty dict for a new run.

    This also updates `source`: it repairs paths that have moved with the run, and carries over the stored values that
    must not fall back to their defaults.
    """
    run_dir = validate_settings(_RunDir, source.tree).run_dir
    if not os.path.exists(run_dir) and is_resolved_config(path) and not source.is_overridden(("run_dir",)):  # noqa: PTH110
        run_dir = path.parent.absolute() if newest_checkpoint(path.parent) else run_dir
        source.tree["run_dir"] = str(run_dir)
    with files.writing(run_dir):
        checkpoint = newest_checkpoint(run_dir)
    if checkpoint is None:
        return {}
    stored = checkpoint.manifest.config
    for former in (stored["run_dir"], *checkpoint.manifest.former_run_dirs):
        source.tree = Relocation.of_run(Path(former), run_dir).mend(source.tree)
    # These two keys decide which checkpoints are deleted, so omitting them must not restore their defaults.
    source.tree["save"] = {key: stored["save"][key] for key in ("keep", "best")} | source.section("save")
    if stored["precision"] == "fp32":  # Omitting `precision` must not lower the precision of an fp32 run.
        source.tree.setdefault("precision", "fp32")
    return stored


def _family_defaults(config: Config, stored: Mapping[str, Any]) -> Defaults:
    previous = stored.get("family", config.family)
    if previous != config.family and config.family in family_names():
        problem = f"{config.run_dir} holds a run of the family {previous}. Choose another folder."
        raise ConfigError(("run_dir",), problem)
    family = family_named(config.family)
    try:
        return family.defaults(config, family.bases.settings(config.model, stored.get("model")))
    except ConfigError as error:
        if error.key == ("model", "base") and (other := _other_family(config)):
            problem = f"it is a model of the family {other}, not {config.family}. Write `family: {other}`."
            raise ConfigError(error.key, problem) from error
        raise


def _other_family(config: Config) -> str | None:
    """Return the family that the base model belongs to, if it differs from the config's family."""
    try:
        family = family_of(str(config.model.get("base")))
    except ForeignModelError as error:
        raise ConfigError(("model", "base"), str(error)) from error
    except UserError:  # The base model is unreadable, and the family's own error explains that better.
        return None
    return None if family == config.family else family

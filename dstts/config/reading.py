"""The checks of a config that need no family, and so no torch. They answer at once."""

from collections.abc import Collection, Sequence
from pathlib import Path

from dstts.config.relocation import anchor_in_tuned_folder
from dstts.config.schema import FORMAT_VERSION, Config, validate
from dstts.config.source import ConfigSource
from dstts.errors import ConfigError


def read_source(
    path: Path, overrides: Sequence[str], path_keys: Collection[str] | None = None
) -> tuple[ConfigSource, list[str]]:
    """The overrides of single phases are returned, not applied, since they may mean the family's own phases."""
    source = ConfigSource(path, path_keys)
    anchor_in_tuned_folder(source.tree, path)
    of_phases = [override for override in overrides if override.lower().startswith("phases.")]
    with source.locating_errors():
        for override in overrides:
            if override not in of_phases:
                source.override(override)
    return source, of_phases


def check_version(version: object) -> None:
    """Before the schema, which would blame the newer keys."""
    if isinstance(version, str) and version.isdecimal() and int(version) > FORMAT_VERSION:
        raise ConfigError(("format_version",), f"this dstts reads up to version {FORMAT_VERSION}. Upgrade dstts.")


def check_shared_keys(path: Path, overrides: Sequence[str]) -> None:
    source, of_phases = read_source(path, overrides)
    if not isinstance(source.tree.get("data"), dict):  # It may be another tool's, which a family translates.
        return
    with source.locating_errors():
        check_version(source.tree.get("format_version"))
        for override in of_phases if source.tree.get("phases") else ():
            source.override(override)
        validate(Config, source.tree)

"""Read a config and run the checks that need no family, so that mistakes are reported before torch is imported."""

from collections.abc import Sequence
from pathlib import Path

from dstts.config.relocation import anchor_in_tuned_folder
from dstts.config.schema import FORMAT_VERSION, Config, validate
from dstts.config.source import ConfigSource
from dstts.errors import ConfigError


def read_source(path: Path, overrides: Sequence[str]) -> tuple[ConfigSource, list[str]]:
    """Parse a config file and apply the command-line overrides, and return it with the overrides that have to wait.

    If the config lists no phases, an override such as `phases.joint.steps=9` refers to the family's default phases,
    which are not known yet.
    """
    source = ConfigSource(path)
    anchor_in_tuned_folder(source.tree, path)
    phase_overrides = [override for override in overrides if override.lower().startswith("phases.")]
    source.override(*(override for override in overrides if override not in phase_overrides))
    if source.tree.get("phases") is None:
        return source, phase_overrides
    source.override(*phase_overrides)
    return source, []


def check_version(version: object) -> None:
    """Refuse a config for a newer dstts. Call this before validation, which would only report unknown keys."""
    if isinstance(version, str) and version.isdecimal() and int(version) > FORMAT_VERSION:
        raise ConfigError(("format_version",), f"this dstts reads up to version {FORMAT_VERSION}. Upgrade dstts.")


def check_shared_keys(path: Path, overrides: Sequence[str]) -> None:
    """Validate the config keys that all families share, without importing torch."""
    source, _ = read_source(path, overrides)
    if isinstance(source.tree.get("data"), dict):  # Otherwise it may be another tool's config, for a family to convert.
        with source.locating_errors():
            check_version(source.tree.get("format_version"))
            validate(Config, source.tree)

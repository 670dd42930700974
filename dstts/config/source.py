"""Combine a YAML file and command-line overrides into one tree that remembers where each key came from."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dstts import files
from dstts.config.relocation import anchor_in_tuned_folder
from dstts.config.schema import Config, not_a_section, validate_settings
from dstts.config.spelling import plain_key, plain_path, plain_value, plain_yaml
from dstts.errors import ConfigError, Key, UserError, dotted, suggest

MAX_BYTES = 250_000
MAX_DEPTH = 32
MAX_VALUES = 100_000
_LIMITS = f"a config may have at most {MAX_DEPTH} levels and {MAX_VALUES:,} values."
_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"
# Overriding one key of such a pair removes the other one.
_EXCLUSIVE_KEYS = {"steps": "epochs", "epochs": "steps", "seconds": "clips", "clips": "seconds"}
_SHARED_PATH_KEYS = (
    *("train", "eval", "path", "audio_dir", "cache", "lexicon", "run_dir", "start_from", "base", "deepspeed"),
    *("voices", "recogniser", "speaker_model"),
)


@dataclass(frozen=True)
class Translation:
    """Hold another tool's config file after its conversion to dstts's config keys."""

    tree: dict[str, Any]
    origins: Mapping[Key, Key]  # This maps each dstts key to the key in the user's file.
    notes: tuple[str, ...]  # These warn of the settings that could not be converted.


class ConfigSource:
    """Hold a parsed config file, with the line or the override that each key came from.

    Values stay strings until the schema validates them, so `no` can be a language and `1e-4` a number.
    """

    def __init__(self, path: Path) -> None:
        self._path_keys = set(_SHARED_PATH_KEYS)
        self._origins: dict[Key, str] = {(): str(path)}
        self._values = 0
        with files.reading(path):
            if path.stat().st_size > MAX_BYTES:
                raise UserError(f"{path} is too large for a config, which may have {MAX_BYTES:,} bytes.")
        text = plain_yaml(files.read_text(path))
        self.tree: dict[str, Any] = self._parse(text, (), f"{_escape_braces(str(path))}, line {{line}}")
        if not isinstance(self.tree, dict):
            raise UserError(f"{path} must hold `key: value` lines. See docs/configuration.md for an example.")

    def add_path_keys(self, keys: Collection[str]) -> None:
        """Declare more config keys to be file paths, so that their values are normalised now and in later overrides."""
        self._path_keys.update(keys)
        self.tree = self._with_plain_paths(self.tree, ())

    def _with_plain_paths(self, node: Any, key: Key) -> Any:
        if isinstance(node, dict):
            return {name: self._with_plain_paths(item, (name,)) for name, item in node.items()}
        if isinstance(node, list):
            return [self._with_plain_paths(item, key) for item in node]
        name = next((part for part in reversed(key) if isinstance(part, str)), None)
        return plain_path(node) if isinstance(node, str) and name in self._path_keys else node

    def override(self, *assignments: str) -> None:
        """Apply overrides of the form `dotted.key=value`. A list item is addressed by its index or by its `name`."""
        for assignment in assignments:
            self._override(assignment)

    def _override(self, assignment: str) -> None:
        name, equals, text = assignment.partition("=")
        if not equals or not all(name.split(".")):
            raise UserError(f"cannot understand the argument '{assignment}'. An override reads dotted.key=value.")
        origin = f"the override '{assignment}'"
        *sections, last = plain_key(name).split(".")
        node: Any = self.tree
        key: Key = ()
        for part in sections:
            index = _index(node, part, key, origin)
            key = (*key, index)
            if isinstance(node, dict) and node.get(index) is None:
                node[index] = {}
                self._origins[key] = origin
            node = node[index]
        index = _index(node, last, key, origin)
        key = (*key, index)
        self._origins = {known: place for known, place in self._origins.items() if known[: len(key)] != key}
        node[index] = self._parse(text, key, _escape_braces(origin))
        self._origins[key] = origin
        if isinstance(node, dict) and node[index] is not None and last in _EXCLUSIVE_KEYS:
            node.pop(_EXCLUSIVE_KEYS[last], None)

    def section(self, *key: str) -> dict[str, Any]:
        """Return a section of the config before validation, or an empty dict if the section is missing."""
        node: Any = self.tree
        with self.locating_errors():
            for depth, part in enumerate(key, start=1):
                node = {} if node.get(part) is None else node[part]
                if not isinstance(node, dict):
                    raise ConfigError(key[:depth], not_a_section(key[:depth], node))
        return node

    def is_overridden(self, key: Key) -> bool:
        return self._origins.get(key, "").startswith("the override")

    def adopt(self, translation: Translation) -> None:
        """Replace the parsed config with its conversion from another tool's format.

        Error messages still point to the keys and lines that the user wrote.
        """
        origins = {
            key: f"{self._origins[written]} ({dotted(written)})"
            for key, written in translation.origins.items()
            if written in self._origins
        }
        self.tree = translation.tree
        self._origins = origins | self._origins

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Prefix a `ConfigError` raised in this block with the file and line, or the override, of its key."""
        try:
            yield
        except ConfigError as error:
            prefixes = (error.key[:length] for length in range(len(error.key), -1, -1))
            origin = next(self._origins[key] for key in prefixes if key in self._origins)
            raise UserError(f"{origin}: {error}") from error

    def _parse(self, text: str, at: Key, origin: str) -> Any:
        """Parse YAML text as the value of the key `at`. `origin` is a template for error locations."""
        try:
            root = yaml.compose(text, Loader=yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
            raise UserError(f"{origin.format(line=line)}: this is not valid YAML ({error.problem}).{hint}") from error
        except yaml.reader.ReaderError as error:
            place = origin.format(line=text.count("\n", 0, error.position) + 1)
            raise UserError(f"{place}: the character U+{error.character:04X} is not allowed. Delete it.") from error
        except RecursionError as error:
            raise UserError(f"{origin.format(line=1)}: {_LIMITS}") from error
        return None if root is None else self._with_plain_paths(self._convert(root, at, origin), at)

    def _convert(self, node: yaml.Node, key: Key, origin: str) -> Any:
        here = origin.format(line=node.start_mark.line + 1)
        self._origins.setdefault(key, here)
        self._values += 1
        if len(key) > MAX_DEPTH or self._values > MAX_VALUES:
            raise UserError(f"{here}: {_LIMITS}")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _NULL else plain_value(key, node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*key, index), origin) for index, item in enumerate(node.value)]
        inherited: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for name, value in node.value:
            place = origin.format(line=name.start_mark.line + 1)
            if name.tag == _MERGE and isinstance(value, yaml.MappingNode):
                inherited |= self._convert(value, (*key, "<<"), origin)
            elif not isinstance(name, yaml.ScalarNode):
                raise UserError(f"{place}: a key must be a plain word.")
            elif (word := plain_key(name.value)) in explicit:
                raise UserError(f"{place}: {dotted((*key, word))} is given twice. Keep one.")
            else:
                self._origins[(*key, word)] = place
                explicit[word] = self._convert(value, (*key, word), origin)
        return inherited | explicit


def _escape_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _index(node: Any, part: str, key: Key, origin: str) -> str | int:
    """Return the dict key or list index that one part of an override's dotted key refers to."""
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise UserError(f"{origin}: {dotted(key)} is a single value, and has no key '{part}'.")
    if part.isdecimal() and int(part) < len(node):
        return int(part)
    names = [item.get("name") if isinstance(item, dict) else None for item in node]
    if names.count(part) > 1:
        raise UserError(f"{origin}: {dotted(key)} has several items named '{part}'. Use the index, counted from 0.")
    if part not in names:
        choices = [*(str(name) for name in names if name), *map(str, range(len(node)))]
        raise UserError(f"{origin}: {dotted(key)} has no item '{part}'. {suggest(part, choices)}")
    return names.index(part)


def read_source(path: Path, overrides: Sequence[str]) -> tuple[ConfigSource, list[str]]:
    """Parse a config file, apply the command-line overrides, and also return those that cannot be applied yet.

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


def check_shared_keys(path: Path, overrides: Sequence[str]) -> None:
    """Validate the config keys that all families share, without importing torch."""
    source, _ = read_source(path, overrides)
    if isinstance(source.tree.get("data"), dict):  # Otherwise it may be another tool's config, for a family to convert.
        with source.locating_errors():
            validate_settings(Config, source.tree)

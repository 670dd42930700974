"""A YAML file and command-line overrides as one tree that remembers where each key came from."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dstts.config.schema import not_a_section
from dstts.config.spelling import plain_key, plain_value, plain_yaml
from dstts.errors import ConfigError, Key, UserError, dotted, suggest
from dstts.files import read_text, reading

MAX_BYTES = 250_000
MAX_DEPTH = 32
MAX_VALUES = 100_000
_LIMITS = f"a config may have at most {MAX_DEPTH} levels and {MAX_VALUES:,} values."
_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"
# Overriding one of a pair replaces the other.
_RIVALS = {"steps": "epochs", "epochs": "steps", "seconds": "clips", "clips": "seconds"}


@dataclass(frozen=True)
class Translation:
    """Another tool's config, in our keys."""

    tree: dict[str, Any]
    origins: Mapping[Key, Key]  # from our keys to theirs
    notes: tuple[str, ...]  # what is not honoured


class ConfigSource:
    """Values stay text until the schema reads them, so `no` is a language and `1e-4` is a number."""

    def __init__(self, path: Path, path_keys: Collection[str] | None = ()) -> None:
        """`path_keys` are those of the family. None gives a first look, before that is known."""
        self._path_keys = path_keys or ()
        self._origins: dict[Key, str] = {(): str(path)}
        self._values = 0
        with reading(path):
            if path.stat().st_size > MAX_BYTES:
                raise UserError(f"{path} is too large for a config, which may have {MAX_BYTES:,} bytes.")
        tree = self._parse(plain_yaml(read_text(path), path_keys), (), f"{_literal(str(path))}, line {{line}}")
        if not isinstance(tree, dict):
            raise UserError(f"{path} must hold `key: value` lines. See docs/configuration.md for an example.")
        self._origins[()] = str(path)
        self.tree: dict[str, Any] = tree

    def override(self, assignment: str) -> None:
        """Apply `dotted.key=value`. An item of a list is named by its index or its `name`."""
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
        node[index] = self._parse(text, key, _literal(origin))
        self._origins[key] = origin
        if isinstance(node, dict) and node[index] is not None and last in _RIVALS:
            node.pop(_RIVALS[last], None)

    def section(self, *key: str) -> dict[str, Any]:
        """Return a section of a config that has not been validated. One that is left out is empty."""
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
        """From now on, an error also names the key that the user wrote."""
        found = {ours: theirs for ours, theirs in translation.origins.items() if theirs in self._origins}
        origins = {ours: f"{self._origins[theirs]} ({dotted(theirs)})" for ours, theirs in found.items()}
        self.tree = translation.tree
        self._origins = origins | self._origins

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            prefixes = (error.key[:length] for length in range(len(error.key), -1, -1))
            origin = next(self._origins[key] for key in prefixes if key in self._origins)
            raise UserError(f"{origin}: {error}") from error

    def _parse(self, text: str, at: Key, origin: str) -> Any:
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
        return None if root is None else self._convert(root, at, origin)

    def _convert(self, node: yaml.Node, key: Key, origin: str) -> Any:
        here = origin.format(line=node.start_mark.line + 1)
        self._origins.setdefault(key, here)
        self._values += 1
        if len(key) > MAX_DEPTH or self._values > MAX_VALUES:
            raise UserError(f"{here}: {_LIMITS}")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _NULL else plain_value(key, node.value, self._path_keys)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*key, index), origin) for index, item in enumerate(node.value)]
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name, value in node.value:
            place = origin.format(line=name.start_mark.line + 1)
            if name.tag == _MERGE and isinstance(value, yaml.MappingNode):
                inherited |= self._convert(value, (*key, "<<"), origin)
            elif not isinstance(name, yaml.ScalarNode):
                raise UserError(f"{place}: a key must be a plain word.")
            elif (word := plain_key(name.value)) in own:
                raise UserError(f"{place}: {dotted((*key, word))} is given twice. Keep one.")
            else:
                self._origins[(*key, word)] = place
                own[word] = self._convert(value, (*key, word), origin)
        return inherited | own


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _index(node: Any, part: str, key: Key, origin: str) -> str | int:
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

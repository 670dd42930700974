"""Find a model family by its entry point's name, or by inspecting a model's files."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path

from dstts import files
from dstts.api.bases import CONFIGS, Clue, local, located
from dstts.api.family import Family
from dstts.api.foreign import ForeignModelError, describe_unknown, well_known_model
from dstts.config.scripts import Script
from dstts.errors import ConfigError, UserError, first_line, short_list, suggest
from dstts.storage.export import CONFIG, is_export, is_run, read_config
from dstts.storage.pickles import read_pickle

ENTRY_POINTS = "dstts.families"

_PICKLES = ("*.pth", "*.pyt", "*.pth.tar")
_GRAPHS = ("*.onnx", "onnx/*.onnx")


@cache
def _registered() -> EntryPoints:
    found = entry_points(group=ENTRY_POINTS)
    if not found:
        raise UserError("no model family is registered, not even those of dstts. Install dstts again with pip.")
    return found


def family_names() -> list[str]:
    return sorted(_registered().names)


def family_named(name: str) -> Family:
    """Import and return the family that is registered under a name."""
    entries = _registered().select(name=name)
    if not entries:
        remedy = f"{suggest(name, family_names())} One from another package has to be installed."
        raise ConfigError(("family",), f"unknown family '{name}'. {remedy}")
    places = sorted({entry.value for entry in entries})
    if len(places) > 1:
        raise UserError(
            f"the family {name} is registered more than once, by {short_list(places)}. Uninstall all but one."
        )
    try:
        return entries[name].load()
    except ImportError as error:
        raise UserError(f"cannot load the family {name} from {places[0]}: {first_line(error)}.") from error


def family_of(base: str) -> str | None:
    """Identify a model's family from its config files or its tensor names, or return None if none recognises it.

    For a Hub model, only config files are downloaded. A well-known but unsupported model raises `ForeignModelError`.
    """
    path = local(base, CONFIGS)
    if is_export(path):
        return read_config(path)["family"]
    foreign = well_known_model(path, hub_id="" if Path(located(base)).exists() else base)
    for clue in _clues(path):
        if foreign and clue.path.suffix.lower() == ".onnx":  # Kokoro would otherwise claim every ONNX file.
            continue
        for name in family_names():
            published = family_named(name).bases.published
            if published and published.recognises(clue):
                return name
    if path.suffix == ".py":
        raise UserError(f"{path} is no recipe or hparams.py of a model that dstts knows.")
    if foreign:
        raise unsupported_model(base, path, foreign)
    return None


def require_family(base: str) -> str:
    """Return the name of the family that can read a model, or raise an error that says what the files hold instead."""
    if family := family_of(base):
        return family
    path = local(base, CONFIGS)
    if is_run(path):
        raise UserError(f"{base} is a dstts run. Export it with `dstts export`, and give that folder.")
    raise unsupported_model(base, path, None)


def unsupported_model(base: str | Path, path: Path, title: str | None) -> ForeignModelError:
    """Return the error for a model that no family can read. `title` is the model's name, if it is well known."""
    problem = f"{base} is {title}, which dstts does not support."
    if title is None:
        problem = f"{base} is neither a dstts export nor the published weights of a model that dstts knows."
        problem = f"{problem} {describe_unknown(path)}".strip()
    return ForeignModelError(f"{problem} The families are: {', '.join(family_names())}.")


def _clues(path: Path) -> Iterator[Clue]:
    """Yield a `Clue` for each config, weights file or script of an unidentified model, with the configs first."""
    if path.suffix == ".py":
        yield Clue(path, script=Script(path))
        return
    if path.is_dir():
        configs = _matching(path, CONFIGS)
        weights = _matching(path, _PICKLES + _GRAPHS)
    else:
        is_config = path.suffix.lower() == ".json"
        configs = [path] if is_config else _matching(path.parent, [CONFIG])
        weights = [] if is_config else [path]
    for file in configs:  # Configs are read as text, because some have comments and so are not valid JSON.
        yield Clue(file, text=files.read_text(file))
    for file in weights:
        yield Clue(file, tensors=() if file.suffix.lower() == ".onnx" else _tensor_names(read_pickle(file)))


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def _tensor_names(content: object) -> list[str]:
    if not isinstance(content, Mapping):
        return []
    inner = content.get("model")
    return [str(name).removeprefix("module.") for name in (inner if isinstance(inner, Mapping) else content)]

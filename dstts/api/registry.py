"""Finding a family: by its name among the entry points, or by the files of a model."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path

from dstts import files
from dstts.api.bases import CONFIGS, Clue, local, located
from dstts.api.family import Family
from dstts.api.foreign import ForeignModelError, describe_unknown, well_known_model
from dstts.config.scripts import Script
from dstts.errors import ConfigError, UserError, first_line, some, suggest
from dstts.storage.export import CONFIG, is_export, is_run, read_config
from dstts.storage.pickles import read_pickle

ENTRY_POINTS = "dstts.families"

_PICKLES = ("*.pth", "*.pyt", "*.pth.tar")
_GRAPHS = ("*.onnx", "onnx/*.onnx")


@cache
def _registered() -> EntryPoints:
    if not (found := entry_points(group=ENTRY_POINTS)):
        raise UserError("no model family is registered, not even those of dstts. Install dstts again with pip.")
    return found


def family_names() -> list[str]:
    return sorted(_registered().names)


def family_named(name: str) -> Family:
    if not (entries := _registered().select(name=name)):
        remedy = f"{suggest(name, family_names())} One from another package has to be installed."
        raise ConfigError(("family",), f"unknown family '{name}'. {remedy}")
    if len(places := sorted({entry.value for entry in entries})) > 1:
        raise UserError(f"the family {name} is registered more than once, by {some(places)}. Uninstall all but one.")
    try:
        return entries[name].load()
    except ImportError as error:
        raise UserError(f"cannot load the family {name} from {places[0]}: {first_line(error)}.") from error


def family_of(base: str) -> str | None:
    """Tell the family by the config, or else by the names of the tensors. Of a Hub model, only configs are downloaded.

    Raises `ForeignModelError` for a well-known model that no family reads.
    """
    path = local(base, CONFIGS)
    if is_export(path):
        return read_config(path)["family"]
    foreign = well_known_model(path, hub_id="" if Path(located(base)).exists() else base)
    for clue in _clues(path):
        if foreign and clue.path.suffix.lower() == ".onnx":  # Otherwise any ONNX file is taken for Kokoro.
            continue
        for name in family_names():
            if (published := family_named(name).bases.published) and published.recognises(clue):
                return name
    if path.suffix == ".py":
        raise UserError(f"{path} is no recipe or hparams.py of a model that dstts knows.")
    if foreign:
        raise unsupported_model(base, path, foreign)
    return None


def require_family(base: str) -> str:
    """Return the model's family, or raise an error that says what the model is."""
    if family := family_of(base):
        return family
    path = local(base, CONFIGS)
    if is_run(path):
        raise UserError(f"{base} is a dstts run. Export it with `dstts export`, and give that folder.")
    raise unsupported_model(base, path, None)


def unsupported_model(base: str | Path, path: Path, title: str | None) -> ForeignModelError:
    """Make the error for a model that no family reads. `title` names it if it is well known."""
    problem = f"{base} is {title}, which dstts does not support."
    if title is None:
        problem = f"{base} is neither a dstts export nor the published weights of a model that dstts knows."
        problem = f"{problem} {describe_unknown(path)}".strip()
    return ForeignModelError(f"{problem} The families are: {', '.join(family_names())}.")


def _clues(path: Path) -> Iterator[Clue]:
    if path.suffix == ".py":
        yield Clue(path, script=Script(path))
        return
    if path.is_dir():
        configs = _matching(path, CONFIGS)
        weights = _matching(path, _PICKLES + _GRAPHS)
    elif path.suffix.lower() == ".json":
        configs = [path]
        weights = []
    else:
        configs = _matching(path.parent, [CONFIG])
        weights = [path]
    for file in configs:  # As text, since some have comments and are no JSON.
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

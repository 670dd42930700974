"""Where a model comes from: `model.preset`, or the path, Hub id or earlier export that `model.base` names."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Generic, TypeVar

from dstts.config.schema import overlay, validate
from dstts.config.scripts import Script
from dstts.config.values import Section
from dstts.data.readers.locator import walk
from dstts.errors import ConfigError, UserError, some, suggest
from dstts.storage import hub
from dstts.storage.export import CONFIG, INSIDE, Model, is_export, is_run
from dstts.storage.tensors import not_finite

CONFIGS = (CONFIG, "adapter_config.json", "*.yml", "*/*/config.yml")  # enough to tell what a model is
_AT = ("model",)


class ModelSettings(Section):
    """A family's `model` section derives from this."""

    base: str | None = None
    preset: str | None = None

    def lasting(self) -> dict[str, Any]:
        """What a model hands on when it serves as a base: not what belongs to one run."""
        return self.model_dump(mode="json", exclude={"base", "preset"})


S = TypeVar("S", bound=ModelSettings)


@dataclass(frozen=True)
class Clue:
    """One file of a model whose family is not known yet."""

    path: Path
    text: str = ""  # of a config
    tensors: Sequence[str] = ()  # the names in a file of weights
    script: Script | None = None

    def has_tensor(self, *starts: str) -> bool:
        return any(name.startswith(starts) for name in self.tensors)


@dataclass(frozen=True)
class Published:
    """The form in which a model's makers publish it."""

    read: Callable[[Path], Model]  # from a file or a folder, under the names of the family's exports
    hub_files: Sequence[str]  # the patterns to download
    recognises: Callable[[Clue], bool] = lambda clue: False


@dataclass(frozen=True)
class Bases(Generic[S]):
    """What a family's runs can start from. A base is only ever read."""

    family: str
    schema: type[S]
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    sizes: Sequence[str] = ()  # the dotted keys or sections that a base's weights fix
    published: Published | None = None  # None: only exports serve as bases

    def fetch(self, base: str, refresh: bool = True) -> Path:
        """Where its files are. Of a Hub model, only those that the family reads are downloaded."""
        path = local(base, CONFIGS, refresh)
        if is_export(path):
            return local(base, ["*"], refresh)
        return local(base, self.published.hub_files, refresh) if self.published else path

    def read(self, base: str) -> Model:
        """Quick, since tensors are mapped and not looked at. Every rank calls it, so it leaves the Hub alone."""
        path = self.fetch(base, refresh=False)
        if is_export(path):
            model = Model.open(path)
            if (family := model.config["family"]) != self.family:
                raise UserError(f"{model.source} is a model of the family {family}, not {self.family}.")
            return model
        if is_run(path):
            raise UserError(f"{path} is a dstts run. Export it with `dstts export`, and give that folder.")
        if self.published is None:
            raise UserError(f"{base} is not a dstts export.")
        return self.published.read(path)

    def open(self, base: str) -> Model:
        """`read` at the newest version, with a look at every weight. A subclass adds its own checks here."""
        self.fetch(base)
        model = self.read(base)
        if broken := not_finite(model.weights):
            raise UserError(f"{model.source} has weights that are not finite: {some(broken)}. Use an earlier one.")
        return model

    def describe(self, base: str) -> Model:
        """Enough of a base for its settings. A family with very large ones can leave the weights to `download`."""
        return self.open(base)

    def download(self, base: str) -> None:
        """Get and check what `describe` has left out. One rank of each node calls it, before a run's first step."""

    def files_to_copy(self, key: str, folder: Path) -> Iterable[str]:
        """Return the files that an export takes from the folder that one of the family's `path_keys` names."""
        return walk(folder)

    def settings_of(self, model: Model) -> S:
        given = model.config["model"]
        inside = {key: str(model.source / key) for key, value in given.items() if value == f"{INSIDE}{key}"}
        return validate(self.schema, given | inside, (str(model.source), "model"))

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> S:
        """The user's `model` section over that of the preset or the base. `resumed` is the checkpoint's."""
        origin = self.origin(given)
        if not origin.base:
            return validate(self.schema, overlay(self.presets[str(origin.preset)], given), _AT)
        if resumed and outlived(origin.base, resumed):
            theirs = self.schema.model_validate(resumed)
            location = resumed["base"]
            source = "the base"
        else:
            with blaming("base"):
                model = self.describe(location := located(origin.base))
                theirs = self.settings_of(model)
                source = str(model.source)
        ours = validate(self.schema, overlay(theirs.lasting(), {**given, "base": location}), _AT)
        for key in self.sizes:
            require_same_sizes(tuple(key.split(".")), theirs.model_dump(), ours.model_dump(), source)
        return ours

    def origin(self, given: Mapping[str, Any]) -> ModelSettings:
        origin = validate(ModelSettings, {key: given.get(key) for key in ModelSettings.model_fields}, _AT)
        if origin.preset is not None and origin.preset not in self.presets:
            raise ConfigError(
                (*_AT, "preset"), f"unknown preset '{origin.preset}'. {suggest(origin.preset, self.presets)}"
            )
        if bool(origin.base) == bool(origin.preset):
            presets = ", ".join(self.presets)
            raise ConfigError(_AT, f"give either `base` (a model to fine-tune) or `preset` ({presets}).")
        return origin


def require_same_sizes(key: tuple[str, ...], theirs: Mapping[str, Any], ours: Mapping[str, Any], source: str) -> None:
    """At one key of two `model` sections, and under it."""
    fixed, wanted = (reduce(lambda section, name: section[name], key, tree) for tree in (theirs, ours))
    if isinstance(fixed, Mapping) and isinstance(wanted, Mapping):
        for name in fixed:
            require_same_sizes((*key, name), theirs, ours, source)
    elif fixed != wanted:
        raise ConfigError((*_AT, *key), f"{source} has {fixed}, and its weights depend on that.")


@contextmanager
def blaming(*key: str) -> Iterator[None]:
    """An error inside is one of this key of `model`."""
    try:
        yield
    except UserError as error:
        raise ConfigError((*_AT, *key), str(error)) from error


def outlived(base: str | None, resumed: Mapping[str, Any]) -> bool:
    """A checkpoint has all the weights, so a run goes on without its base, and without the Hub."""
    return bool(base and not Path(base).exists() and resumed["base"] in (base, str(Path(base).absolute())))


def located(base: str) -> str:
    """An absolute path, or a Hub id."""
    path = Path(base).expanduser()
    is_path = path.exists() or path.suffix in (".pth", ".pyt", ".tar", ".onnx") or len(path.parts) != 2
    return str(path.absolute()) if is_path else base


def local(base: str, hub_files: Sequence[str], refresh: bool = True) -> Path:
    """The path itself, or a download of the Hub model's files that match these patterns.

    Without `refresh`, an earlier download serves, and the Hub is not asked for a newer version.
    """
    if (path := Path(located(base))).exists():
        return path
    if path.is_absolute():
        raise UserError(f"there is nothing at {path}.")
    return (hub.newest if refresh else hub.downloaded)(base, tuple(hub_files))

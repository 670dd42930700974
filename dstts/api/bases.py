"""Find and read the model that a run starts from: a preset, or the path, Hub id or export in `model.base`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Generic, TypeVar

from dstts.config.schema import merge_settings, validate_settings
from dstts.config.scripts import Script
from dstts.config.values import Section
from dstts.data.readers.locator import walk
from dstts.errors import ConfigError, UserError, short_list, suggest
from dstts.storage import hub, tensors
from dstts.storage.export import CONFIG, INSIDE, Model, is_export, is_run

# These files are enough to identify a model's family.
CONFIGS = (CONFIG, "adapter_config.json", "*.yml", "*/*/config.yml")
_AT = ("model",)


class ModelSettings(Section):
    """Serve as the base class of a family's settings, which users write in the `model` section of a config."""

    base: str | None = None
    preset: str | None = None

    def lasting(self) -> dict[str, Any]:
        """Return the settings that a later run inherits when it uses this model as its base.

        Settings that apply to only one run, such as `base` and `preset`, are left out.
        """
        return self.model_dump(mode="json", exclude={"base", "preset"})


S = TypeVar("S", bound=ModelSettings)


@dataclass(frozen=True)
class Clue:
    """Describe one file of an unidentified model, from which a family can recognise its own models."""

    path: Path
    text: str = ""  # This is the content of a config file.
    tensors: Sequence[str] = ()  # These are the tensor names in a weights file.
    script: Script | None = None

    def has_tensor(self, *starts: str) -> bool:
        """Tell whether the name of any tensor in the file begins with one of these prefixes."""
        return any(name.startswith(starts) for name in self.tensors)


@dataclass(frozen=True)
class Published:
    """Describe how to download, recognise and read a model in the format in which its authors publish it."""

    read: Callable[[Path], Model]  # This reads a file or folder, and renames the tensors as in the family's exports.
    hub_files: Sequence[str]  # These glob patterns select the files to download.
    recognises: Callable[[Clue], bool] = lambda clue: False


@dataclass(frozen=True)
class Bases(Generic[S]):
    """Describe the presets and pretrained models that a family's runs can start from, and read them.

    dstts never writes to a base model.
    """

    family: str
    schema: type[S]
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    sizes: Sequence[str] = ()  # A base model's weights fix these dotted keys or sections.
    published: Published | None = None  # If this is None, only dstts exports can be base models.

    def fetch(self, base: str, refresh: bool = True) -> Path:
        """Return a base model's local path. For a Hub model, download only the files that the family reads."""
        path = local(base, CONFIGS, refresh)
        if is_export(path):
            return local(base, ["*"], refresh)
        return local(base, self.published.hub_files, refresh) if self.published else path

    def read(self, base: str) -> Model:
        """Open a base model with memory-mapped tensors, without inspecting them.

        Every rank calls this, so it uses the downloaded copy and does not ask the Hub for a newer one.
        """
        path = self.fetch(base, refresh=False)
        if is_export(path):
            model = Model.open(path)
            if model.config["family"] != self.family:
                raise UserError(f"{model.source} is a model of the family {model.config['family']}, not {self.family}.")
            return model
        if is_run(path):
            raise UserError(f"{path} is a dstts run. Export it with `dstts export`, and give that folder.")
        if self.published is None:
            raise UserError(f"{base} is not a dstts export.")
        return self.published.read(path)

    def open(self, base: str) -> Model:
        """Download a base model's newest version, open it, and check that all its weights are finite.

        A subclass adds its own checks here.
        """
        self.fetch(base)
        model = self.read(base)
        if broken := tensors.not_finite(model.weights):
            raise UserError(
                f"{model.source} has weights that are not finite: {short_list(broken)}. Use an earlier one."
            )
        return model

    def describe(self, base: str) -> Model:
        """Open enough of a base model to read its settings.

        A family with very large models can override this to skip the weights, and fetch them later in `download`.
        """
        return self.open(base)

    def download(self, base: str) -> None:
        """Download and check the base model's files that `describe` skipped.

        One rank on each node calls this before a run's first step.
        """

    def files_to_copy(self, key: str, folder: Path) -> Iterable[str]:
        """Return the files that an export copies from a folder that is named by one of the family's `path_keys`."""
        return walk(folder)

    def settings_of(self, model: Model) -> S:
        """Return the settings stored in a model, with absolute paths for the folders inside its export."""
        given = model.config["model"]
        inside = {key: str(model.source / key) for key, value in given.items() if value == f"{INSIDE}{key}"}
        return validate_settings(self.schema, given | inside, (str(model.source), "model"))

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> S:
        """Merge the user's `model` section over the settings of its preset or base model, and validate it.

        `resumed` is the `model` section of the checkpoint that the run resumes from, if there is one.
        """
        origin = self.origin(given)
        if not origin.base:
            return validate_settings(self.schema, merge_settings(self.presets[str(origin.preset)], given), _AT)
        if resumed and resumes_without_base(origin.base, resumed):
            inherited = self.schema.model_validate(resumed)
            location = resumed["base"]
            source = "the base"
        else:
            location = located(origin.base)
            with blaming("base"):
                model = self.describe(location)
                inherited = self.settings_of(model)
                source = str(model.source)
        merged = validate_settings(self.schema, merge_settings(inherited.lasting(), {**given, "base": location}), _AT)
        for key in self.sizes:
            require_same_sizes(tuple(key.split(".")), inherited.model_dump(), merged.model_dump(), source)
        return merged

    def origin(self, given: Mapping[str, Any]) -> ModelSettings:
        """Return the `base` and `preset` of a `model` section, after checking that exactly one is given."""
        origin = validate_settings(ModelSettings, {key: given.get(key) for key in ModelSettings.model_fields}, _AT)
        if origin.preset is not None and origin.preset not in self.presets:
            raise ConfigError(
                (*_AT, "preset"), f"unknown preset '{origin.preset}'. {suggest(origin.preset, self.presets)}"
            )
        if bool(origin.base) == bool(origin.preset):
            presets = ", ".join(self.presets)
            raise ConfigError(_AT, f"give either `base` (a model to fine-tune) or `preset` ({presets}).")
        return origin


def require_same_sizes(
    key: tuple[str, ...], inherited: Mapping[str, Any], merged: Mapping[str, Any], source: str
) -> None:
    """Raise an error if the user's config changes an architecture size that the base model's weights depend on.

    Only the setting at the path `key`, and those nested under it, are compared.
    """
    fixed, wanted = (reduce(lambda section, name: section[name], key, tree) for tree in (inherited, merged))
    if isinstance(fixed, Mapping) and isinstance(wanted, Mapping):
        for name in fixed:
            require_same_sizes((*key, name), inherited, merged, source)
    elif fixed != wanted:
        raise ConfigError((*_AT, *key), f"{source} has {fixed}, and its weights depend on that.")


@contextmanager
def blaming(*key: str) -> Iterator[None]:
    """Turn a `UserError` raised in this block into a `ConfigError` for the given key of the `model` section."""
    try:
        yield
    except UserError as error:
        raise ConfigError((*_AT, *key), str(error)) from error


def resumes_without_base(base: str | None, resumed: Mapping[str, Any]) -> bool:
    """Tell whether a resumed run can skip its base model, because that is a Hub id or a path that is gone.

    A checkpoint holds all the weights, so resuming needs neither the base model nor the Hub.
    """
    return bool(base and not Path(base).exists() and resumed["base"] in (base, str(Path(base).absolute())))


def located(base: str) -> str:
    """Return a base model's name unchanged if it looks like a Hub id, and otherwise as an absolute path."""
    path = Path(base).expanduser()
    is_path = path.exists() or path.suffix in (".pth", ".pyt", ".tar", ".onnx") or len(path.parts) != 2
    return str(path.absolute()) if is_path else base


def local(base: str, hub_files: Sequence[str], refresh: bool = True) -> Path:
    """Return a model's local path. For a Hub id, first download the files that match the patterns `hub_files`.

    Without `refresh`, an earlier download is used, and the Hub is not asked for a newer version.
    """
    path = Path(located(base))
    if path.exists():
        return path
    if path.is_absolute():
        raise UserError(f"there is nothing at {path}.")
    return (hub.newest if refresh else hub.downloaded)(base, tuple(hub_files))

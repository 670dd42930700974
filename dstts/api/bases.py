"""Where a model comes from: `model.preset`, or the path, Hub id or earlier export that `model.base` names."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from dstts.errors import ConfigError, UserError, first_line, suggest
from dstts.files import read_json
from dstts.storage import export


def check_preset(given: Mapping[str, Any], presets: Collection[str]) -> None:
    preset = given.get("preset")
    if preset is not None and (not isinstance(preset, str) or preset not in presets):
        raise ConfigError(("model", "preset"), f"unknown preset '{preset}'. {suggest(str(preset), presets)}")


def outlived(base: str | None, resumed: Mapping[str, Any]) -> bool:
    """A checkpoint has all the weights, so a run goes on without its base, and without the Hub."""
    return bool(base and not Path(base).exists() and resumed["base"] in (base, str(Path(base).absolute())))


def located(base: str) -> str:
    """An absolute path, or a Hub id."""
    path = Path(base).expanduser()
    is_path = path.exists() or path.suffix in (".pth", ".onnx") or len(path.parts) != 2
    return str(path.absolute()) if is_path else base


def local_base(location: str, hub_files: Sequence[str]) -> Path:
    """The path itself, or a download of the Hub model's files that match these patterns."""
    if (path := Path(location)).exists():
        return path
    if path.is_absolute():
        raise UserError(f"there is nothing at {location}.")
    return _downloaded(location, tuple(hub_files))


@cache  # A base is opened many times, and each would ask the Hub again.
def _downloaded(location: str, hub_files: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(location, allow_patterns=list(hub_files)))
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise UserError(f"'{location}' is neither a path here nor a model that the Hub serves ({cause})") from error


def export_at(path: Path) -> export.Export | None:
    """None if it is not of our making."""
    config = path / export.CONFIG
    if config.is_file() and read_json(config).get("format") == export.FORMAT:
        return export.Export.open(path)
    if export.is_run(path):
        raise UserError(f"{path} is a dstts run. Export it with `dstts export`, and give that folder.")
    return None

"""Which model a run has started from, and under what licence. It holds no path, since an export's card shows it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from dstts import files
from dstts.storage import hub

CARD = "README.md"
_LICENCE_KEYS = ("license", "license_name", "license_link")


class Origin(BaseModel):
    name: str  # a Hub id, or the last part of a path
    on_hub: bool
    licence: dict[str, str] = {}  # as a model card's header has it. Empty: none was stated

    @classmethod
    def named(cls, base: str) -> "Origin":
        """`base` is an absolute path or a Hub id."""
        path = Path(base)
        return cls(name=path.name if path.is_absolute() else base, on_hub=not path.is_absolute())


def origin_of(base: str | None) -> Origin | None:
    if base is None:
        return None
    origin = Origin.named(base)
    header = hub.ask(base).card if origin.on_hub else _header_of(Path(base))
    origin.licence = {key: header[key] for key in _LICENCE_KEYS if isinstance(header.get(key), str)}
    return origin


def _header_of(model: Path) -> Mapping[str, Any]:
    from huggingface_hub.repocard import REGEX_YAML_BLOCK

    card = (model.parent if model.is_file() else model) / CARD
    block = REGEX_YAML_BLOCK.search(files.read_text(card)) if card.is_file() else None
    with suppress(yaml.YAMLError):  # Then it states no licence, and the export's card says so.
        header = yaml.safe_load(block[2]) if block else None
        return header if isinstance(header, dict) else {}
    return {}

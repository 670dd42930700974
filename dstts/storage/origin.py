"""Record the name and licence of a run's base model. No local path is kept, because the model card shows them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from dstts import files
from dstts.storage import hub

CARD = "README.md"
_LICENCE_KEYS = ("license", "license_name", "license_link")


class Origin(BaseModel):
    name: str  # This is a Hub id, or the last part of a path.
    on_hub: bool
    # These are the licence keys from the model card's header. It is empty if none is stated.
    licence: dict[str, str] = {}

    @classmethod
    def named(cls, base: str) -> "Origin":
        """Return the origin of a base model, given as an absolute path or a Hub id, without its licence."""
        path = Path(base)
        return cls(name=path.name if path.is_absolute() else base, on_hub=not path.is_absolute())


def origin_of(base: str | None) -> Origin | None:
    """Return a base model's name and licence, as stated in its model card on the Hub or in its folder."""
    if base is None:
        return None
    origin = Origin.named(base)
    header = hub.ask(base).card if origin.on_hub else _header_of(Path(base))
    origin.licence = {key: header[key] for key in _LICENCE_KEYS if isinstance(header.get(key), str)}
    return origin


def _header_of(model: Path) -> Mapping[str, Any]:
    """Return the YAML header of a local model's README.md, or an empty mapping if it has none."""
    from huggingface_hub.repocard import REGEX_YAML_BLOCK

    card = (model.parent if model.is_file() else model) / CARD
    block = REGEX_YAML_BLOCK.search(files.read_text(card)) if card.is_file() else None
    try:
        header = yaml.safe_load(block[2]) if block else None
    except yaml.YAMLError:  # A broken header states no licence, and the export's model card says so.
        return {}
    return header if isinstance(header, dict) else {}

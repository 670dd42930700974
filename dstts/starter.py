"""Writing a first config, from a look at the data and the base."""

import re
from pathlib import Path

from dstts import files
from dstts.config.data import Data
from dstts.config.schema import validate
from dstts.data.dataset import read_listings
from dstts.errors import UserError
from dstts.exported import CONFIG
from dstts.families import NAMES, Wishes, family_named
from dstts.train.console import Console


def write_starter(family: str | None, wishes: Wishes, out: Path) -> None:
    if out.exists():
        raise UserError(f"{out} already exists. Choose another --out, or delete it.")
    starter = family_named(family or _family_of(wishes.base)).starter
    data = validate(Data, {"train": {"path": wishes.data, **wishes.reading}, "language": wishes.language}, ("data",))
    listings = read_listings(data, progress=Console(visible=True).progress).require_enough(data.max_rejected)
    files.write_bytes(out, starter(wishes, listings.training_clips).encode())


def _family_of(base: str | None) -> str:
    """An export names its family, and Coqui's config its model. Older ones have comments, so they are no JSON."""
    path = Path(base or "")
    config = path if path.suffix.lower() == ".json" else (path if path.is_dir() else path.parent) / CONFIG
    if not base or not config.is_file():
        return NAMES[0]
    named = re.findall(r'"(?:family|model)"\s*:\s*"(\w+)"', files.read_text(config))
    return next((name for name in map(str.lower, named) if name in NAMES), NAMES[0])

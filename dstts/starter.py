"""Writing a first config, from a look at the data and the base."""

from pathlib import Path

from dstts import files
from dstts.config.data import Data
from dstts.config.schema import validate
from dstts.data.dataset import read_listings
from dstts.errors import UserError
from dstts.families import NAMES, Wishes, family_named
from dstts.families.opening import family_of
from dstts.train.console import Console


def write_starter(family: str | None, wishes: Wishes, out: Path) -> None:
    if out.exists():
        raise UserError(f"{out} already exists. Choose another --out, or delete it.")
    starter = family_named(family or (wishes.base and family_of(wishes.base)) or NAMES[0]).starter
    data = validate(Data, {"train": {"path": wishes.data, **wishes.reading}, "language": wishes.language}, ("data",))
    listings = read_listings(data, progress=Console(visible=True).progress).require_enough(data.max_rejected)
    files.write_bytes(out, starter(wishes, listings.training_clips).encode())

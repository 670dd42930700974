"""Writing a first config, from a look at the data and the base."""

from pathlib import Path

from dstts import files
from dstts.config.data import Data
from dstts.config.schema import validate
from dstts.data.dataset import read_listings
from dstts.errors import UserError
from dstts.families import Wishes, family_named


def write_starter(family: str, wishes: Wishes, out: Path) -> None:
    if out.exists():
        raise UserError(f"{out} already exists. Choose another --out, or delete it.")
    starter = family_named(family).starter
    listings = read_listings(validate(Data, {"train": wishes.data, "language": wishes.language}, ("data",)))
    files.write_bytes(out, starter(wishes, listings.training_clips).encode())

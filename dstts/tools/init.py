"""Writing a first config, from a look at the data and the base."""

import warnings
from dataclasses import replace
from pathlib import Path

import yaml

from dstts import files
from dstts.api.family import NAMES, InitOptions, family_named
from dstts.api.registry import family_of
from dstts.config.data import Data
from dstts.config.schema import Config, validate
from dstts.console import Console
from dstts.data.dataset import read_listings
from dstts.errors import UserError


def write_starter(family: str | None, options: InitOptions, out: Path) -> None:
    if out.exists():
        raise UserError(f"{out} already exists. Choose another --out, or delete it.")
    starter = family_named(family or (options.base and family_of(options.base)) or NAMES[0]).starter
    data = validate(Data, {"train": options.datasets, "language": options.language or "en"}, ("data",))
    listings = read_listings(data, progress=Console(visible=True).progress).require_enough(data.max_rejected)
    for listing in listings:
        for note in listing.notes:
            warnings.warn(note, stacklevel=2)
        if rejected := listing.rejected:
            lost = f"{len(rejected)} of the {listing.rows} rows of {listing.source} are left out"
            warnings.warn(f"{lost}, which `dstts check` lists. The first: {rejected[0]}", stacklevel=2)
    clips = listings.training_clips
    if not options.language:
        options = replace(options, language=clips[0].language, language_is_assumed=clips[0].language == "en")
    text = starter(options, clips)
    validate(Config, yaml.safe_load(text), (str(options.base),))  # A converted setting may be one that cannot work.
    files.write_bytes(out, text.encode())

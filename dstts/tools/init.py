"""Writing a first config, from a look at the data and the base."""

import warnings
from dataclasses import replace
from pathlib import Path

import yaml

from dstts import files
from dstts.api.bases import located
from dstts.api.family import Family, InitOptions, quoted
from dstts.api.registry import family_named, family_of
from dstts.config.data import Data
from dstts.config.schema import DEFAULT_FAMILY, Config, validate
from dstts.console import Console
from dstts.data.dataset import read_listings
from dstts.errors import UserError


def write_first_config(name: str | None, options: InitOptions, out: Path, **flags: object) -> None:
    if out.exists():
        raise UserError(f"{out} already exists. Choose another --out, or delete it.")
    family = family_named(name or (options.base and family_of(options.base)) or DEFAULT_FAMILY)
    flags = family.own_flags(flags)
    data = validate(Data, {"train": options.datasets, "language": options.language or "en"}, ("data",))
    listings = read_listings(data, progress=Console(visible=True).progress).require_enough(data.max_rejected)
    for listing in listings:
        for note in listing.notes:
            warnings.warn(note, stacklevel=2)
        if listing.rejected:
            lost = f"{len(listing.rejected)} of the {listing.rows} rows of {listing.source} are left out"
            warnings.warn(f"{lost}, which `dstts check` lists. The first: {listing.rejected[0]}", stacklevel=2)
    clips = listings.training_clips
    if not options.language:
        options = replace(options, language=clips[0].language, language_is_assumed=clips[0].language == "en")
    text = family.first_config(options, clips, **flags) if family.first_config else _plain(family, options)
    validate(Config, yaml.safe_load(text), (str(options.base),))  # A converted setting may be one that cannot work.
    files.write_bytes(out, text.encode())


def _plain(family: Family, options: InitOptions) -> str:
    model = f"model: {quoted({'base': located(options.required_base())})}"
    return "".join(f"{line}\n" for line in [f"family: {family.bases.family}", model, *options.data_and_folder()])

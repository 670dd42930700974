"""Define the config's `data` section, which docs/configuration.md explains."""

import codecs
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    WrapSerializer,
    WrapValidator,
    model_serializer,
    model_validator,
)

from dstts.config.values import AbsolutePath, Fraction, Language, Section, number_or_auto, one_or_many, shorthand_for
from dstts.errors import suggest

FORMATS = (
    "ljspeech",
    "coqui",
    "styletts2",
    "piper",
    "commonvoice",
    "libritts",
    "mailabs",
    "vctk",
    "nemo",
    "audiofolder",
    "parquet",
    "arrow",
    "sidecar",
    "kaldi",
    "librispeech",
    "mls",
    "melotts",
    "festival",
    "table",
)
ROLES = ("audio", "text", "speaker", "language", "offset", "duration", "end")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
LIST_ENDINGS = (".csv", ".tsv", ".jsonl", ".json", ".txt", ".parquet", ".arrow", ".list", ".psv", ".scp", ".data")
_HUB_ID = re.compile(r"(\w[\w-]*)/(\w[\w.-]*)(:[\w.-]+){0,2}", re.ASCII)


def is_hub_id(path: Path | str) -> bool:
    """Tell whether a path is a Hub dataset id of the form `ORG/NAME[:SUBSET][:SPLIT]`.

    If a local file or folder is named ORG, the path counts as local, even if the rest of it does not exist.
    """
    found = _HUB_ID.fullmatch(str(path))
    return found is not None and not os.path.lexists(found[1]) and not found[2].lower().endswith(LIST_ENDINGS)


def dataset_path(path: Path | str) -> Path:
    """Make a dataset's local path absolute, and leave a Hub id unchanged."""
    return Path(path) if is_hub_id(path) else Path(path).expanduser().absolute()


def _dataset_path(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    return Path(value) if isinstance(value, str | Path) and is_hub_id(value) else check(value)


def _format(name: str) -> str:
    plain = "".join(filter(str.isalnum, name.lower()))
    if plain not in FORMATS:
        raise ValueError(f"unknown format '{name}'. {suggest(name, FORMATS).removesuffix('.')}")
    return plain


def _parse_columns(columns: Any) -> Any:
    """Convert a column mapping, which may be written as `audio=1,text=3`, to a dict with lower-case roles."""
    if isinstance(columns, str):
        if not all("=" in pair for pair in columns.split(",")):
            raise ValueError(f"write pairs such as audio=1,text=3, not '{columns}'")
        columns = dict(pair.split("=", 1) for pair in columns.split(","))
    if isinstance(columns, dict):
        return {str(role).strip().lower(): str(column or "").strip() for role, column in columns.items()}
    return columns


def _check_columns(columns: dict[str, str]) -> dict[str, str]:
    for role, column in columns.items():
        if role not in ROLES:
            raise ValueError(f"unknown role '{role}'. {suggest(role, ROLES).removesuffix('.')}")
        if column.isdecimal() and not 0 < float(column) < 10_000:
            raise ValueError(f"columns are counted from 1, and there is no column {column}")
        if not column and role in ("audio", "text"):
            raise ValueError(f"give the name or number of the {role} column")
    return columns


def _separator(name: str) -> str:
    separator = _SEPARATOR_NAMES.get(name.lower(), name)
    if len(separator) != 1 or separator == '"':
        raise ValueError(f"give one character other than a quote, or `tab`, not '{name}'")
    return separator


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError as error:
        raise ValueError(f"unknown encoding '{name}'. Give a name such as cp1251 or shift_jis") from error
    return codecs.lookup(name).name


class Source(Section):
    """Describe where one dataset is, and how to read its transcript file, such as metadata.csv."""

    path: Annotated[AbsolutePath, WrapValidator(_dataset_path)]  # This is an absolute path or a Hub id.
    weight: PositiveFloat | None = None
    language: Language | None = None
    speaker: Annotated[str, Field(min_length=1)] | None = None
    format: Annotated[str, AfterValidator(_format)] | None = None
    columns: Annotated[dict[str, str], BeforeValidator(_parse_columns), AfterValidator(_check_columns)] | None = None
    separator: Annotated[str, AfterValidator(_separator)] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    audio_dir: AbsolutePath | None = None

    @property
    def on_hub(self) -> bool:
        return not self.path.is_absolute()

    @model_serializer(mode="wrap")
    def _serialise_briefly(self, serialise: SerializerFunctionWrapHandler) -> Any:
        """Serialise only the keys that are set, or the bare path if no other key is."""
        fields = {key: value for key, value in serialise(self).items() if value is not None}
        return fields if len(fields) > 1 else fields["path"]


Sources = Annotated[
    tuple[Annotated[Source, shorthand_for("path")], ...],
    Field(min_length=1),
    one_or_many,
    WrapSerializer(lambda sources, serialise: serialise(sources)[0] if len(sources) == 1 else serialise(sources)),
]


class Data(Section):
    train: Sources
    eval: Sources | None = None
    language: Language = "en"
    lexicon: AbsolutePath | None = None
    held_out: Annotated[float, Field(gt=0, lt=1)] = 0.02
    max_rejected: Fraction = 0.25
    cache: AbsolutePath | None = None
    # This is the number of data loader workers on each rank.
    workers: Annotated[NonNegativeInt | Literal["auto"], number_or_auto("a whole number from 0 on,")] = "auto"

    @property
    def sources(self) -> tuple[Source, ...]:
        """Return all datasets: first the training sets, then the validation sets."""
        return self.train + (self.eval or ())

    @model_validator(mode="after")
    def _all_weighted_or_none(self) -> Self:
        if len({source.weight is None for source in self.train}) > 1:
            raise ValueError("give every dataset of `train` a weight, or none")
        return self

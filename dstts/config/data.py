"""The `data` section. docs/configuration.md explains it."""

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
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapSerializer,
    WrapValidator,
    model_serializer,
    model_validator,
)

from dstts.config.values import Language, Place, Section, Share, one_or_many, shorthand_for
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
    """Tell whether this is `ORG/NAME[:SUBSET][:SPLIT]`. If ORG exists here, it is a local path, even a wrong one."""
    found = _HUB_ID.fullmatch(str(path))
    if not found or os.path.lexists(found[1]):
        return False
    return not found[2].lower().endswith(LIST_ENDINGS)


def dataset_path(path: Path | str) -> Path:
    """Return a Hub id as it is, and a local path as an absolute one."""
    return Path(path) if is_hub_id(path) else Path(path).expanduser().absolute()


def _dataset_path(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    return Path(value) if isinstance(value, str | Path) and is_hub_id(value) else check(value)


def _format(name: str) -> str:
    if (plain := "".join(filter(str.isalnum, name.lower()))) not in FORMATS:
        raise ValueError(f"unknown format '{name}'. {suggest(name, FORMATS).removesuffix('.')}")
    return plain


def _pairs(columns: Any) -> Any:
    """`audio=1,text=3` stands for a mapping."""
    if isinstance(columns, str):
        if not all("=" in pair for pair in columns.split(",")):
            raise ValueError(f"write pairs such as audio=1,text=3, not '{columns}'")
        columns = dict(pair.split("=", 1) for pair in columns.split(","))
    if isinstance(columns, dict):
        return {str(role).strip().lower(): str(column or "").strip() for role, column in columns.items()}
    return columns


def _roles(columns: dict[str, str]) -> dict[str, str]:
    for role, column in columns.items():
        if role not in ROLES:
            raise ValueError(f"unknown role '{role}'. {suggest(role, ROLES).removesuffix('.')}")
        if column.isdecimal() and not 0 < float(column) < 10_000:
            raise ValueError(f"columns are counted from 1, and there is no column {column}")
        if not column and role in ("audio", "text"):
            raise ValueError(f"give the name or number of the {role} column")
    return columns


def _separator(name: str) -> str:
    if len(separator := _SEPARATOR_NAMES.get(name.lower(), name)) != 1 or separator == '"':
        raise ValueError(f"give one character other than a quote, or `tab`, not '{name}'")
    return separator


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError as error:
        raise ValueError(f"unknown encoding '{name}'. Give a name such as cp1251 or shift_jis") from error
    return codecs.lookup(name).name


def _workers(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    try:
        return check(value.lower() if isinstance(value, str) else value)
    except ValidationError as error:
        raise ValueError(f"give a whole number from 0 on, or `auto`, not {value!r}") from error


class Source(Section):
    """One dataset."""

    path: Annotated[Place, WrapValidator(_dataset_path)]  # absolute, unless it is a Hub id
    weight: PositiveFloat | None = None
    language: Language | None = None
    speaker: Annotated[str, Field(min_length=1)] | None = None
    format: Annotated[str, AfterValidator(_format)] | None = None
    columns: Annotated[dict[str, str], BeforeValidator(_pairs), AfterValidator(_roles)] | None = None
    separator: Annotated[str, AfterValidator(_separator)] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    audio_dir: Place | None = None

    @property
    def on_hub(self) -> bool:
        return not self.path.is_absolute()

    @model_serializer(mode="wrap")
    def _as_short_as_given(self, serialise: SerializerFunctionWrapHandler) -> Any:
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
    lexicon: Place | None = None
    held_out: Annotated[float, Field(gt=0, lt=1)] = 0.02
    max_rejected: Share = 0.25
    cache: Place | None = None
    workers: Annotated[NonNegativeInt | Literal["auto"], WrapValidator(_workers)] = "auto"  # for each rank

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.train + (self.eval or ())

    @model_validator(mode="after")
    def _all_weighted_or_none(self) -> Self:
        if len({source.weight is None for source in self.train}) > 1:
            raise ValueError("give every dataset of `train` a weight, or none")
        return self

"""Define the base class and the value types that config sections are built from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from dstts.config.spelling import plain_key


def _not_blank(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("give a path")
    return value


def number_or_auto(number: str) -> WrapValidator:
    """Return a validator for a key that takes a number or `auto`, with one error message instead of pydantic's two."""

    def validator(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(value.lower() if isinstance(value, str) else value)
        except ValidationError as error:
            raise ValueError(f"give {number} or `auto`, not {value!r}") from error

    return WrapValidator(validator)


def shorthand_for(key: str) -> BeforeValidator:
    """Return a validator that accepts a single value as shorthand for the mapping `{key: value}`."""
    return BeforeValidator(lambda value: value if isinstance(value, Mapping | BaseModel) else {key: value})


one_or_many = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])

Fraction = Annotated[float, Field(ge=0, le=1)]
Probability = Annotated[float, Field(ge=0, lt=1)]
AbsolutePath = Annotated[Path, BeforeValidator(_not_blank), AfterValidator(lambda path: path.expanduser().absolute())]
Language = Annotated[str, Field(pattern=r"^[A-Za-z]{2,3}([-_][A-Za-z]+)?$"), AfterValidator(str.lower)]
Keyword = Annotated[str, AfterValidator(plain_key)]
Names = Annotated[tuple[str, ...], one_or_many]


class Section(BaseModel):
    """Serve as the base class of config sections, which are immutable and refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    @field_validator("*", mode="before")
    @classmethod
    def _any_case(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept any letter case in the value of a key that has a fixed set of choices."""
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, str) and get_origin(kind) is Literal and plain_key(value) in get_args(kind):
            return plain_key(value)
        return value

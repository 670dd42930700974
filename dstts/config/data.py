"""The `data` section. docs/datasets.md explains it."""

from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    SerializerFunctionWrapHandler,
    WrapSerializer,
    model_serializer,
    model_validator,
)

from dstts.config.values import Language, Place, Section, Share, shorthand_for


class Source(Section):
    """One dataset."""

    path: Place
    weight: PositiveFloat | None = None
    language: Language | None = None
    speaker: Annotated[str, Field(min_length=1)] | None = None

    @model_serializer(mode="wrap")
    def _as_short_as_given(self, serialise: SerializerFunctionWrapHandler) -> Any:
        fields = {key: value for key, value in serialise(self).items() if value is not None}
        return fields if len(fields) > 1 else fields["path"]


Sources = Annotated[
    tuple[Annotated[Source, shorthand_for("path")], ...],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    WrapSerializer(lambda sources, serialise: serialise(sources)[0] if len(sources) == 1 else serialise(sources)),
]


class Data(Section):
    train: Sources
    eval: Sources | None = None
    language: Language = "en"
    held_out: Annotated[float, Field(gt=0, lt=1)] = 0.02
    max_rejected: Share = 0.25
    cache: Place | None = None

    @model_validator(mode="after")
    def _all_weighted_or_none(self) -> Self:
        if len({source.weight is None for source in self.train}) > 1:
            raise ValueError("give every dataset of `train` a weight, or none")
        return self

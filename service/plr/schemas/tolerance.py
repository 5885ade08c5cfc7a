"""How rough a set of labels is. plr works it out, says it in words, and takes it back."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, model_validator

from plr.schemas.base import Number, Share, Strict

_Late = Annotated[Number, Field(ge=-20, le=20)]
_Spread = Annotated[Number, Field(ge=0.01, le=10)]


class Tolerance(Strict, frozen=True):
    """An edge's error has a spread of hypot(seconds, share * length). If both are 0, nothing moves."""

    share: Share = Field(0.0, description="The part of the spread that grows with the segment's length.")
    seconds: Number = Field(0.0, ge=0, le=1e6, description="The part that does not.")
    tails: Share = Field(0.0, description="1 / the degrees of freedom of Student's t. 0 is Gaussian.")
    late_start: _Late = Field(0.0, description="How late starts are on average, in spreads. Early is below 0.")
    late_end: _Late = Field(0.0, description="The same for ends.")
    exact: Number = Field(0.0, ge=0, le=0.99, description="The share of segments that are nearly right already.")
    touching: Share | None = Field(None, description="Of neighbours drawn with an edge each, those that really touch.")
    overlapping: Share | None = Field(None, description="Those that really overlap.")
    gap: Annotated[Number, Field(ge=1e-3, le=1e3)] | None = Field(None, description="The others' gap, in lengths.")
    gap_spread: _Spread | None = Field(None, description="The standard deviation of that gap's log.")
    rhythm: _Spread | None = Field(None, description="That of the log length among nearby segments of one class.")
    cues: Annotated[Number, Field(ge=0, le=4)] | None = Field(None, description="The weight of untrained cues.")
    judged: int = Field(0, ge=0, le=10**9, description="How many labels it was worked out from. 0 if it was given.")
    summary: str = Field("", max_length=1000, description="All this in words. It is ignored in a request.")

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        pairs = [part.partition("=") for part in given.split(",", len(cls.model_fields))]
        if len(fields := {name.strip(): value.strip() for name, _, value in pairs}) < len(pairs):
            raise ValueError("a name comes twice; give each once")
        return fields

    @model_validator(mode="after")
    def _has_spread(self) -> "Tolerance":
        if not self.moves and (others := self.model_dump(exclude_defaults=True, exclude={"summary"})):
            raise ValueError(f"{next(iter(others))} would have no effect without share or seconds; give one of those")
        return self

    @property
    def moves(self) -> bool:
        return bool(self.share or self.seconds)

    @property
    def complete(self) -> bool:
        """Whether nothing is left to be worked out from the candidates."""
        return not self.moves or None not in vars(self).values()

    def __str__(self) -> str:
        """As --tolerance takes it."""
        given = self.model_dump(exclude_defaults=True, exclude={"summary"})
        return ",".join(f"{name}={value!r}".removesuffix(".0") for name, value in given.items()) or "0"


def _form(given: Any) -> str | None:
    if isinstance(given, str) and "=" not in given:
        return "<word>" if given == "auto" else None if given.isalpha() else "<number>"
    return "<parts>" if isinstance(given, str | dict | Tolerance) else "<number>"


# What a caller may say of their labels.
Told = Annotated[
    Annotated[Literal["auto"], Tag("<word>")]
    | Annotated[Share, Tag("<number>")]
    | Annotated[Tolerance, Tag("<parts>")],
    Discriminator(
        _form,
        custom_error_type="tolerance",
        custom_error_message="give auto, a number from 0 to 1, or the tolerance of an earlier reply",
    ),
]

"""What all schemas share: strict fields, and parsing with errors that a person can read."""

import codecs
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    StrictStr,
    ValidationError,
)

from plr.core.errors import InputError

M = TypeVar("M", bound=BaseModel)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return value


Number = Annotated[float, BeforeValidator(_not_boolean)]
Share = Annotated[Number, Field(ge=0, le=1)]
Identifier = Annotated[StrictInt | StrictStr, BeforeValidator(lambda v: v.item() if isinstance(v, np.generic) else v)]


class Strict(BaseModel):
    # A misspelt field must not pass for a default.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


_PLAINER = {
    "extra_forbidden": "there is no such field; check its spelling, or leave it out",
    "finite_number": "give a finite number, not NaN or infinity",
}


def describe(faults: Iterable[Mapping[str, Any]]) -> str:
    """pydantic's first few faults on one line, each behind the path of its field."""
    lines = []
    for fault in list(faults)[:3]:
        path = "".join(f"[{p}]" if isinstance(p, int) else f".{p[:80]}" for p in fault["loc"]).lstrip(".")
        message = _PLAINER.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        if fault["loc"][:1] == ("features",) and fault["type"] in ("list_type", "float_type"):
            message += "; give a 2-dimensional array of finite numbers, [rows, width]"
        lines.append(f"{path}: {message}" if path else message)
    return "; ".join(lines)


def parse(schema: type[M], data: Any) -> M:
    """Validate JSON bytes or Python values, raising `InputError`."""
    try:
        if isinstance(data, bytes):
            return schema.model_validate_json(data.removeprefix(codecs.BOM_UTF8))
        return schema.model_validate(data)
    except ValidationError as error:
        raise InputError(describe(error.errors(include_url=False, include_input=False))) from None


def as_json(model: BaseModel, *, exclude_unset: bool = False) -> bytes:
    """As it is kept in a file, for `parse` to read back."""
    return f"{model.model_dump_json(indent=2, exclude_unset=exclude_unset)}\n".encode()

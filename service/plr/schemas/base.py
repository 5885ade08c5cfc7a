"""What all schemas share: strict fields, and parsing with errors that a person can read."""

import codecs
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import islice
from typing import Annotated, Any, cast

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, StrictStr, ValidationError
from pydantic_core import SchemaValidator, core_schema, from_json

from plr.core.errors import InputError
from plr.core.progress import check_cancelled

_MAX_CHARACTERS, _MAX_KEYS_CHECKED = 1_000_000, 1000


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


class Interval(BaseModel):
    start: float
    end: float


class Problem(BaseModel):
    detail: str = Field(description="The cause and the fix.")


_PLAINER = {
    "extra_forbidden": "there is no such field; check its spelling, or leave it out",
    "finite_number": "give a finite number, not NaN or infinity",
    "model_type": "give an object with named fields",
}


def describe(faults: Iterable[Mapping[str, Any]]) -> str:
    """pydantic's first few faults on one line, each behind the path of its field."""
    lines = []
    for fault in list(faults)[:3]:
        # A name in angle brackets only says which of a field's forms was tried.
        places = (p for p in fault["loc"] if not str(p).startswith("<"))
        path = "".join(f"[{p}]" if isinstance(p, int) else f".{p[:80]}" for p in places).lstrip(".")
        message = _PLAINER.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        if fault["loc"][:1] == ("features",) and fault["type"] in ("list_type", "float_type"):
            message += "; give a 2-dimensional array of finite numbers, [rows, width]"
        lines.append(f"{path}: {message}" if path else message)
    return "; ".join(lines)


def _stopping_early(node: Any, is_json: bool) -> Any:
    """A copy of a core schema that finds only the first few faults. Each costs a hundred times its bytes."""
    if isinstance(node, list):
        return [_stopping_early(part, is_json) for part in node]
    if not isinstance(node, dict):
        return node
    node = {key: part if key == "default" else _stopping_early(part, is_json) for key, part in node.items()}
    match node:
        case {"type": "list" | "tuple" | "set" | "dict"}:
            node["fail_fast"] = True
        case {"type": "str"}:
            node.setdefault("max_length", _MAX_CHARACTERS)
        case {"type": "json-or-python"} if is_json:
            node["python_schema"] = node["json_schema"]
        case {"type": "model", "cls": model, "config": {"extra_fields_behavior": "forbid"}}:

            def first_keys(given: Any) -> Any:
                if not isinstance(given, dict) or len(given) <= _MAX_KEYS_CHECKED:
                    return given
                keys = (*islice(given, _MAX_KEYS_CHECKED), *model.model_fields)
                return {key: given[key] for key in keys if key in given}

            node["schema"] = core_schema.no_info_before_validator_function(first_keys, node["schema"])
    return node


@cache
def _validator(schema: type[BaseModel], is_json: bool) -> SchemaValidator:
    return SchemaValidator(_stopping_early(schema.__pydantic_core_schema__, is_json), _use_prebuilt=False)


def parse[M: BaseModel](schema: type[M], data: Any) -> M:
    """Validate JSON bytes or Python values, raising `InputError`."""
    check_cancelled()
    is_json = isinstance(data, bytes)
    try:
        # validate_json would hold a second tree of the whole body, and copy it into each fault.
        data = from_json(data.removeprefix(codecs.BOM_UTF8)) if is_json else data
    except ValueError as error:
        raise InputError(f"Invalid JSON: {error}") from None
    try:
        return cast(M, _validator(schema, is_json).validate_python(data))
    except ValidationError as error:
        raise InputError(describe(error.errors(include_url=False, include_input=False))) from None


def as_json(model: BaseModel, *, exclude_unset: bool = False) -> bytes:
    """As it is kept in a file, for `parse` to read back."""
    return f"{model.model_dump_json(indent=2, exclude_unset=exclude_unset)}\n".encode()

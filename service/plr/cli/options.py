"""Options that several commands share. Most are fields of a schema, which `with_options` turns into options."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel
from typer import Option

from plr.core.errors import InputError, errors_about
from plr.core.tables import read_text
from plr.schemas.base import parse
from plr.schemas.inputs import Flag, flag_of
from plr.schemas.records import Policy

Model = Annotated[Path, Option("--model", metavar="MODEL", help="A model bundle, from plr train.")]
OptionalModel = Annotated[Path | None, Option("--model", metavar="MODEL", help="A model bundle, from plr train.")]
ModelOut = Annotated[Path, Option("--out", metavar="MODEL", help="Folder for the model bundle.")]
Features = Annotated[Path, Option(metavar="DIR", help="Folder of videos, signals, pose tables or arrays.")]
FileOut = Annotated[Path, Option("--out", metavar="FILE", help="Its ending chooses the format, unless --to does.")]
To = Annotated[str | None, Option("--to", metavar="FORMAT", help="See plr convert --help. same: as the candidates.")]
LabelFps = Annotated[float | None, Option("--fps", "--label-fps", metavar="N", help="For formats that count frames.")]
PolicyName = Annotated[
    str | None, Option("--policy", metavar="fitted|source|source-relaxed|FILE", help="How evidence becomes records.")
]
Changes = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change the policy or the preset.")]


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is a schema becomes an option for each of its fields that has a `Flag`.

    The schema checks the values, so the command line refuses what HTTP and Python refuse, in the same words.
    """
    plain, flags, schemas = [], [], dict[str, type[BaseModel]]()
    for name, parameter in inspect.signature(command).parameters.items():
        if not (isinstance(schema := parameter.annotation, type) and issubclass(schema, BaseModel)):
            plain.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
            continue
        schemas[name] = schema
        for field, info in schema.model_fields.items():
            for flag in (mark for mark in info.metadata if isinstance(mark, Flag)):
                usual = f" Default: {info.default}." if info.default else ""
                option = Option(flag_of(field), metavar=flag or None, help=f"{info.description}{usual}")
                # A file's name need not be valid Unicode, as a schema's text has to be.
                given_as: Any = info.annotation if info.annotation in (bool, Path | None) else str
                kind = Annotated[given_as | None, option]
                flags.append(inspect.Parameter(field, parameter.KEYWORD_ONLY, default=None, annotation=kind))

    @wraps(command)
    def parsed(**values: Any) -> None:
        given = {flag.name: value for flag in flags if (value := values.pop(flag.name)) is not None}
        for name, schema in schemas.items():
            values[name] = parse(schema, {field: given[field] for field in schema.model_fields if field in given})
        command(**values)

    vars(parsed)["__signature__"] = inspect.Signature([*plain, *flags])
    parsed.__annotations__ = {parameter.name: parameter.annotation for parameter in (*plain, *flags)}
    return parsed


def parse_changes(settings: list[str] | None) -> dict[str, Any]:
    changes = {}
    for setting in settings or ():
        name, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set is {setting!r}; write it as NAME=VALUE, with no spaces")
        try:
            changes[name] = json.loads(value)
        except ValueError:
            changes[name] = value
    return changes


def policy_fields(policy: str | None, changes: list[str] | None) -> tuple[dict[str, Any], Path | None]:
    """--policy and --set as fields of a request -> those, and the file that was read"""
    if not (policy and policy.lower().endswith(".json")):
        return {"policy": parse_changes(changes)} | ({"preset": policy} if policy else {}), None
    with errors_about(policy):
        saved = parse(Policy, read_text(Path(policy)).encode())
    return {"policy": saved.model_dump(mode="json", exclude_unset=True) | parse_changes(changes)}, Path(policy)

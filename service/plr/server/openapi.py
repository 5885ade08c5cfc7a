"""OpenAPI request bodies for the routes that read their own, with examples that fit the loaded model."""

import json
from typing import Any

import numpy as np
from pydantic import BaseModel

from plr.core.grid import TimeGrid
from plr.inputs.kinds import KINDS
from plr.inputs.recording import Recording
from plr.schemas.jobs import JobRequest
from plr.schemas.models import ModelInfo

_EXAMPLE_ROWS = 4


def _inlined(schema: type[BaseModel]) -> dict[str, Any]:
    """A model's JSON schema with its definitions put in place, as they have no home in the document."""
    document = schema.model_json_schema()
    definitions = document.pop("$defs", {})

    def resolve(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" not in node:
            return node
        return json.loads(json.dumps(definitions[node["$ref"].rpartition("/")[2]]), object_hook=resolve)

    return json.loads(json.dumps(document), object_hook=resolve)


def _file(kind: type[Recording]) -> dict[str, Any]:
    return {"type": "string", "format": "binary", "description": (kind.__doc__ or "").partition("\n")[0]}


def task_body(schema: type[BaseModel], fields: dict[str, Any], info: ModelInfo | None) -> dict[str, Any]:
    """`fields` are those of its example."""
    request = {"type": "string", "description": "The JSON body, less the array.", "default": json.dumps(fields)}
    parts = {kind.part: _file(kind) for kind in KINDS} | {"request": request}
    features = [[0] * (info.width if info else 1)] * _EXAMPLE_ROWS
    grid = vars(_grid_of(info)) if not info or info.grid_rule else {}
    content = {
        "application/json": {"schema": _inlined(schema), "example": fields | {"features": features} | grid},
        "multipart/form-data": {"schema": {"type": "object", "properties": parts}},
    }
    return {"requestBody": {"required": True, "content": content}}


def _grid_of(info: ModelInfo | None) -> TimeGrid:
    return TimeGrid(info.rate, info.offset) if info else TimeGrid.at(1)


def example_candidate(info: ModelInfo | None, label: str | None) -> dict[str, Any]:
    seconds = _grid_of(info).to_seconds(np.array([0.5, _EXAMPLE_ROWS - 1.5]))
    start, end = (float(f"{value:.12g}") for value in seconds)
    return {"id": "a", "start": start, "end": end, "label": label}


def job_body() -> dict[str, Any]:
    example = {"items": [{"id": "video1", "features_id": "from POST /features"}]}
    content = {"application/json": {"schema": _inlined(JobRequest), "example": example}}
    return {"requestBody": {"required": True, "content": content}}


def file_body(kind: type[Recording]) -> dict[str, Any]:
    content = {"application/octet-stream": {"schema": _file(kind)}}
    return {"requestBody": {"required": True, "content": content}}

"""OpenAPI request bodies for the routes that read their own, with examples that fit the loaded model."""

import json
from typing import Any

import numpy as np
from pydantic import BaseModel

from plr.core.grid import TimeGrid
from plr.schemas.jobs import JobRequest
from plr.schemas.models import ModelInfo
from plr.schemas.records import RecordsRequest
from plr.schemas.tasks import DEFAULT_TOLERANCE, DetectRequest, RefineRequest

_FILE = {"type": "string", "format": "binary", "description": "An .npy array, [rows, width]."}
_VIDEO = _FILE | {"description": "A video file, in place of features."}
_SIGNAL = _FILE | {"description": "A sensor's CSV or TSV file with a time column, in place of features."}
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


def _json_or_multipart(schema: type[BaseModel], fields: dict[str, Any], info: ModelInfo) -> dict[str, Any]:
    parts = {
        "features": _FILE,
        **({"video": _VIDEO} if info.video_spec else {}),
        **({"signal": _SIGNAL} if info.signal_spec else {}),
        "request": {"type": "string", "description": "The JSON body, less the array.", "default": json.dumps(fields)},
    }
    features = [[0] * info.width] * _EXAMPLE_ROWS
    content = {
        "application/json": {"schema": _inlined(schema), "example": fields | {"features": features}},
        "multipart/form-data": {"schema": {"type": "object", "properties": parts}},
    }
    return {"requestBody": {"required": True, "content": content}}


def refine_body(info: ModelInfo, label: str | None) -> dict[str, Any]:
    seconds = TimeGrid(info.rate, info.offset).to_seconds(np.array([0.5, _EXAMPLE_ROWS - 1.5]))
    start, end = (float(f"{value:.12g}") for value in seconds)
    candidate = {"id": "a", "start": start, "end": end, "label": label}
    return _json_or_multipart(RefineRequest, {"candidates": [candidate], "tolerance": DEFAULT_TOLERANCE}, info)


def detect_body(info: ModelInfo) -> dict[str, Any]:
    return _json_or_multipart(DetectRequest, {"min_confidence": info.min_confidence}, info)


def records_body(info: ModelInfo) -> dict[str, Any]:
    return _json_or_multipart(RecordsRequest, {"preset": "fitted"}, info)


def job_body() -> dict[str, Any]:
    example = {"items": [{"id": "video1", "features_id": "from POST /features"}]}
    content = {"application/json": {"schema": _inlined(JobRequest), "example": example}}
    return {"requestBody": {"required": True, "content": content}}


def file_body(*, video: bool = False) -> dict[str, Any]:
    content = {"application/octet-stream": {"schema": _VIDEO if video else _FILE}}
    return {"requestBody": {"required": True, "content": content}}

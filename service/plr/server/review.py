"""The review page, and turning what a person decided there into a file."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Literal

from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from plr.core.annotations import Segment, Video
from plr.core.errors import InputError, NotFoundError, errors_about, quoted
from plr.core.segments import check_order
from plr.core.values import LARGEST, number
from plr.formats.files import WRITTEN, dumps
from plr.formats.options import FormatOptions
from plr.formats.replies import as_video, names_of
from plr.schemas.base import parse
from plr.schemas.jobs import JobResult
from plr.server.bodies import json_body
from plr.settings import Settings

# `plr demo` leaves a /refine request of this name beside its model.
EXAMPLE = "example.json"
_PAGE = Path(__file__).with_name("page")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


class _Decision(BaseModel, allow_inf_nan=False):
    state: Literal["unreviewed", "accepted", "reverted", "moved", "rejected"]
    start: float = Field(gt=-LARGEST, lt=LARGEST)
    end: float = Field(gt=-LARGEST, lt=LARGEST)


class _Reviewed(BaseModel):
    result: JobResult
    decisions: list[_Decision]


class _Download(BaseModel, allow_inf_nan=False):
    format: str
    fps: float | None = None
    videos: list[_Reviewed]


def _decided(segment: Segment, decision: _Decision) -> Segment:
    check_order(decision.start, decision.end)
    # The model's confidence is in its own edges.
    score = segment.score if decision.state in ("unreviewed", "accepted") else None
    extra = {**segment.extra, "review": decision.state}
    return replace(segment, start=decision.start, end=decision.end, score=score, extra=extra)


def _video(reviewed: _Reviewed) -> Video:
    video = as_video(reviewed.result)
    with errors_about(f"video {str(reviewed.result.id)!r}"):
        number(video.duration or 0, "duration")
        if len(segments := video.segments or ()) != len(reviewed.decisions):
            raise InputError("give one decision for each segment")
        pairs = zip(segments, reviewed.decisions, strict=True)
        return replace(video, segments=[_decided(*pair) for pair in pairs if pair[1].state != "rejected"])


def _download(content: bytes) -> Response:
    asked = parse(_Download, content)
    if asked.format not in WRITTEN:
        raise InputError(f"plr does not write the format {quoted([asked.format])}; use one of {quoted(WRITTEN, 20)}")
    videos = dict(zip(names_of([each.result for each in asked.videos]), map(_video, asked.videos), strict=True))
    if len(videos) < len(asked.videos):
        raise InputError("several videos have one id; give each its own")
    files = dumps(videos, asked.format, FormatOptions(asked.fps, advice="fill in the frame rate"))
    if asked.format in ("elan", "frames"):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, file in files.items():
                archive.writestr(name, file)
        files = {"labels.zip": buffer.getvalue()}
    ((name, file),) = files.items()
    return Response(
        file, headers={"Content-Disposition": f"attachment; filename={name}"}, media_type="application/octet-stream"
    )


def add_review_routes(app: FastAPI, model: Path, settings: Settings) -> None:
    files = {path.name: path for path in _PAGE.iterdir()}

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return FileResponse(files["index.html"], headers=_HEADERS)

    @app.get("/review/{name}", include_in_schema=False)
    def part(name: str) -> Response:
        if name not in files:
            raise NotFoundError(f"the page has no part {quoted([name])}; load it again")
        return FileResponse(files[name], headers=_HEADERS)

    @app.get("/review", include_in_schema=False)
    def offer() -> dict[str, object]:
        return {"formats": WRITTEN, "example": (model / EXAMPLE).is_file()}

    @app.get("/example", include_in_schema=False)
    def example() -> Response:
        if not (model / EXAMPLE).is_file():
            raise NotFoundError("only the demo's model comes with an example; run plr demo --serve")
        return FileResponse(model / EXAMPLE)

    @app.post("/download", include_in_schema=False)
    async def download(request: Request) -> Response:
        return await to_thread.run_sync(_download, await json_body(request, settings, "use plr jobs results"))

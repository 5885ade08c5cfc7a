"""The review page, and turning what a person decided there into a file."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Literal

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from plr.core.annotations import Annotations, Segment, Video
from plr.core.errors import InputError, NotFoundError, errors_about, quoted
from plr.core.names import BACKGROUND
from plr.core.segments import check_order
from plr.core.values import LARGEST, number
from plr.formats.files import WRITTEN, dumps
from plr.formats.options import FormatOptions
from plr.formats.replies import as_video, names_of
from plr.schemas.base import parse
from plr.schemas.jobs import JobResult
from plr.server.bodies import MB, json_body
from plr.settings import Settings

# `plr demo` leaves a /refine request of this name beside its model.
EXAMPLE = "example.json"
_PAGE = Path(__file__).with_name("page")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}
# An id becomes a file's name, and a zip archive holds one of 65,535 bytes at most.
_MAX_ID_CHARACTERS = 10_000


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


def _check_growth(videos: Annotations, asked: _Download, body_bytes: int) -> None:
    """Some formats repeat text for each frame or row, so that a small body could ask for gigabytes."""
    sizes = []
    columns = len({key for video in videos.values() for segment in video.segments or () for key in segment.extra})
    for name, video in videos.items():
        segments = video.segments or ()
        if len(name) > _MAX_ID_CHARACTERS:
            raise InputError(f"the id {quoted([name])} has over {_MAX_ID_CHARACTERS:,} characters; shorten it")
        if asked.format == "frames":
            line_bytes = 1 + max(len(label.encode()) for label in (BACKGROUND, *(s.label or "" for s in segments)))
            seconds = max(0, video.duration or 0, *(s.end for s in segments))
            sizes.append((asked.fps or 0) * (seconds * line_bytes + sum(s.end - s.start for s in segments)))
        elif asked.format in ("csv", "tsv"):
            sizes.append((len(segments) or 1) * (len(f"{name}{video.subset}".encode()) + columns))
    allowed = 32 * MB + min(body_bytes * (64 if asked.format == "frames" else 1), 256 * MB)
    if max(sizes, default=0) > 32 * MB or sum(sizes) > allowed:
        raise InputError("the download would be too large; check the frame rate and times, or use plr jobs results")


def _download(content: bytes) -> Response:
    asked = parse(_Download, content)
    if asked.format not in WRITTEN:
        raise InputError(f"plr does not write the format {quoted([asked.format])}; use one of {quoted(WRITTEN, 20)}")
    videos = dict(zip(names_of([each.result for each in asked.videos]), map(_video, asked.videos), strict=True))
    if len(videos) < len(asked.videos):
        raise InputError("several videos have one id; give each its own")
    _check_growth(videos, asked, len(content))
    files = dumps(videos, asked.format, FormatOptions(asked.fps, advice="fill in the frame rate"))
    if asked.format in ("elan", "frames"):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, file in files.items():
                archive.writestr(name, file)
        files = {"labels.zip": buffer.getvalue()}
    ((name, file),) = files.items()
    headers = {"Content-Disposition": f"attachment; filename={name}"}
    return Response(file, headers=headers, media_type="application/octet-stream")


def add_review_routes(app: FastAPI, model: Path | None, settings: Settings) -> None:
    files = {path.name: path for path in _PAGE.iterdir()}
    # A download may be far larger than its request, which is all that the memory budget counts.
    one_at_a_time = CapacityLimiter(1)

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
        return {"formats": WRITTEN, "example": bool(model and (model / EXAMPLE).is_file())}

    @app.get("/example", include_in_schema=False)
    def example() -> Response:
        if not (model and (model / EXAMPLE).is_file()):
            raise NotFoundError("only the demo's model comes with an example; run plr demo --serve")
        return FileResponse(model / EXAMPLE)

    @app.post("/download", include_in_schema=False)
    async def download(request: Request) -> Response:
        content = await json_body(request, settings, "use plr jobs results")
        return await to_thread.run_sync(_download, content, limiter=one_at_a_time)

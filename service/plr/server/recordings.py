"""The routes of stored recordings: /features for arrays, and the same for each other kind that the store keeps."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from plr.inputs.kinds import KINDS, VideoRecording
from plr.inputs.recording import Recording
from plr.schemas.inputs import InputOptions, UploadOptions
from plr.schemas.replies import StoredRecording
from plr.server.bodies import MB, raw_body
from plr.server.openapi import file_body
from plr.server.services import CurrentModel, Served

router = APIRouter()


def _add_routes(kind: type[Recording]) -> None:
    @router.post(f"/{kind.route}", response_model=StoredRecording, openapi_extra=file_body(kind))
    async def upload(
        request: Request, options: Annotated[UploadOptions, Query()], served: Served, model: CurrentModel
    ) -> Response:
        """Store a recording once, to use its `features_id` in any number of requests and jobs."""
        kind.refuse_unused(options.given())
        async with raw_body(request, served.settings) as file:
            recording = kind(file, InputOptions.of(options))
            return await served.reply(lambda: served.store.recordings.put(recording, model), exclude_none=True)

    @router.get(f"/{kind.route}/{{features_id}}", response_model_exclude_none=True)
    def describe(features_id: str, served: Served) -> StoredRecording:
        return served.store.recordings.describe(features_id, kind)


for each in KINDS:
    if each.route:
        _add_routes(each)


@router.delete("/features/{features_id}", status_code=204)
def delete(features_id: str, served: Served) -> None:
    """Remove a stored recording of any kind, with its features."""
    served.store.recordings.delete(features_id)


@router.get("/videos/{features_id}/file", response_class=StreamingResponse)
def video_file(features_id: str, served: Served) -> Response:
    """As it was uploaded."""

    def chunks() -> Iterator[bytes]:
        with source as file:
            file.seek(0)
            yield from iter(lambda: file.read(MB), b"")

    source = served.store.recordings.source(features_id, VideoRecording)
    return StreamingResponse(
        chunks(), headers={"X-Content-Type-Options": "nosniff"}, media_type="application/octet-stream"
    )

"""Reading request bodies, within their size limits. Parsing is left for a worker thread."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO

from anyio import to_thread
from fastapi import HTTPException, Request
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.types import Message

from plr.core.errors import InputError, quoted
from plr.settings import Settings

MB = 2**20
# An upload of unknown size, a larger one, or one that finds the room taken goes through a temporary file.
_IN_MEMORY, _ROOM = 32 * MB, 128 * MB


@dataclass(frozen=True)
class Body:
    json: bytes
    npy: IO[bytes] | None = None
    video: IO[bytes] | None = None
    signal: IO[bytes] | None = None


def _limited(request: Request, megabytes: int, advice: str) -> Request:
    """The same request, refused with 413 as soon as its body is known to be too large."""
    too_large = HTTPException(413, f"the body is over the limit of {megabytes} MB; {advice}")
    if int(request.headers.get("content-length", 0)) > megabytes * MB:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > megabytes * MB:
            raise too_large
        return message

    return Request(request.scope, receive)


def _limited_upload(request: Request, settings: Settings) -> Request:
    return _limited(request, settings.max_upload_mb, "send float16, split the video, or raise PLR_MAX_UPLOAD_MB")


@contextmanager
def _in_memory(request: Request) -> Iterator[bool]:
    state, size = request.app.state, int(request.headers.get("content-length", _IN_MEMORY + 1))
    held = getattr(state, "upload_bytes", 0)
    size *= size <= _IN_MEMORY and held + size <= _ROOM
    state.upload_bytes = held + size
    try:
        yield size > 0
    finally:
        state.upload_bytes -= size


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


@asynccontextmanager
async def raw_body(request: Request, settings: Settings) -> AsyncIterator[IO[bytes]]:
    if _media_type(request) == "multipart/form-data":
        raise HTTPException(415, "send the file as the whole body (curl --data-binary @file), not as a form")
    limited = _limited_upload(request, settings)
    with _in_memory(request) as small, BytesIO() if small else TemporaryFile() as file:
        async for chunk in limited.stream():
            if isinstance(file, BytesIO):
                file.write(chunk)
            else:
                await to_thread.run_sync(file.write, chunk)
        yield file


@asynccontextmanager
async def _form(request: Request, settings: Settings) -> AsyncIterator[FormData]:
    stream = _limited_upload(request, settings).stream()
    parser = MultiPartParser(
        request.headers, stream, max_files=4, max_fields=4, max_part_size=settings.max_json_mb * MB
    )
    with _in_memory(request) as small:
        if small:
            parser.spool_max_size = _IN_MEMORY
        try:
            form = await parser.parse()
        except MultiPartException as error:
            raise HTTPException(400, error.message) from None
        try:
            yield form
        finally:
            await form.close()


def _no_query(request: Request) -> None:
    if request.query_params:
        raise InputError(f"this route takes no query; put {quoted(request.query_params)} in the JSON")


async def json_body(request: Request, settings: Settings, advice: str) -> bytes:
    _no_query(request)
    return await _limited(request, settings.max_json_mb, advice).body()


@asynccontextmanager
async def json_or_multipart(request: Request, settings: Settings) -> AsyncIterator[Body]:
    if _media_type(request) != "multipart/form-data":
        advice = "send the features as an .npy file, in a multipart request or to POST /features"
        content = await json_body(request, settings, advice)
        if content.startswith(b"\x93NUMPY"):
            raise HTTPException(415, f"the body is an .npy file, not JSON; {advice}")
        yield Body(content)
        return
    _no_query(request)
    json_limit = settings.max_json_mb * MB
    async with _form(request, settings) as form:
        names = [name for name, _ in form.multi_items()]
        if len(set(names)) < len(names) or not set(names) <= {"features", "video", "signal", "request"}:
            raise InputError(
                f"the form has the parts {quoted(names)}; send a 'features', 'video' or 'signal' file and a 'request'"
            )
        fields = form.get("request") or "{}"
        if isinstance(fields, UploadFile) and (fields.size or 0) > json_limit:
            raise HTTPException(413, f"the request part is over {settings.max_json_mb} MB; leave the array out of it")
        content = await fields.read() if isinstance(fields, UploadFile) else fields.encode()
        yield Body(content, _file(form, "features"), _file(form, "video"), _file(form, "signal"))


def _file(form: FormData, name: str) -> IO[bytes] | None:
    if not (part := form.get(name)):
        return None
    if isinstance(part, str):
        raise InputError(f"the {name} part is text; send it as a file (curl -F {name}=@file)")
    # The documented way to a spooled file's buffer, which can then be read in place.
    return part.file._file  # type: ignore[attr-defined]

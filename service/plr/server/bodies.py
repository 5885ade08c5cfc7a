"""Reading request bodies, within their size limits and one memory budget. Parsing is left for a worker thread."""

import asyncio
import ctypes
import platform
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from io import SEEK_END, BytesIO
from itertools import accumulate
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
from anyio import to_thread
from fastapi import HTTPException, Request
from python_multipart.multipart import parse_options_header
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.types import Message

from plr.core.errors import InputError, quoted
from plr.core.progress import check_cancelled
from plr.server.guard import AT_END
from plr.settings import Settings

# By the names of their parts.
Files = dict[str, IO[bytes]]

MB = 2**20
# Beyond its first MB, a body of unknown size, a larger one, or one that finds the room taken goes to a temporary file.
_IN_MEMORY, _ROOM = 32 * MB, 128 * MB
# Parsed JSON takes about eight times its size, if each value counts as eight bytes or more.
_PARSED_GROWTH, _VALUE_BYTES = 8, 8
# A string takes the memory of three numbers, and a list or an object that of ten.
_VALUES_OF_MARK = {b",": 1, b'"': 1, b"[": 9, b"{": 9}
# The bytes of memory that this process's requests hold or wait for, in the order in which they asked.
_claims: dict[object, int] = {}

# glibc gives each thread a heap of 64 MB or more, and what one frees serves no other. -8 is M_ARENA_MAX.
if platform.libc_ver()[0] == "glibc":
    ctypes.CDLL(None).mallopt(-8, 2)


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


def _claim(request: Request, size: int) -> object:
    _claims[claim := object()] = size
    request.scope[AT_END].callback(_claims.pop, claim)
    return claim


def _spool_bytes(request: Request) -> int:
    """How much of a body may stay in memory as it arrives."""
    size = int(request.headers.get("content-length", 0))
    if MB < size <= min(_IN_MEMORY, _ROOM - sum(_claims.values())):
        _claim(request, size)
        return size
    return MB


def _count_values(file: IO[bytes]) -> int:
    file.seek(0)
    # Several times as fast as bytes.count.
    parts = (np.frombuffer(part, np.uint8) for part in iter(lambda: file.read(MB), b""))
    return sum(n * int(np.count_nonzero(part == ord(mark))) for part in parts for mark, n in _VALUES_OF_MARK.items())


async def _read_json(request: Request, file: IO[bytes], megabytes: int, advice: str) -> bytes:
    """Once there is memory to parse it. A small body never waits."""
    size, limit = file.seek(0, SEEK_END), megabytes * MB
    values = _count_values(file) if size <= MB else await to_thread.run_sync(_count_values, file)
    if (weight := max(size, _VALUE_BYTES * values)) > limit:
        raise HTTPException(413, f"the JSON is over {megabytes} MB or {limit // _VALUE_BYTES:,} values; {advice}")
    if weight > MB:
        claim = _claim(request, _PARSED_GROWTH * weight)
        while dict(zip(_claims, accumulate(_claims.values()), strict=True))[claim] > _ROOM + _PARSED_GROWTH * limit:
            await asyncio.sleep(0.01)
            check_cancelled()
    file.seek(0)
    return file.read() if size <= MB else await to_thread.run_sync(file.read)


def _is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower() == "multipart/form-data"


@asynccontextmanager
async def _spooled(request: Request) -> AsyncIterator[IO[bytes]]:
    with SpooledTemporaryFile(_spool_bytes(request)) as file:
        upload = UploadFile(file)  # type: ignore[arg-type]
        async for chunk in request.stream():
            await upload.write(chunk)
        # The documented way to a spooled file's buffer, which can then be read in place.
        yield file._file


def raw_body(request: Request, settings: Settings) -> AbstractAsyncContextManager[IO[bytes]]:
    if _is_form(request):
        raise HTTPException(415, "send the file as the whole body (curl --data-binary @file), not as a form")
    return _spooled(_limited_upload(request, settings))


class _FormParser(MultiPartParser):
    def on_headers_finished(self) -> None:
        # Starlette keeps a text part in memory, whatever its size, so the request is always taken as a file.
        if parse_options_header(self._current_part.content_disposition)[1].get(b"name") == b"request":
            self._current_part.content_disposition = b"form-data; name=request; filename=request"
        super().on_headers_finished()


async def _form(request: Request, settings: Settings) -> FormData:
    parser = _FormParser(request.headers, _limited_upload(request, settings).stream(), max_files=8, max_fields=4)
    parser.spool_max_size = _spool_bytes(request)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, error.message) from None
    request.scope[AT_END].push_async_callback(form.close)
    return form


def _no_query(request: Request) -> None:
    if request.query_params:
        raise InputError(f"this route takes no query; put {quoted(request.query_params)} in the JSON")


async def json_body(request: Request, settings: Settings, advice: str) -> bytes:
    _no_query(request)
    async with _spooled(_limited(request, settings.max_json_mb, advice)) as file:
        return await _read_json(request, file, settings.max_json_mb, advice)


async def json_or_multipart(request: Request, settings: Settings, parts: Sequence[str]) -> tuple[bytes, Files]:
    """The JSON, and the files of a form, which may have `parts`. They stay open until the request ends."""
    if not _is_form(request):
        advice = "send the features as an .npy file, in a multipart request or to POST /features"
        content = await json_body(request, settings, advice)
        if content.startswith(b"\x93NUMPY"):
            raise HTTPException(415, f"the body is an .npy file, not JSON; {advice}")
        return content, {}
    _no_query(request)
    form = await _form(request, settings)
    names = [name for name, _ in form.multi_items()]
    if len(set(names)) < len(names) or not set(names) <= {*parts, "request"}:
        raise InputError(f"the form has the parts {quoted(names)}; send a 'request' and one file of {quoted(parts)}")
    files: Files = {}
    for name, part in form.items():
        if isinstance(part, UploadFile):
            files[name] = part.file._file  # type: ignore[attr-defined]
        elif part:
            raise InputError(f"the {name} part is text; send it as a file (curl -F {name}=@file)")
    fields = files.pop("request", BytesIO())
    content = await _read_json(request, fields, settings.max_json_mb, "leave the array out of the request part")
    return content or b"{}", files

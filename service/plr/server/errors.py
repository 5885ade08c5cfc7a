"""Errors -> replies. Every one is `{"detail": "one line"}`."""

import logging

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from plr.core.errors import (
    ConflictError,
    InputError,
    NotFoundError,
    PlrError,
    SetupError,
    TooNewError,
    UnavailableError,
)
from plr.schemas.base import describe

log = logging.getLogger(__name__)


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def bad_input(_: Request, error: InputError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, {NotFoundError: 404, ConflictError: 409}.get(type(error), 422))

    @app.exception_handler(UnavailableError)
    @app.exception_handler(SetupError)
    async def not_set_up(_: Request, error: PlrError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 424)

    @app.exception_handler(TooNewError)
    async def too_new(_: Request, error: TooNewError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 409)

    @app.exception_handler(RequestValidationError)
    async def bad_query(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse({"detail": describe(error.errors())}, 422)

    @app.exception_handler(ClientDisconnect)
    async def cut_off(_: Request, error: ClientDisconnect) -> JSONResponse:
        return JSONResponse({"detail": "the upload was cut off; send it again"}, 400)

    @app.exception_handler(OSError)
    async def storage(_: Request, error: OSError) -> JSONResponse:
        log.error("Storage failed: %s", error)
        return JSONResponse(
            {"detail": f"the server's storage failed ({error.strerror}); check PLR_STORE and TMPDIR"}, 507
        )

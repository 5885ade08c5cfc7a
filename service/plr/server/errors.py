"""Errors -> replies. Every one is `{"detail": "one line"}`."""

import logging

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from plr.core.errors import ConflictError, InputError, NotFoundError, SetupError, TooNewError, UnavailableError
from plr.schemas.base import describe

log = logging.getLogger(__name__)

# The first that fits.
_STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    TooNewError: 409,
    InputError: 422,
    RequestValidationError: 422,
    UnavailableError: 424,
    SetupError: 424,
    ClientDisconnect: 400,
    OSError: 507,
}


async def _reply(_: Request, error: Exception) -> JSONResponse:
    match error:
        case RequestValidationError():
            detail = describe(error.errors())
        case ClientDisconnect():
            detail = "the upload was cut off; send it again"
        case OSError():
            log.error("Storage failed: %s", error)
            detail = f"the server's storage failed ({error.strerror}); check PLR_STORE and TMPDIR"
        case _:
            detail = str(error)
    return JSONResponse({"detail": detail}, next(code for kind, code in _STATUSES.items() if isinstance(error, kind)))


def add_error_handlers(app: FastAPI) -> None:
    for kind in _STATUSES:
        app.add_exception_handler(kind, _reply)

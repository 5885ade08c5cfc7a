"""Dropping work that nobody waits for any more."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)


class Cancelled(BaseException):
    """No `Exception`, so that nothing on its way up takes it for a failure of the input or the model."""


@contextmanager
def cancellable() -> Iterator[Event]:
    """Setting the event cancels the work inside this block, also in threads that copy its context."""
    token = _cancelled.set(event := Event())
    try:
        yield event
    finally:
        _cancelled.reset(token)


def check_cancelled() -> None:
    """Call it between the steps of long work, where stopping leaves nothing half written."""
    if (event := _cancelled.get()) and event.is_set():
        raise Cancelled

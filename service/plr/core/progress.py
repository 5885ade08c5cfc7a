"""How long work tells whoever started it how far it has come."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from plr.core.cancel import check_cancelled

T = TypeVar("T")
# Takes a title, how much is done and in all, and a note.
Progress = Callable[[str, int, int, str], None]
_watcher: ContextVar[Progress | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(progress: Progress) -> Iterator[None]:
    token = _watcher.set(progress)
    try:
        yield
    finally:
        _watcher.reset(token)


def show_progress(title: str, done: int, total: int, note: str = "") -> None:
    """This is also where work stops that has been cancelled."""
    check_cancelled()
    if progress := _watcher.get():
        progress(title, done, total, note)


def counted(title: str, items: Collection[T]) -> Iterator[T]:
    """With fewer than two there is nothing to show."""
    for done, item in enumerate(items):
        check_cancelled()
        yield item
        if len(items) > 1:
            show_progress(title, done + 1, len(items))

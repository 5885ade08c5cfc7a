"""How long work says how far it has come, and stops once nobody waits for it."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar, copy_context
from itertools import islice
from threading import Event

# Takes a title, how much is done and in all, and a note.
Progress = Callable[[str, int, int, str], None]
_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)
_watcher: ContextVar[Progress | None] = ContextVar("watcher", default=None)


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


def counted[T](title: str, items: Collection[T]) -> Iterator[T]:
    """With fewer than two there is nothing to show."""
    for done, item in enumerate(items):
        check_cancelled()
        yield item
        if len(items) > 1:
            show_progress(title, done + 1, len(items))


def in_parallel[Item, Result](
    title: str, work: Callable[[Item], Result], items: Iterable[Item], at_once: int
) -> list[Result]:
    """In the items' order, and `counted`."""
    with cancellable() as stop, ThreadPoolExecutor(at_once) as pool:
        try:
            pending = [pool.submit(copy_context().run, work, item) for item in items]
            return [future.result() for future in counted(title, pending)]
        finally:
            # After an error or Ctrl-C, the items in hand stop at their next step.
            stop.set()
            pool.shutdown(cancel_futures=True)


def batches_ahead[T](items: Generator[T, None, None], count: int) -> Generator[list[T], None, None]:
    """The next batch is made in another thread while the caller works on this one."""

    def next_batch() -> list[T]:
        return list(islice(items, count))

    with closing(items), ThreadPoolExecutor(1) as maker:
        pending = maker.submit(next_batch)
        while batch := pending.result():
            pending = maker.submit(next_batch)
            yield batch

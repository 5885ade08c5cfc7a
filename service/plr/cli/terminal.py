"""What the commands print. Results go to standard output; notes and progress go to standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from plr.core.progress import watching


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so it cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Names on the left and figures on the right, never cut to fit a narrow terminal."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in line] for line in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        print(line[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], line[1:], strict=True)), sep="  ")


@contextmanager
def progress_bar() -> Iterator[None]:
    """Shows the progress of the work inside. Off a terminal, it prints a line every half minute."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TaskID, TextColumn

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[note]}"))
    bar = Progress(*columns, console=console, transient=True)
    tasks: dict[str, TaskID] = {}
    printed = time.monotonic()

    def report(title: str, done: int, total: int, note: str) -> None:
        nonlocal printed
        if title not in tasks:
            tasks[title] = bar.add_task(title, note="")
        bar.update(tasks[title], completed=done, total=total, note=note)
        if not console.is_terminal and time.monotonic() - printed > 30:
            printed = time.monotonic()
            print(f"{title} {done}/{total} {note}", file=sys.stderr)

    with bar if console.is_terminal else nullcontext(), watching(report):
        yield

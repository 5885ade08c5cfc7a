"""Failures that a user can act on. Each message is one line that names the cause and the fix."""

import shlex
import sys
from collections.abc import Callable, Iterable


class PlrError(Exception):
    """Base of the errors that are shown without a traceback."""


class InputError(PlrError, ValueError):
    """The caller's features, labels or options cannot be used."""


class NotFoundError(InputError):
    """The caller named something that does not exist."""


class ConflictError(InputError):
    """The request contradicts an earlier one."""


class UnavailableError(PlrError):
    """The server is down or busy, so the same call may work later."""


class BundleError(PlrError):
    """A model bundle or a training run is missing, damaged or too new."""


class TooNewError(BundleError):
    """A newer plr wrote it, and can read it."""


class SetupError(PlrError):
    """This installation or machine cannot do what was asked."""


class errors_about:
    """Put `subject` (a file, a video, a line) in front of any input error raised inside.

    Readers enter it for every row, where a generator would take several times as long.
    """

    def __init__(self, subject: object) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, InputError):
            raise type(error)(f"{self._subject}: {error}") from None


def quoted(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, quoted, for use in a message."""
    listed = list(names)
    shown = ", ".join(repr(name[:80]) for name in listed[:limit])
    return shown if len(listed) <= limit else f"{shown} and {len(listed) - limit} more"


def try_each[T](
    names: Iterable[str], attempt: Callable[[str], T], faults: dict[str, str] | None = None
) -> dict[str, T]:
    """Goes on after bad input, which is noted in `faults`. Without those it is an error, once all are tried."""
    results, failed = {}, {} if faults is None else faults
    for name in names:
        try:
            results[name] = attempt(name)
        except InputError as error:
            failed[name] = str(error)
    if failed and faults is None:
        first, *others = failed
        raise InputError(failed[first] + (f" (also unusable: {quoted(others)})" if others else ""))
    return results


def missing_extra(package: str, extra: str) -> SetupError:
    # plr itself is installed in this interpreter, however it came there, so pip fetches only what the extra adds.
    command = shlex.join([sys.executable, "-m", "pip", "install", f"plr-service[{extra}]"])
    return SetupError(f"{package} is not installed; run: {command}")

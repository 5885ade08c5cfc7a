"""Going on after a bad file, so that one attempt names them all."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from plr.core.errors import InputError, quoted

T = TypeVar("T")


def try_each(names: Iterable[str], attempt: Callable[[str], T], faults: dict[str, str] | None = None) -> dict[str, T]:
    """What fails is noted in `faults`. Without that it is an error, once all are tried."""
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

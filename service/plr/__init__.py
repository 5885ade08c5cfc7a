"""Refines labels in time. `Refiner` runs a model in this process; `Client` calls a server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plr.core.errors import InputError, PlrError

if TYPE_CHECKING:
    from plr.client import Client
    from plr.refiner import Refiner
    from plr.schemas.tasks import Candidate

__all__ = ["Candidate", "Client", "InputError", "PlrError", "Refiner"]

_HOMES = {"Candidate": "plr.schemas.tasks", "Client": "plr.client", "Refiner": "plr.refiner"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command pays only for what it needs.
    if name not in _HOMES:
        raise AttributeError(f"module 'plr' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

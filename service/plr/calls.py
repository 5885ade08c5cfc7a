"""The three calls that `Refiner` and `Client` both have."""

from collections.abc import Iterable
from typing import Any

from plr.schemas.base import parse
from plr.schemas.inputs import GridOptions, InputOptions
from plr.schemas.records import Records, Timeline
from plr.schemas.tasks import Detect, Refine, Reply, Task


class TaskCalls:
    """The keywords are the fields of the HTTP request: the task's options, and `rate`, `offset` or `sample_rate`."""

    def refine(self, features: Any, candidates: Iterable[Any], **options: Any) -> Reply:
        """Tighten rough intervals: `Candidate`s, dicts of their fields, or (start, end, label) tuples."""
        return self._call(Refine, features, options | {"candidates": candidates})

    def detect(self, features: Any, **options: Any) -> Reply:
        """Label a video from scratch. The most confident segment comes first."""
        return self._call(Detect, features, options)

    def records(self, features: Any = None, **options: Any) -> Timeline:
        """One timeline without overlaps, from the model or from `posteriors`."""
        return self._call(Records, features, {name: value for name, value in options.items() if value is not None})

    def _call(self, kind: type[Task], features: Any, options: dict[str, Any]) -> Any:
        grid = parse(InputOptions, {name: options.pop(name, None) for name in GridOptions.model_fields})
        return self._run(parse(kind, options), features, grid)

    def _run(self, task: Task, features: Any, grid: InputOptions) -> Reply | Timeline:
        raise NotImplementedError

"""Refining a caller's candidates, with a model or without: evidence, tolerance, decision, layout, confidence."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.engine.pipeline import Encoded
from plr.engine.untrained import Opened, untrained_rough
from plr.refining.annotator import estimate, tolerance_for
from plr.refining.candidates import allowed_spans, unchanged, unusable
from plr.refining.posterior import Decided, decide
from plr.refining.rough import Rough
from plr.schemas.base import Interval
from plr.schemas.tasks import Candidate, Refine, RefinedSegment
from plr.schemas.tolerance import Tolerance


class _Split(NamedTuple):
    """A task's candidates, by whether they can be judged."""

    # Why each of those that cannot be judged cannot, by its index.
    faults: dict[int, str]
    fixed_s: FloatArray
    judged: list[Candidate]
    given_s: FloatArray
    labels: IntArray
    rough: Rough | None


def _split(video: Opened, task: Refine) -> _Split:
    known = video.pipeline.class_index if isinstance(video, Encoded) else None
    faults = unusable(task, known, (video.extent[0], video.end_s))
    judged = [candidate for index, candidate in enumerate(task.candidates) if index not in faults]
    spans_s = np.array([(candidate.start, candidate.end) for candidate in task.candidates]).reshape(-1, 2)
    given_s, names = np.delete(spans_s, list(faults), axis=0), [candidate.label or "" for candidate in judged]
    index = known or {name: number for number, name in enumerate(sorted(set(names)))}
    labels: IntArray = np.array([index.get(name, -1) for name in names], np.int64)
    rough = None
    if judged and isinstance(video, Encoded):
        labels = (rough := video.pipeline.rough(video, given_s, labels)).labels
    elif judged:
        rough = untrained_rough(video, video.inside(given_s), labels)
    return _Split(faults, spans_s[list(faults)], judged, given_s, labels, rough)


def rough_of(video: Opened, task: Refine) -> Rough | None:
    """All that a tolerance is worked out from. It does not hold on to the features."""
    return _split(video, task).rough


def refine(video: Opened, task: Refine) -> tuple[list[RefinedSegment], Tolerance]:
    """One segment for each candidate, in order, and the tolerance that gives them."""
    faults, fixed_s, judged, given_s, labels, rough = _split(video, task)
    if rough is None:
        return [unchanged(c, faults[i]) for i, c in enumerate(task.candidates)], estimate([], task.tolerance)
    # A row that is there twice is one segment, and both get its result.
    seen: dict[tuple[float, float, str | None], int] = {}
    first = np.array([seen.setdefault((one.start, one.end, one.label), index) for index, one in enumerate(judged)])
    if len(seen) < len(first):
        rough = replace(rough, members=first == np.arange(len(first)))
    reported, used = tolerance_for(rough, task.tolerance)
    wanted = Decided(given_s, np.zeros_like(given_s))
    if used.moves:
        wanted = video.pipeline.place(video, rough, used) if isinstance(video, Encoded) else decide(rough, used)
    wanted = Decided(wanted.spans[first], wanted.std[first])
    # No row shows the time after the last one, so edges there stay, as does a segment that starts there.
    last_s = video.extent[1]
    stays = ((given_s > last_s) & (given_s <= video.end_s)) | (given_s[:, :1] >= last_s) | (not used.moves)
    wanted_s = np.where(stays, given_s, video.kept_inside(wanted.spans, rough.spans))
    spans_s = allowed_spans(given_s, wanted_s, wanted.std, task.max_shift, fixed_s)

    scale = video.pipeline.spec.calibration.std_scale if isinstance(video, Encoded) else 1.0
    # An edge that stops short of where it belongs is wrong by that much more.
    std_s = np.hypot(scale * wanted.std, spans_s - wanted_s)
    if isinstance(video, Encoded):
        moved = video.pipeline.judged(video, given_s, Decided(spans_s, std_s), labels)
        # A class that was predicted at the given edges has been refined as that.
        named = np.array([candidate.label is not None for candidate in judged])
        moved = moved._replace(predicted=np.where(named, moved.predicted, labels))
        confidence = video.pipeline.spec.calibration.refined(moved.confidence_logits)
        segments = video.pipeline.segments([one.id for one in judged], moved, confidence, task.progress)
    else:
        segments = list(map(_without_model, judged, spans_s.tolist(), std_s.tolist()))
    refined = iter(segments)
    return [unchanged(c, faults[i]) if i in faults else next(refined) for i, c in enumerate(task.candidates)], reported


def _without_model(candidate: Candidate, span: list[float], std: list[float]) -> RefinedSegment:
    fields = dict(candidate) | {"start": span[0], "end": span[1], "start_std": std[0], "end_std": std[1]}
    return RefinedSegment(**fields, original=Interval(start=candidate.start, end=candidate.end))

"""A caller's options and posteriors in, a timeline out. None of it needs a model."""

from collections.abc import Sequence

import numpy as np

from plr.core.annotations import Segment
from plr.core.errors import InputError, quoted
from plr.core.names import BACKGROUND
from plr.inputs.signals.features import Trace
from plr.schemas.records import Policy, Record, Records, Scale, Timeline
from plr.schemas.replies import Interval
from plr.timeline.layer import SOURCE, Evidence, records_of
from plr.timeline.types import Posteriors, ScoredSpans


def policy_of(options: Records, fitted: Policy) -> Policy:
    source = SOURCE.changed(habits=fitted.habits)
    presets = {"fitted": fitted, "source": source, "source-relaxed": source.changed(top_k=0)}
    floor = {} if options.min_confidence is None else {"min_confidence": options.min_confidence}
    return presets[options.preset].changed(**options.policy | floor)


def given_evidence(scales: Sequence[Scale], columns: Sequence[str]) -> Evidence:
    """Without a background among `columns`, every step belongs to a record."""
    classes = [name for name in columns if name != BACKGROUND]
    order = [columns.index(name) if name in columns else -1 for name in (BACKGROUND, *classes)]
    posteriors = []
    for scale in sorted(scales, key=lambda scale: scale.seconds):
        if scale.values.shape[1] != len(columns):
            raise InputError(
                f"the posteriors have {scale.values.shape[1]} columns, not one for each of {quoted(columns, 10)}; "
                "name their classes in order, with background among them"
            )
        posteriors.append(Posteriors(np.pad(scale.values, ((0, 0), (0, 1)))[:, order], scale.grid))
    ends = [scale.grid.offset + (len(scale.values) - 1) * scale.hop + scale.seconds / 2 for scale in scales]
    check_length("the scales", ends, scales)
    return Evidence(classes, (0.0, max(ends)), lambda: posteriors)


def check_length(what: str, ends: Sequence[float], scales: Sequence[Scale]) -> None:
    if max(ends) - min(ends) > max(0.02 * max(ends), *(2 * (scale.seconds + scale.hop) for scale in scales)):
        raise InputError(f"{what} end at {min(ends):g} s and at {max(ends):g} s; check the hop and the rate")


def as_segments(records: ScoredSpans, classes: Sequence[str]) -> list[Segment]:
    return [Segment(start, end, classes[int(label)], score) for start, end, label, score in records.rows()]


def dropouts_of(trace: Trace | None) -> list[Interval]:
    return [Interval(start=start, end=end) for start, end in trace.dropouts.tolist()] if trace else []


def timeline(evidence: Evidence, policy: Policy, model: str | None = None) -> Timeline:
    records = [
        Record(start=start, end=end, label=evidence.classes[int(label)], confidence=confidence)
        for start, end, label, confidence in records_of(evidence, policy).rows()
    ]
    return Timeline(model=model, records=records, dropouts=dropouts_of(evidence.trace), duration=evidence.extent[1])

"""The temporal record layer (TRL): fuse, smooth, decode, then tidy the records. None of it needs a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from plr.core.annotations import Segment
from plr.core.arrays import FloatArray
from plr.core.errors import InputError, quoted
from plr.core.names import BACKGROUND
from plr.inputs.signals.features import Trace
from plr.schemas.base import Interval
from plr.schemas.records import Policy, Record, Records, Scale, Timeline
from plr.timeline import stages
from plr.timeline.decoders import best_timeline, decode_durations, order_scores, transition_matrix, viterbi
from plr.timeline.smoothing import Posteriors, fuse, moving_mean, moving_median, odd_width
from plr.timeline.stages import ScoredSpans

# The published constants, which suit three long bouts of sport in a recording.
SOURCE = Policy(
    mean_seconds=7,
    median_seconds=5,
    transitions=(0.97, 0.01, 0.05, 0.001),
    padding=1.5,
    merge_gap=60,
    edges="snap",
    min_duration=180,
    top_k=3,
    min_confidence=0.45,
)
_WIDEST_FILTER = 1001


@dataclass(frozen=True)
class Evidence:
    """All that is known of one recording. A decoder asks only for what it needs."""

    classes: Sequence[str]
    extent: tuple[float, float]
    # The shortest scale first.
    scales: Callable[[], Sequence[Posteriors]]
    trace: Trace | None = None
    # These two need a model. Detections come with the uncertainty of their edges.
    detections: Callable[[Policy], tuple[ScoredSpans, FloatArray]] | None = None
    refine: Callable[[ScoredSpans], ScoredSpans] | None = None


def decode_runs(scales: Sequence[Posteriors], classes: Sequence[str], policy: Policy) -> ScoredSpans:
    """The runs of each class, with their mean posterior."""
    values, grid = fuse(scales, policy.fusion)
    mean, median = (odd_width(seconds, grid.rate) for seconds in (policy.mean_seconds, policy.median_seconds))
    if (widest := max(mean, median)) > _WIDEST_FILTER:
        raise InputError(f"a filter spans {widest} steps, over {_WIDEST_FILTER}; lower mean_seconds or median_seconds")
    values = moving_median(moving_mean(values, mean), median)
    scores = np.log(values + 1e-10, dtype=np.float64)
    if policy.decoder == "viterbi":
        firsts, states = viterbi(scores, np.log(transition_matrix(scores.shape[1], *policy.transitions)))
    else:
        firsts, states = decode_durations(scores, grid.rate, policy.habits, classes, policy.evidence)
    steps = np.column_stack([firsts, np.append(firsts[1:], len(values))])
    means = np.add.reduceat(values, firsts, dtype=np.float64)[np.arange(len(states)), states] / np.diff(steps)[:, 0]
    padding = 0.5 if policy.padding is None else policy.padding * grid.rate
    spans = grid.to_seconds(steps + np.array([-padding, padding - 1]))
    return ScoredSpans(spans, states - 1, means.clip(max=1)).take(states > 0)


def records_of(evidence: Evidence, policy: Policy) -> ScoredSpans:
    """In order of time, and without overlaps."""
    if policy.decoder != "detections":
        records = decode_runs(evidence.scales(), evidence.classes, policy)
    elif evidence.detections:
        order = policy.order * order_scores(policy.habits, evidence.classes)
        records = best_timeline(*evidence.detections(policy), order, policy.min_confidence)
    else:
        raise InputError("posteriors have no detections; choose the decoder durations or viterbi")
    records = stages.merge_gaps(records.within(evidence.extent), policy.merge_gap)
    if policy.edges == "snap" and evidence.trace:
        records = stages.snap(records, evidence.trace.magnitude, evidence.trace.grid, policy.snap_seconds)
    records = stages.resolve_overlaps(records)
    if policy.edges == "refine":
        if evidence.refine is None:
            raise InputError("refining edges needs the recording, and a model that knows every class; give those")
        records = evidence.refine(records)
    if evidence.trace and len(dropouts := evidence.trace.dropouts):
        records = stages.cut_out(records, dropouts[np.diff(dropouts)[:, 0] > policy.max_dropout])
    records = stages.top_k(records.take(np.diff(records.spans)[:, 0] >= policy.min_duration), policy.top_k)
    return records.take(records.confidence >= policy.min_confidence)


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
    segments = as_segments(records_of(evidence, policy), evidence.classes)
    records = [Record(start=s.start, end=s.end, label=s.label, confidence=s.score) for s in segments]
    return Timeline(model=model, records=records, dropouts=dropouts_of(evidence.trace), duration=evidence.extent[1])

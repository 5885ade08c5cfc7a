"""Choosing a policy on labelled recordings that the classifier has not trained on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from plr.core.annotations import Segment, Video
from plr.metrics.scores import Counts, score_records
from plr.schemas.records import Fusion, Policy
from plr.timeline.decoders import learn_class_priors
from plr.timeline.layer import SOURCE, Evidence, as_segments, records_of

# The values to try for each field of a policy.
_FieldValues = Mapping[str, Sequence[Any]]
_FLOORS = (0.0, 0.3, 0.45, 0.6)


class Labelled(NamedTuple):
    evidence: Evidence
    truth: Sequence[Segment]


def score_policy(recordings: Sequence[Labelled], policy: Policy) -> Counts:
    found = (as_segments(records_of(evidence, policy), evidence.classes) for evidence, _ in recordings)
    truth = {str(index): Video(recording.truth) for index, recording in enumerate(recordings)}
    return score_records(truth, dict(zip(truth, map(Video, found), strict=True))).total


def fit_policy(recordings: Sequence[Labelled], start: Policy, choices: _FieldValues) -> Policy:
    """One field at a time. The fewer the segments, the more a change must gain, so a few cannot mislead it."""
    margin = 0.1 / math.sqrt(max(sum(len(recording.truth) for recording in recordings), 1))

    def merit(policy: Policy) -> float:
        counts = score_policy(recordings, policy)
        return counts.f1 * (1 + counts.matched_iou) / 2

    policy, best = start, merit(start)
    for _ in range(3):
        before = policy
        for name, values in choices.items():
            others = [policy.changed(**{name: value}) for value in values if value != getattr(policy, name)]
            if (merits := list(map(merit, others))) and max(merits) > best + margin:
                policy, best = others[int(np.argmax(merits))], max(merits)
        if policy is before:
            break
    return policy


def fit_posterior_policy(recordings: Sequence[Labelled]) -> Policy:
    """For posteriors: the better of the two decoders, each fitted."""
    priors = learn_class_priors(recording.truth for recording in recordings)
    starts = Policy(decoder="durations", habits=priors), Policy()
    fitted = (fit_policy(recordings, start, values_to_try(start, recordings)) for start in starts)
    return max(fitted, key=lambda policy: score_policy(recordings, policy).f1)


def values_to_try(policy: Policy, recordings: Sequence[Labelled]) -> _FieldValues:
    """For its decoder. Top-K is never among them, and no limit on length can pass the labels' own."""
    if policy.decoder == "detections":
        return {"order": (0.0, 0.75, 1.5), "min_confidence": (0.2, 0.3, 0.4, 0.5)}
    scales = recordings[0].evidence.scales()
    hop = 1 / scales[0].grid.rate
    widths = [steps * hop for steps in (0, 3, 5, 7, 15) if steps * hop <= 600]
    shared = {"fusion": get_args(Fusion) if len(scales) > 1 else (), "mean_seconds": widths, "min_confidence": _FLOORS}
    if policy.decoder == "durations":
        return {"evidence": (0.25, 0.5, 1.0, 2.0, 4.0), **shared}
    shortest = min((s.end - s.start for recording in recordings for s in recording.truth), default=0.0)
    changes = [SOURCE.transitions, *((1 - c, c, c, c / 2) for c in (0.3, 0.1, 0.03, 0.01, 0.001))]
    return {
        "transitions": changes,
        **shared,
        "median_seconds": widths,
        "min_duration": [round(share * shortest, 3) for share in (0, 0.5, 1)],
        "merge_gap": [round(share * shortest, 3) for share in (0, 0.5, 1, 2)],
    }

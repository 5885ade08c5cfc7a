"""Cleaning with features: networks learn from the labels, find the issues, and place the edges as if those were mended.

There is one round. A second one, which learnt from the first's result, began to confirm itself and gained nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plr.consensus.habits import chance_of
from plr.consensus.merge import Consensus
from plr.core.annotations import Segment, spans_of
from plr.core.arrays import logit
from plr.core.errors import quoted
from plr.core.issues import Issue
from plr.core.progress import counted
from plr.core.segments import RIGHT_TIOU, tiou
from plr.refining.posterior import Decided
from plr.refining.rough import Rough
from plr_train.cleaning.faults import LEAST_CHANCE, find_faults
from plr_train.cleaning.judges import Judges
from plr_train.cleaning.results import Findings, Placed, by_video
from plr_train.cleaning.timelines import Sources, Timeline, placed_of, refine_untrained, refined_edges
from plr_train.data.dataset import Dataset
from plr_train.data.videos import LabelledVideo, segment_count
from plr_train.options import Options

# Recordings and segments: with fewer than the first nothing is learnt, and with fewer than the second nothing applied.
_TO_LEARN, _TO_APPLY = (2, 20), (4, 100)
# A class is judged only if every network has learnt from this many of its segments.
_TO_KNOW_A_CLASS = 3
# A segment that is probably spurious has no edges to find, and gives way to those that have.
_GIVES_WAY = 1e3
# Beside people's votes: the chance at which the features say nothing, the least and most that they add to the log
# odds, and what each person adds who sees no fault.
_NEUTRAL_CHANCE, _FEATURES_SAY, _ONE_VOTE = 0.05, (-2.0, 3.0), -2.2


def judge(dataset: Dataset, consensus: Consensus, sources: Sources, options: Options, runs: Path) -> Findings:
    refined, untrained = refine_untrained(dataset, sources)
    recordings, segments = sum(len(video.labels) > 0 for video in dataset.videos), segment_count(dataset.videos)
    amount = f"{segments} segments in {recordings} recordings are too few"
    if recordings < _TO_LEARN[0] or segments < _TO_LEARN[1]:
        needs = "that takes {1} in {0}".format(*_TO_LEARN)
        caution = f"{amount} to learn from ({needs}), so the features showed no issues, and edges had no model."
        return replace(untrained, issues=consensus.issues, cautions=[caution])

    judges, cautions = Judges(refined, options, runs), []
    issues = find_faults(dataset.videos, dataset.classes, judges.read)
    if rare := {dataset.classes[index] for index in np.flatnonzero(judges.support < _TO_KNOW_A_CLASS).tolist()}:
        issues = [issue for issue in issues if rare.isdisjoint({issue.segment.label or "", issue.label})]
        cautions.append(
            f"Too few recordings show {quoted(sorted(rare))} to judge those segments, so they have no issues."
        )
    issues = list(_with_votes(issues, consensus))
    if recordings < _TO_APPLY[0] or segments < _TO_APPLY[1]:
        issues = [replace(issue, chance=issue.chance / 2) for issue in issues]
        needs = "that takes {1} in {0}".format(*_TO_APPLY)
        cautions.append(f"{amount} to be sure of an issue ({needs}), so the chances are halved and none is applied.")
    return replace(_place_edges(dataset, sources, judges, issues), cautions=cautions)


def _with_votes(issues: Sequence[Issue], consensus: Consensus) -> Iterator[Issue]:
    """Where several people looked, the features can tip a close vote, but never outweigh people who all agree."""
    found, voted = by_video(issues), by_video(consensus.issues)
    for name, people in consensus.labellers.items():
        if len(people) == 1:
            yield from found.get(name, ())
            continue
        left = list(found.get(name, ()))
        for vote in voted.get(name, ()):
            same = next((issue for issue in left if _is_same(issue, vote)), None)
            left = [issue for issue in left if issue is not same]
            yield _weighed(vote, float(logit(np.array(vote.chance))), same.chance if same else LEAST_CHANCE)
        unanimous = (_weighed(issue, _ONE_VOTE * len(people), issue.chance) for issue in left)
        yield from (issue for issue in unanimous if issue.chance >= LEAST_CHANCE)


def _is_same(one: Issue, other: Issue) -> bool:
    alike = one.kind == other.kind and one.label == other.label and one.segment.label == other.segment.label
    return alike and bool(tiou(*spans_of([one.segment, other.segment])) > RIGHT_TIOU)


def _weighed(issue: Issue, log_odds: float, by_features: float) -> Issue:
    said = np.diff(logit(np.array([_NEUTRAL_CHANCE, by_features]))).clip(*_FEATURES_SAY)
    return replace(issue, chance=float(chance_of(log_odds + said)[0]))


def _place_edges(dataset: Dataset, sources: Sources, judges: Judges, issues: Sequence[Issue]) -> Findings:
    likely, placed = by_video([issue for issue in issues if issue.likely]), dict[int, Placed]()
    mended = {video.name: _mended(video, dataset.classes, likely.get(video.name, ())) for video in dataset.videos}
    roughs, judged = dict[str, Rough](), dict[str, Rough]()
    for video in counted("refining", dataset.videos):
        _, timeline, real = mended[video.name]
        if len(given := np.flatnonzero(real[: len(video.labels)])):
            roughs[video.name] = replace(judges.rough(video, timeline), members=real)
            judged[video.name] = roughs[video.name].take(given)
    tolerances = sources.tolerances(judged)
    for video in dataset.videos:
        segments, timeline, real = mended[name := video.name]
        spans_s, std_s = timeline.spans, np.zeros_like(timeline.spans)
        if name in roughs:
            spans_s, std_s = refined_edges(roughs[name], judged[name], tolerances[sources.of_video[name]], video.extent)
        spans_s[~real], std_s[~real] = timeline.spans[~real], _GIVES_WAY * std_s.any()
        placed |= placed_of(segments, Decided(spans_s, std_s))
    return Findings(placed, issues, tolerances)


def _mended(
    video: LabelledVideo, classes: Sequence[str], issues: Sequence[Issue]
) -> tuple[list[Segment], Timeline, NDArray[np.bool_]]:
    """Its segments and then the missing ones -> also these with their likely classes, and whether each is real"""
    added = [issue.segment for issue in issues if issue.kind == "missing" and (issue.segment.label or "") in classes]
    labels = np.array([classes.index(segment.label or "") for segment in added], np.int64)
    timeline, segments = Timeline.of(video).plus(Timeline(spans_of(added), labels)), [*video.given, *added]
    place, real = {id(segment): index for index, segment in enumerate(segments)}, np.ones(len(segments), np.bool_)
    for issue in (issue for issue in issues if id(issue.segment) in place):
        if issue.kind == "spurious":
            real[place[id(issue.segment)]] = False
        elif issue.label in classes:
            timeline.labels[place[id(issue.segment)]] = classes.index(issue.label)
    return segments, timeline, real

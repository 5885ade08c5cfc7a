"""Finding wrong classes, spurious and missing segments, and ones to split or to merge."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Segment
from plr.core.arrays import FloatArray
from plr.core.issues import Issue, Kind
from plr.core.progress import counted
from plr.core.segments import RIGHT_TIOU, overlapping_pairs
from plr_train.cleaning.chances import Mixture, fit_among_many, fit_class_weights, fit_mixture
from plr_train.cleaning.cues import Candidates, Scene, near_pairs
from plr_train.cleaning.customs import Customs
from plr_train.cleaning.reading import Reading
from plr_train.cleaning.timelines import Timeline
from plr_train.data.videos import LabelledVideo, segment_count

# Chances are learnt from recordings with about this many segments in all, and this many planted faults of each kind.
_SAMPLED_SEGMENTS, _PLANTED = 3000, 700
# At most this share of a recording's segments is spoiled in one copy, so that most neighbours stay as they are.
_SPOILED_AT_ONCE, _MOST_COPIES = 0.15, 8
LEAST_CHANCE = 0.001
_OF_SEGMENTS: tuple[Kind, ...] = ("wrong-class", "spurious", "split")


class _Found(NamedTuple):
    segments: Candidates
    missing: Candidates
    pairs: Candidates


def find_faults(
    videos: Sequence[LabelledVideo], classes: Sequence[str], read: Callable[[LabelledVideo], Reading]
) -> list[Issue]:
    """`read` gives what networks that have not trained on a video make of it. One video is held at a time."""
    customs = Customs(map(Timeline.of, videos), len(classes))

    def scene(video: LabelledVideo) -> Scene:
        return Scene(Timeline.of(video), read(video), customs.without(Timeline.of(video)))

    labelled = [video for video in videos if len(video.labels)]
    sample = labelled[:: math.ceil(segment_count(videos) / _SAMPLED_SEGMENTS)]
    by_class = np.concatenate([scene(video).class_cues() for video in sample])
    class_weights = fit_class_weights(by_class, np.concatenate([video.labels for video in sample]))

    found, planted, rng = dict[str, _Found](), defaultdict[Kind, list[FloatArray]](list), np.random.default_rng(0)
    copies = min(math.ceil(_PLANTED / _SPOILED_AT_ONCE / len(by_class)), _MOST_COPIES)
    sampled = {video.name for video in sample}
    for video in counted("looking for faults", videos):
        own = scene(video)
        found[video.name] = _Found(own.segments(class_weights), own.missing(class_weights), own.pairs())
        for _ in range(copies * (video.name in sampled)):
            for kind, cues in _plant(own, class_weights, video.extent, rng):
                planted[kind].append(cues)

    real = [
        np.concatenate([part.cues for part in parts]) for parts in zip(*(found[v.name] for v in sample), strict=True)
    ]

    def faults(kind: Kind, like: FloatArray) -> FloatArray:
        return np.concatenate([like[:0], *planted[kind]])

    mixtures = (
        fit_mixture(real[0], [faults(kind, real[0]) for kind in _OF_SEGMENTS], len(by_class)),
        fit_among_many(real[1], faults("missing", real[1]), len(by_class)),
        fit_mixture(real[2], [faults("merge", real[2])], len(by_class)),
    )
    return [issue for video in videos for issue in _issues(video, classes, found[video.name], *mixtures)]


def _plant(
    scene: Scene, class_weights: FloatArray, extent: tuple[float, float], rng: np.random.Generator
) -> Iterator[tuple[Kind, FloatArray]]:
    """Each kind of fault in a copy of its own -> the cues of the candidates that are those faults"""
    (spans, labels), classes = scene.timeline, scene.customs.classes
    chosen = rng.random(len(labels)) < _SPOILED_AT_ONCE
    if not (count := int(chosen.sum())):
        return
    some, rest = scene.timeline.take(np.flatnonzero(chosen)), scene.timeline.take(np.flatnonzero(~chosen))

    def last_ones(others: Timeline, added: Timeline) -> FloatArray:
        return scene._replace(timeline=others.plus(added)).segments(class_weights).cues[len(others.labels) :]

    if classes > 1:
        # Half are slips to any class, and half mistakes for one that the networks too find alike.
        noise = (
            rng.gumbel(size=(count, classes))
            + 0.5 * rng.integers(2, size=(count, 1)) * scene.class_cues()[chosen, :, 0]
        )
        noise[np.arange(count), some.labels] = -np.inf
        yield "wrong-class", last_ones(rest, some._replace(labels=noise.argmax(axis=1)))

    # Anywhere, of any class, and as long as a real one or shorter.
    lengths = np.minimum(np.diff(some.spans) * np.exp(rng.uniform(-1.2, 0.2, (count, 1))), extent[1] - extent[0])
    thrown = extent[0] + rng.random((count, 1)) * (extent[1] - extent[0] - lengths) + lengths * np.array([0, 1])
    names = np.where(rng.random(count) < 0.5, rng.permutation(some.labels), rng.integers(classes, size=count))
    yield "spurious", last_ones(scene.timeline, Timeline(thrown, names))[~_matched(thrown, spans)]

    candidates = scene._replace(timeline=rest).missing(class_weights)
    yield "missing", candidates.cues[_matched(candidates.spans, some.spans)]

    cuts = some.spans[:, 0] + np.diff(some.spans)[:, 0] * rng.uniform(0.3, 0.7, count)
    halves = np.vstack([np.column_stack([some.spans[:, 0], cuts]), np.column_stack([cuts, some.spans[:, 1]])])
    candidates = scene._replace(timeline=rest.plus(Timeline(halves, np.tile(some.labels, 2)))).pairs()
    first, second = candidates.segments.T
    yield "merge", candidates.cues[(first >= len(rest.labels)) & (second == first + count)]

    pairs = near_pairs(scene.timeline)
    if len(pairs := pairs[chosen[pairs[:, 0]] & ~chosen[pairs[:, 1]]]):
        joined = Timeline(np.column_stack([spans[pairs[:, 0], 0], spans[pairs[:, 1], 1]]), labels[pairs[:, 0]])
        yield "split", last_ones(scene.timeline.take(np.setdiff1d(np.arange(len(labels)), pairs)), joined)


def _matched(spans: FloatArray, others: FloatArray) -> NDArray[np.bool_]:
    best = np.zeros(len(spans))
    for own, _, overlap in overlapping_pairs(spans, others):
        np.maximum.at(best, own, overlap)
    return best > RIGHT_TIOU


def _issues(video: LabelledVideo, classes: Sequence[str], found: _Found, *mixtures: Mixture) -> Iterator[Issue]:
    """A segment has at most one issue of its own, the likeliest."""
    segments, missing, pairs = found
    of_segments, of_missing, of_pairs = (
        mixture.chances(own.cues) for mixture, own in zip(mixtures, found, strict=True)
    )
    for index in np.flatnonzero(of_segments.max(axis=1) >= LEAST_CHANCE).tolist():
        kind, chance = _OF_SEGMENTS[of_segments[index].argmax()], float(of_segments[index].max())
        label = classes[segments.labels[index]] if kind == "wrong-class" else None
        at = float(segments.at[index]) if kind == "split" else None
        yield Issue(video.name, kind, chance, video.given[index], label, at)
    for index in np.flatnonzero(of_missing >= LEAST_CHANCE).tolist():
        start, end = missing.spans[index].round(3).tolist()
        segment = Segment(start, end, classes[missing.labels[index]] or None)
        yield Issue(video.name, "missing", float(of_missing[index, 0]), segment)
    for index in np.flatnonzero(of_pairs >= LEAST_CHANCE).tolist():
        first, second = (video.given[place] for place in pairs.segments[index])
        yield Issue(video.name, "merge", float(of_pairs[index, 0]), first, other=second)

"""A recording's labels as arrays, and refining the edges of many recordings at once."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plr.consensus.merge import Consensus
from plr.core.annotations import Annotations, Segment, spans_of
from plr.core.arrays import FloatArray, IntArray
from plr.core.progress import counted
from plr.engine.untrained import open_untrained, untrained_rough
from plr.refining.annotator import estimate, tolerance_for
from plr.refining.posterior import Decided, decide
from plr.refining.rough import BINS, EdgeEvidence, Rough
from plr.schemas.tolerance import Told, Tolerance
from plr_train.cleaning.results import Findings, Placed
from plr_train.data.dataset import Dataset
from plr_train.data.videos import LabelledVideo

# Stands in for a person's name where a recording's labels are merged from several people's.
SEVERAL_PEOPLE = "the consensus"


class Timeline(NamedTuple):
    spans: FloatArray  # [N, 2], in seconds
    labels: IntArray

    @classmethod
    def of(cls, video: LabelledVideo) -> "Timeline":
        return cls(video.grid.to_seconds(video.spans), video.labels)

    def take(self, which: IntArray) -> "Timeline":
        return Timeline(self.spans[which], self.labels[which])

    def plus(self, other: "Timeline") -> "Timeline":
        return Timeline(*map(np.concatenate, zip(self, other, strict=True)))


class Sources(NamedTuple):
    """Whose work each video's labels are, as each person has an error of their own; and what is known of that."""

    of_video: Mapping[str, str]
    told: Mapping[str, Told]

    @classmethod
    def of(cls, consensus: Consensus, told: Told) -> "Sources":
        of_video = {name: who[0] if len(who) == 1 else SEVERAL_PEOPLE for name, who in consensus.labellers.items()}
        known = dict.fromkeys(of_video.values(), told)
        return cls(of_video, known | ({SEVERAL_PEOPLE: consensus.error or 0} if told == "auto" else {}))

    def tolerances(self, roughs: Mapping[str, Rough]) -> dict[str, Tolerance]:
        by_source = defaultdict(list)
        for name, rough in roughs.items():
            by_source[self.of_video[name]].append(rough)
        return {source: estimate(own, self.told[source]) for source, own in by_source.items()}


def refined_edges(rough: Rough, judged: Rough, tolerance: Tolerance, extent: tuple[float, float]) -> Decided:
    """`judged` is the part of `rough` that the tolerance was worked out from."""
    if not (used := tolerance_for(judged, tolerance)[1]).moves:
        return Decided(rough.spans, np.zeros_like(rough.spans))
    spans_s, std_s = decide(rough, used)
    spans_s = spans_s.clip(*extent)
    return Decided(np.where(np.diff(spans_s) > 0, spans_s, rough.spans), std_s)


def refine_untrained(dataset: Dataset, sources: Sources) -> tuple[Dataset, Findings]:
    """As `plr refine` does with no model -> also the dataset with those labels, and how far off they still are

    A consensus is better than untrained cues are, and stays.
    """
    roughs = {}
    for video in counted("checking the labels", dataset.videos):
        if len(video.labels) and sources.of_video[video.name] != SEVERAL_PEOPLE:
            opened, given = open_untrained(video.read(), video.grid), Timeline.of(video)
            roughs[video.name] = untrained_rough(opened, opened.inside(given.spans), given.labels)
    tolerances, videos, placed, shares = sources.tolerances(roughs), [], dict[int, Placed](), []
    for video in dataset.videos:
        found = Decided(Timeline.of(video).spans, np.zeros_like(video.spans))
        if rough := roughs.get(video.name):
            found = refined_edges(rough, rough, tolerances[sources.of_video[video.name]], video.extent)
        placed |= placed_of(video.given, found)
        videos.append(replace(video, spans=video.grid.to_rows(found.spans)) if found.std.any() else video)
        shares.append((found.std / np.maximum(np.diff(found.spans), 1e-9)).ravel())
    if any(share.any() for share in shares):
        digest = hashlib.sha256(b"".join([dataset.digest.encode(), *(video.spans.tobytes() for video in videos)]))
        error = round(float(np.median(np.concatenate(shares))), 3)
        dataset = replace(dataset, videos=videos, digest=digest.hexdigest(), label_error=error)
    return dataset, Findings(placed, tolerances=tolerances)


def refine_by_spacing(videos: Annotations, consensus: Consensus, sources: Sources) -> Findings:
    """With no features, neighbours and usual lengths are all that says where one person's edges belong."""
    roughs, placed = {}, dict[int, Placed]()
    for name, video in videos.items():
        if video.segments and sources.of_video[name] != SEVERAL_PEOPLE:
            spans_s = spans_of(video.segments)
            labels = np.unique([s.label or "" for s in video.segments], return_inverse=True)[1]
            unknown = np.tile([0, np.inf], (len(labels), 1))
            evidence = EdgeEvidence(spans_s, np.zeros((len(labels), 2, BINS)), unknown, np.ones_like(spans_s), None)
            roughs[name] = Rough(spans_s, labels, evidence)
    tolerances = sources.tolerances(roughs)
    for name, rough in roughs.items():
        extent = min(0.0, float(rough.spans.min())), max(videos[name].duration or 0, float(rough.spans.max()))
        placed |= placed_of(
            videos[name].segments or (), refined_edges(rough, rough, tolerances[sources.of_video[name]], extent)
        )
    alone = (
        f"Without --features, no issue can be found in the {len(roughs):,} recordings that only one person labelled."
    )
    return Findings(placed, consensus.issues, tolerances, [alone] if roughs else [])


def placed_of(segments: Sequence[Segment], found: Decided) -> dict[int, Placed]:
    return dict(zip(map(id, segments), map(Placed, found.spans.tolist(), found.std.tolist()), strict=True))

"""Several people's labels -> their consensus, what they disagree on, and how each of them labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from plr.consensus.events import Events, find_events
from plr.consensus.habits import MEDIAN_IN_SPREADS, Habits, Votes, agreed_edges, chance_of, fit_habits
from plr.core.annotations import Annotations, People, Segment, Video, moved_to, spans_of
from plr.core.arrays import FloatArray, IntArray
from plr.core.issues import Issue
from plr.core.progress import counted
from plr.core.segments import RIGHT_TIOU, overlapping_pairs
from plr.metrics.scores import Counts, score_records
from plr.refining.layout import keep_layout
from plr.refining.rough import TOUCHING_SECONDS
from plr.schemas.tolerance import Tolerance

# The field of a merged segment that says how many had it, as in "2 of 3".
AGREED = "agreed"
_PEOPLES_TAILS = 0.3


class Person(NamedTuple):
    """The last five are None for somebody who shares no recording with anybody."""

    name: str
    recordings: int
    segments: int
    late_start_s: float | None = None
    late_end_s: float | None = None
    scatter_s: float | None = None
    # With each of the others in turn: the F1 of their segments, and the mean tIoU of those that match.
    agreement: float | None = None
    tiou: float | None = None


@dataclass(frozen=True)
class Consensus:
    videos: Annotations
    people: list[Person]
    # Who labelled each labelled video.
    labellers: dict[str, tuple[str, ...]]
    # Where the votes were not all alike.
    issues: list[Issue] = field(default_factory=list)
    # How far off the edges still are in the videos that several labelled.
    error: Tolerance | None = None


class _Shared(NamedTuple):
    """One class in a video that several labelled."""

    label: str | None
    people: IntArray
    # Each person's own spans, and the events that they make once habits are undone.
    given: list[FloatArray]
    kept: Events
    outvoted: Events

    def given_edges(self, events: Events) -> FloatArray:
        edges = np.full_like(events.edges, np.nan)
        for person, own in enumerate(self.given):
            rows, sides = np.nonzero(~np.isnan(events.edges[:, person]))
            edges[rows, person, sides] = own[events.segments[rows, person, sides], sides]
        return edges


def merge(people: People) -> Consensus:
    """A video that only one person labelled keeps their segments, in order, less their habit if others show it."""
    names, versions, videos = list(people), defaultdict[str, dict[int, Video]](dict), Annotations()
    for number, own in enumerate(people.values()):
        for name, video in own.items():
            known = videos.setdefault(name, video)
            facts = {fact: getattr(known, fact) or getattr(video, fact) for fact in ("subset", "duration", "fps")}
            videos[name] = replace(video if known.segments is None else known, **facts)
            if video.segments is not None:
                versions[name][number] = video
    labellers = {name: tuple(names[number] for number in own) for name, own in versions.items()}
    several, habits = {name: own for name, own in versions.items() if len(own) > 1}, Habits.alike(len(names))
    if not several:
        return Consensus(videos, _describe(people, {}, habits), labellers)

    # Segments match better once habits are undone, which then show better.
    for _ in range(2):
        votes = _votes([part for own in several.values() for part in _match(own, habits)])
        habits = fit_habits(votes, len(names))
    issues: list[Issue] = []
    for name in counted("merging", versions):
        if name in several:
            segments, found = _agree(name, list(_match(several[name], habits)), habits)
            # What a tool's file held besides belongs to one person.
            videos[name] = replace(videos[name], segments=segments + _odd_ones(several[name]), origin=None)
            issues += found
        else:
            videos[name] = _without_habit(videos[name], next(iter(versions[name])), habits)
    return Consensus(videos, _describe(people, several, habits), labellers, issues, _remaining_error(votes, habits))


def _odd_ones(versions: dict[int, Video]) -> list[Segment]:
    """Those with no length cannot be matched, and are passed on for whatever reads them to refuse or to mark."""
    return [segment for video in versions.values() for segment in video.segments or () if segment.end <= segment.start]


def _match(versions: dict[int, Video], habits: Habits) -> Iterator[_Shared]:
    people, by_class = np.array(list(versions)), defaultdict[str | None, list[list[Segment]]]()
    for place, video in enumerate(versions.values()):
        for segment in video.segments or ():
            if segment.end > segment.start:
                by_class.setdefault(segment.label, [[] for _ in people])[place].append(segment)
    for label in sorted(by_class, key=str):
        given = list(map(spans_of, by_class[label]))
        plain = list(map(habits.undone, versions, given))
        yield _Shared(label, people, given, *find_events(plain, habits.vote_weights[people]))


def _votes(parts: Sequence[_Shared]) -> Votes:
    columns, first = [Votes(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty((0, 2)))], 0
    for part in parts:
        for events in (part.kept, part.outvoted):
            numbers = np.arange(first, first := first + len(events.edges))
            who, edges = np.tile(part.people, len(numbers)), part.given_edges(events).reshape(-1, 2)
            columns.append(Votes(numbers.repeat(len(part.people)), who, events.voters.ravel(), edges))
    return Votes._make(map(np.concatenate, zip(*columns, strict=True)))


class _Agreed(NamedTuple):
    segment: Segment
    chance: float
    kept: bool
    voters: FloatArray  # [people]
    given: FloatArray  # [people, 2]


def _agree(video: str, parts: Sequence[_Shared], habits: Habits) -> tuple[list[Segment], list[Issue]]:
    found: list[_Agreed] = []
    doubts: list[tuple[int, float, float | None]] = []
    for part in parts:
        own = habits.take(part.people)
        for events in (part.kept, part.outvoted):
            if not len(events.edges):
                continue
            spans, chances = agreed_edges(events.edges, events.voters, own.scatter_s), _chances(events.voters, 1, own)
            given = part.given_edges(events)
            # Undoing habits must not lead out of the recording.
            spans = spans.clip(min(float(np.nanmin(given)), 0.0), float(np.nanmax(given)))
            if events is part.kept:
                doubts += [(len(found) + event, chance, at) for event, chance, at in _cuts(part, own)]
            for span, chance, voters, edges in zip(spans.round(6).tolist(), chances, events.voters, given, strict=True):
                extra = {AGREED: f"{voters.sum():.0f} of {len(voters)}"}
                kept = events is part.kept and span[1] > span[0]
                found.append(
                    _Agreed(Segment(span[0], span[1], part.label, None, extra), float(chance), kept, voters, edges)
                )
    rivals = _settle_classes(found)
    order = sorted((i for i, each in enumerate(found) if each.kept), key=lambda i: _middle(found[i].segment))
    for one, other in pairwise(order):
        found[one], found[other] = _meeting(found[one], found[other])

    issues = []
    for index, (segment, chance, kept, voters, _) in enumerate(found):
        if index in rivals:
            rival = found[rivals[index]]
            issues.append(Issue(video, "wrong-class", min(rival.chance, 0.5), segment, rival.segment.label))
        elif kept and not voters.all():
            issues.append(Issue(video, "spurious", min(1 - chance, 0.5), segment))
        elif not kept and index not in rivals.values() and segment.end > segment.start:
            issues.append(Issue(video, "missing", min(chance, 0.5), segment))
    for one, chance, at in doubts:
        if found[one].kept and at is not None:
            issues.append(Issue(video, "split", chance, found[one].segment, at=at))
        elif found[one].kept and found[one + 1].kept:
            issues.append(Issue(video, "merge", chance, found[one].segment, other=found[one + 1].segment))
    return [found[index].segment for index in order], issues


def _middle(segment: Segment) -> float:
    return (segment.start + segment.end) / 2


def _chances(says_so: FloatArray, has_a_say: FloatArray | int, habits: Habits) -> FloatArray:
    """[N, people] -> [N]"""
    return chance_of((has_a_say * (2 * says_so - 1)) @ habits.vote_weights)


def _cuts(part: _Shared, habits: Habits) -> Iterator[tuple[int, float, float | None]]:
    """Events that somebody drew as several, with the time of the cut; and those drawn as one with the next."""
    first, last = part.kept.segments.transpose(2, 0, 1)
    chances = _chances((first != last) * 1.0, part.kept.voters, habits)
    for event in np.flatnonzero((first != last).any(axis=1)).tolist():
        person = int((first != last)[event].argmax())
        yield event, min(float(chances[event]), 0.5), float(part.given[person][first[event, person], 1])
    as_one = (last[:-1] == first[1:]) & (first[1:] >= 0)
    chances = _chances(as_one * 1.0, part.kept.voters[:-1] * part.kept.voters[1:], habits)
    for event in np.flatnonzero(as_one.any(axis=1)).tolist():
        yield event, min(float(chances[event]), 0.5), None


def _settle_classes(found: list[_Agreed]) -> dict[int, int]:
    """Where different people gave one stretch different classes, the likeliest stays -> its rival, by their indices"""
    spans, rivals = spans_of([each.segment for each in found]), dict[int, int]()
    pairs = [
        (one, other)
        for ones, others, overlaps in overlapping_pairs(spans, spans)
        for one, other in zip(ones[overlaps > RIGHT_TIOU].tolist(), others[overlaps > RIGHT_TIOU].tolist(), strict=True)
        if not found[one].voters @ found[other].voters and found[one].segment.label != found[other].segment.label
    ]
    beaten: set[int] = set()
    for one, other in sorted(pairs, key=lambda pair: (-round(found[pair[0]].chance, 9), pair)):
        # Those who gave another class still say that something happens.
        enough = found[one].kept or 2 * (found[one].voters + found[other].voters).sum() >= len(found[one].voters)
        if enough and not beaten & {one, other} and other not in rivals:
            found[one], found[other] = found[one]._replace(kept=True), found[other]._replace(kept=False)
            rivals.setdefault(one, other)
            beaten.add(other)
    return rivals


def _meeting(one: _Agreed, other: _Agreed) -> tuple[_Agreed, _Agreed]:
    """Neighbours touch if most people drew them so, and do not overlap unless most did."""
    gaps = other.given[:, 0] - one.given[:, 1]
    gaps, first, second = gaps[~np.isnan(gaps)], one.segment, other.segment
    touching, overlapping = (
        2 * some.sum() > len(gaps) for some in (abs(gaps) <= TOUCHING_SECONDS, gaps < -TOUCHING_SECONDS)
    )
    at = round((first.end + second.start) / 2, 6)
    if (touching or (first.end > second.start and not overlapping)) and _middle(first) < at < _middle(second):
        return one._replace(segment=replace(first, end=at)), other._replace(segment=replace(second, start=at))
    return one, other


def _without_habit(video: Video, person: int, habits: Habits) -> Video:
    if not video.segments or not habits.late_s[person].any():
        return video
    given = spans_of(video.segments)
    first, last = min(float(given.min()), 0.0), max(float(given.max()), video.duration or 0.0)
    plain = habits.undone(person, given).clip(first, last)
    moved = zip(video.segments, keep_layout(given, plain.round(6), np.ones_like(given)).tolist(), strict=True)
    return replace(video, segments=[moved_to(segment, *span) for segment, span in moved])


def _remaining_error(votes: Votes, habits: Habits) -> Tolerance | None:
    """That of a mean, from how people scatter around it in the shorter half of the events and in the longer."""
    whole = ~np.isnan(votes.edges_s).any(axis=1)
    events, edges_s = votes.events[whole], (votes.edges_s - habits.late_s[votes.people])[whole]
    counts = np.bincount(events)[events, None]
    means_s = np.stack([np.bincount(events, side)[events] for side in edges_s.T], axis=1) / counts
    if np.count_nonzero(several := counts[:, 0] > 1) < 4:
        return None
    errors_s, lengths_s = (
        (abs(edges_s - means_s) / np.maximum(counts - 1, 1) ** 0.5)[several],
        np.diff(means_s)[several, 0],
    )
    halves = np.array_split(np.argsort(lengths_s), 2)
    short, long = (float(np.median(errors_s[half]) / MEDIAN_IN_SPREADS) ** 2 for half in halves)
    shorter, longer = (float(np.median(lengths_s[half])) ** 2 for half in halves)
    share = min(max(long - short, 0) / max(longer - shorter, 1e-12), long / max(longer, 1e-12), 1)
    seconds = min(max(short - share * shorter, 0) ** 0.5, 1e6)
    return Tolerance(share=share**0.5, seconds=seconds, tails=_PEOPLES_TAILS) if share or seconds else None


def _describe(people: People, several: dict[str, dict[int, Video]], habits: Habits) -> list[Person]:
    counts = defaultdict[int, list[Counts]](list)
    for name, versions in several.items():
        for one, other in combinations(versions, 2):
            total = score_records({name: versions[one]}, {name: versions[other]}).total
            for number in (one, other):
                counts[number].append(total)
    described = []
    for number, (name, own) in enumerate(people.items()):
        labelled = [video.segments for video in own.values() if video.segments is not None]
        person = Person(name, len(labelled), sum(map(len, labelled)))
        if number in counts:
            total, scatter_s = Counts.total(counts[number]), float(habits.scatter_s[number].mean())
            start_s, end_s = habits.late_s[number].tolist()
            person = Person(*person[:3], start_s, end_s, scatter_s, total.f1, total.matched_iou)
        described.append(person)
    return described

"""What cleaning found, as sentences and tables. The terminal and the report page both show these."""

from collections import Counter, defaultdict
from typing import NamedTuple, get_args

import numpy as np

from plr.consensus.merge import Person
from plr.core.issues import Kind
from plr_train.cleaning.results import Cleaned

KINDS: tuple[Kind, ...] = get_args(Kind)
# From this chance on, an issue is worth a person's look.
WORTH_A_LOOK = 0.2


class Table(NamedTuple):
    header: list[str]
    rows: list[list[object]]


def sentences(result: Cleaned) -> list[str]:
    counts = [len(video.segments) for video in result.given.values() if video.segments is not None]
    whose = f" from {len(result.people)} people" if len(result.people) > 1 else ""
    said = [f"Cleaned {sum(counts):,} segments in {len(counts):,} recordings{whose}."]
    for source, tolerance in result.tolerances.items():
        said.append(f"{source}: {tolerance.summary}" if len(result.people) > 1 else tolerance.summary)
    if moves_s := [move for own in _moves(result).values() for move in own if move]:
        said.append(f"{len(moves_s):,} edges moved, by {np.median(moves_s):.2g} s at the median.")
    elif not any(tolerance.moves for tolerance in result.tolerances.values()) and result.tolerances:
        said.append("No edge was refined. If you know that they are rough, say how much, as with --tolerance 0.1.")
    return said


def next_steps(result: Cleaned) -> list[str]:
    likely = sum(issue.likely for issue in result.issues)
    worth, steps = sum(issue.chance >= WORTH_A_LOOK for issue in result.issues), []
    if result.applied:
        steps.append(
            f"{len(result.applied):,} issues were mended, and marked under 'change'. The list has those deleted."
        )
    elif likely:
        steps.append(f"Only edges were changed. --apply would also mend the {likely:,} likely issues.")
    if worth:
        steps.append(
            f"Look at the first {worth:,} rows that --issues writes; each has a chance of {WORTH_A_LOOK:.0%} or more."
        )
    return steps


def issues_table(result: Cleaned) -> Table:
    rows: list[list[object]] = []
    for kind in KINDS:
        chances = np.array([issue.chance for issue in result.issues if issue.kind == kind])
        rows.append([kind, (chances > 0.5).sum(), (chances >= WORTH_A_LOOK).sum(), f"{chances.sum():.0f}"])
    return Table(["issue", "more likely than not", "worth a look", "expected in all"], rows)


def people_table(people: list[Person]) -> Table:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    header = [
        "annotator",
        "recordings",
        "segments",
        "agreement",
        "tIoU",
        "starts late, s",
        "ends late, s",
        "scatter, s",
    ]
    rows: list[list[object]] = []
    for person in people:
        shares = [shown(value, ".2f") for value in (person.agreement, person.tiou)]
        habit = [shown(value and round(value, 3), "+.3f") for value in (person.late_start_s, person.late_end_s)]
        rows.append([person.name, person.recordings, person.segments, *shares, *habit, shown(person.scatter_s, ".3f")])
    return Table(header, rows)


def classes_table(result: Cleaned) -> Table:
    counts = Counter(segment.label or "" for video in result.given.values() for segment in video.segments or ())
    expected, moves_s = defaultdict[tuple[str, Kind], float](float), _moves(result)
    for issue in result.issues:
        expected[issue.segment.label or "", issue.kind] += issue.chance
    rows: list[list[object]] = [
        [label, count, f"{np.median(moves_s[label] or [0]):.2g}", *(f"{expected[label, kind]:.1f}" for kind in KINDS)]
        for label, count in sorted(counts.items())
    ]
    return Table(["class", "segments", "median move, s", *KINDS], rows)


def _moves(result: Cleaned) -> dict[str, list[float]]:
    """How far each edge has moved, by class."""
    moves_s = defaultdict(list)
    for segment in (segment for video in result.labels.values() for segment in video.segments or ()):
        for edge, now in (("start", segment.start), ("end", segment.end)):
            if isinstance(before := segment.extra.get(f"original_{edge}"), float):
                moves_s[segment.label or ""].append(abs(now - before))
    return moves_s

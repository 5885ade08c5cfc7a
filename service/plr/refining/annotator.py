"""Working out an annotator's error: its size, its tails, and their habit of being early or late.

Labels count as exact, and stay as they are, unless some error explains them clearly better than none.
Scores are log-likelihoods.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plr.core.arrays import FloatArray
from plr.refining.fit import NO_ERROR, Errors, LabelFit
from plr.refining.rough import Rough
from plr.schemas.tolerance import Told, Tolerance

# What is assumed of one or two candidates. As with any plain number, one segment in ten is then nearly right already.
USUAL_SHARE, _NEARLY_RIGHT = 0.1, 0.1
# With fewer labels than the first nothing is worked out, and with fewer than the second only the size.
_FEWEST, _FEWEST_FOR_SHAPE = 3, 12
# Of more labels than this, evenly spread stretches are judged.
_MOST, _STRETCH = 2048, 64
_SIZES = np.array([0.015, 0.03, 0.05, 0.075, 0.1, 0.14, 0.2, 0.28])
_TAILS = np.array([0, 0.3, 0.55])
_LATENESS = np.array([0.005, 0.01, 0.015, 0.02, 0.03, 0.045, 0.06, 0.08, 0.1, 0.13, 0.17, 0.22])
# What an error has to gain over none, and what each further part of it has to gain: at least, and for each edge.
_CLEARLY, _PART_COST, _PART_COST_AN_EDGE = 2.0, 2.5, 0.004
# Evidence errs alike throughout a recording, so in a single one its misfit is this many times as large again.
_ALIKE = 4.0
# Where the spacing shows that labels are rough, a habit need only outweigh this much of that.
_ALIKE_IF_ROUGH = 0.33
# A few real overlaps look like errors too, so the spacing has to gain this much for each pair, and twice for a joint.
_REAL_OVERLAPS = 0.1
# Published comparisons of annotators show errors of about this share of the typical length, with such tails.
_PERSONS_SIZE, _PERSONS_TAILS = 0.06, 0.45
_CUE_WEIGHTS, _USUAL_CUE_WEIGHT = (0.5, 1.0, 1.5), 0.5
# Untrained cues are used if they gain this much for each edge and lean no more than the second.
_LEAST_CUE_GAIN, _MOST_LEAN = 0.25, 0.5
# Evidence that leans more than this shows a habit, and not a scatter.
_SLIGHT_LEAN = 0.3
# A recording does not share its file's error if its evidence speaks this much against that, or if it has no
# overlap where the file leaves more than this share unjoined, though it has joints or would have this many meetings.
_UNLIKE, _UNJOINED, _MEETINGS = 4.0, 0.15, 6


def estimate(recordings: Sequence[Rough], told: Told = "auto") -> Tolerance:
    """One tolerance for all these recordings. What the caller has `told` is kept, and the rest is worked out."""
    if isinstance(told, Tolerance) and told.complete:
        return told
    if told == 0:
        return Tolerance(summary="As given: nothing moves.")
    known: dict[str, Any] = {"share": USUAL_SHARE if told == "auto" else told, "exact": _NEARLY_RIGHT}
    known = told.model_dump(exclude_none=True) if isinstance(told, Tolerance) else known
    if not recordings:
        return Tolerance(**known | {"summary": "There were no labels to judge."})
    labels = LabelFit(_sample(recordings))
    if told != "auto" or labels.count < _FEWEST:
        source = "Too few labels to judge, so taken to be usual" if told == "auto" else "As given"
        return _as_tolerance(labels, _as_error(Tolerance(**known), labels), known, source)
    source = f"Judged from {(count := sum(len(rough.spans) for rough in recordings)):,} labels"
    if error := _likeliest_error(labels):
        return _as_tolerance(labels, error, {"judged": count}, source)
    return Tolerance(summary=f"{source}: neither their spacing nor the features show an error.")


def tolerance_for(rough: Rough, told: Told) -> tuple[Tolerance, Tolerance]:
    """-> the tolerance to report, and the one to use

    They differ for a recording that is plainly neater than the file that the tolerance came from, such as one that
    somebody has corrected. That one is judged by itself.
    """
    tolerance = estimate([rough], told)
    if not (tolerance.moves and _FEWEST <= len(rough.spans) < tolerance.judged):
        return tolerance, tolerance
    labels = LabelFit(_sample([rough]))
    spacing, touching = labels.spacing, tolerance.touching or 0
    neater = spacing.tidy and touching > _UNJOINED and (spacing.joints > 1 or touching * len(rough.gaps) > _MEETINGS)
    if labels.scale and not neater:
        neater = _by_evidence(labels, _as_error(tolerance, labels))[0] < -_UNLIKE
    return tolerance, estimate([rough]) if neater else tolerance


def misfit_of(exact: Sequence[Rough]) -> tuple[float, float]:
    """For each edge of these exact labels, what the evidence wrongly gains from an error, and from a habit."""
    labels, late = LabelFit(_sample(exact)), np.concatenate([_LATENESS, -_LATENESS])
    spread = NO_ERROR.varied(size=_SIZES[:, None], by_length=np.array([1.0, 0.0]))
    habit = NO_ERROR.varied(by_length=1.0, late_start=late, late_end=late).with_no_error_first()
    sides = labels.by_evidence(habit, labels.likelihoods())
    gains = _by_evidence(labels, spread).max(initial=0), (sides - sides[0]).max(axis=0).sum()
    return float(gains[0] / labels.edges), float(gains[1] / labels.edges)


def _sample(recordings: Sequence[Rough]) -> Sequence[Rough]:
    if (count := sum(len(rough.spans) for rough in recordings)) <= _MOST:
        return recordings
    stretches = [(r, first) for r in recordings for first in range(0, len(r.spans), _STRETCH)]
    return [r.take(r.by_middle[first : first + _STRETCH]) for r, first in stretches[:: -(-count // _MOST)]]


def _by_evidence(labels: LabelFit, errors: Errors) -> FloatArray:
    """[H]: the gain over exact labels"""
    fits = labels.by_evidence(errors.with_no_error_first(), labels.likelihoods()).sum(axis=1)
    # Cues that have nothing to do with the edges fit any error better than none, but never better than 0.
    return fits[1:] - (fits[0] if labels.scale else max(fits[0], 0))


def _part_cost(labels: LabelFit, in_spacing: bool) -> float:
    """Edges do not err independently. Where the evidence alone decides, its misfit allows for that already."""
    return _PART_COST + _PART_COST_AN_EDGE * labels.edges * in_spacing


def _by_spacing(labels: LabelFit, errors: Errors) -> FloatArray:
    """[H]: the gain over exact labels"""
    if (spacing := labels.spacing).tidy:
        return np.zeros_like(errors.size)
    fits = labels.by_spacing(errors.with_no_error_first())[0]
    return fits[1:] - fits[0] - _REAL_OVERLAPS * (spacing.lengths.shape[1] + 2 * spacing.joints)


def _by_chance(labels: LabelFit) -> FloatArray:
    """[2]: what the evidence on exact labels could gain from an error, and from a habit"""
    return labels.misfits.sum(axis=0) + _ALIKE * np.linalg.norm(labels.misfits, axis=0)


def _best(labels: LabelFit, errors: Errors, by_spacing: FloatArray | None) -> tuple[float, Errors]:
    """With its gain over exact labels, less what those could give by chance. Without `by_spacing`, that shows none."""
    parts = np.count_nonzero([errors.by_length % 1, errors.tails, errors.late_start, errors.late_end], axis=0)
    lateness = np.abs(np.stack([errors.late_start, errors.late_end])).max(axis=0)
    size = np.hypot(errors.size, lateness)
    cost = parts * _part_cost(labels, by_spacing is not None)
    cost += np.log(size / USUAL_SHARE) ** 2 / 2 + (1 - errors.by_length) / 2
    scores = -cost - labels.spacing.cost_in_rhythm(errors.size * (1 + errors.by_length) / 2)
    if by_spacing is None:
        scores += _by_evidence(labels, errors) - _by_chance(labels)[errors.has_habit.astype(np.int64)]
    else:
        # Untrained cues may peak anywhere, so they are heard only where the spacing says nothing.
        scores += by_spacing + (_by_evidence(labels, errors) if labels.scale else 0)
        scores -= errors.has_habit * _ALIKE_IF_ROUGH * np.linalg.norm(labels.misfits[:, 1])
    best = int(scores.argmax())
    return float(scores[best]), errors.take(slice(best, best + 1))


def _likeliest_error(labels: LabelFit) -> Errors | None:
    plain = NO_ERROR.varied(size=_SIZES[:, None], by_length=np.array([1.0, 0.0]))
    gains = _by_spacing(labels, plain)
    # The smallest size is what frames that are counted inclusively look like, and no sign of rough edges.
    in_spacing = bool(gains.max() > _CLEARLY and plain.size[gains.argmax()] > _SIZES[0])

    def best(errors: Errors) -> tuple[float, Errors]:
        return _best(labels, errors, _by_spacing(labels, errors) if in_spacing else None)

    found = [_best(labels, plain, gains if in_spacing else None)]
    for by_length in (1.0, 0.0, 0.7) if labels.count >= _FEWEST_FOR_SHAPE else ():
        found.append(best(NO_ERROR.varied(size=_SIZES, by_length=by_length)))
        error = _with_habit(labels, found[-1][1], _part_cost(labels, in_spacing)) if labels.scale else found[-1][1]
        sizes = (error.size * np.geomspace(0.3, 1.3, 9)).clip(_SIZES[0] / 2)
        found.append(best(error.varied(size=sizes[:, None], tails=_TAILS)))
    score, error = max(found, key=lambda each: each[0])
    # Evidence that pulls all edges one way shows a habit at most, which may be its own.
    if score >= _CLEARLY and not (in_spacing or error.has_habit) and max(labels.leans(error)) > _SLIGHT_LEAN:
        score -= np.diff(_by_chance(labels)).clip(0)[0]
    if score < _CLEARLY:
        return None
    if in_spacing or error.size >= _PERSONS_SIZE or not error.has_habit:
        return error
    # Evidence is too blurred to show a person's small errors, but whoever has habits of their own makes the usual
    # ones. Part of the difference in habit is that of the person from whom the model learnt.
    late = {"late_start": 0.7 * error.late_start, "late_end": 0.7 * error.late_end}
    return error.varied(size=_PERSONS_SIZE, by_length=0.7 * error.by_length, tails=_PERSONS_TAILS, **late)


def _with_habit(labels: LabelFit, error: Errors, cost: float) -> Errors:
    """By the evidence alone, as the spacing cannot tell late starts from early ends, or either from real gaps."""
    late = np.concatenate([[0], _LATENESS, -_LATENESS])
    tried = error.varied(size=0.7 * error.size, late_start=late, late_end=late)
    scores = labels.by_evidence(tried, labels.likelihoods()) - cost * (late != 0)[:, None]
    start, end = late[scores.argmax(axis=0)]
    return error.varied(late_start=start, late_end=end)


def _cue_weight(labels: LabelFit, error: Errors) -> float:
    """Untrained cues count as far as they agree with the labels, and not at all if they pull most in, or most out."""
    if labels.scale or labels.count < _FEWEST:
        return 0.0 if labels.scale else _USUAL_CUE_WEIGHT
    fits = [labels.by_evidence(error, labels.likelihoods(weight)).sum() for weight in _CUE_WEIGHTS]
    useless = max(fits) < _LEAST_CUE_GAIN * labels.edges or labels.leans(error)[0] > _MOST_LEAN + labels.count**-0.5
    return 0.0 if useless else _CUE_WEIGHTS[int(np.argmax(fits))]


def _as_error(tolerance: Tolerance, labels: LabelFit) -> Errors:
    size = max(float(np.hypot(tolerance.share, tolerance.seconds / labels.typical_s)), 1e-9)
    parts = size, tolerance.share / size, tolerance.tails, tolerance.late_start * size, tolerance.late_end * size
    return Errors(*np.array(parts)[:, None])


def _as_tolerance(labels: LabelFit, error: Errors, known: dict[str, Any], source: str) -> Tolerance:
    size, by_length, tails, late_start, late_end = (float(part[0]) for part in error)
    fits, kinds = labels.by_spacing(error.with_no_error_first())
    # Gaps that somebody drew with care are real. A few cannot show that.
    are_real = fits[0] > fits[1] and labels.count > 4
    found = {
        "share": min(size * by_length, 1),
        "seconds": min(size * (1 - by_length**2) ** 0.5 * labels.typical_s, 1e6),
        "tails": tails,
        "late_start": min(max(late_start / size, -20), 20),
        "late_end": min(max(late_end / size, -20), 20),
        "cues": _cue_weight(labels, error),
        **labels.spacing.layout(kinds[0 if are_real else 1], size * (1 + tails)),
    }
    # Rounded before it is used, so that what is printed gives the same result again.
    fields = {name: float(f"{value:.3g}") for name, value in found.items()} | known
    return Tolerance(**fields | {"summary": f"{source}: {_in_words(fields, labels.typical_s)}."})


def _in_words(fields: dict[str, float], typical_s: float) -> str:
    share, spread_s = fields["share"], float(np.hypot(fields["seconds"], fields["share"] * typical_s))
    size = f"{float(f'{100 * share:.2g}'):g}% of a segment's length, or {_seconds(spread_s)} for a typical one"
    if fields["seconds"]:
        size = f"{_seconds(spread_s)}, {'and by more in long segments' if share else 'whatever the length'}"
    parts = [f"edges are off by about {size}", *["a few are off by far more"] * bool(fields["tails"])]
    for edge in ("start", "end"):
        if late := fields[f"late_{edge}"]:
            parts.append(f"{edge}s tend to be {_seconds(abs(late) * spread_s)} {'late' if late > 0 else 'early'}")
    return "; ".join(parts)


def _seconds(value: float) -> str:
    return f"{np.format_float_positional(value, precision=2, fractional=False, trim='-')} s"

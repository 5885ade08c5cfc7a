"""Where the true edges of a timeline are, given the rough ones, the evidence on each, and the annotator's error.

Each edge has a grid of cells around it. A segment weighs every pair of its start's and its end's cells, and two
neighbours every pair of the first's end and the second's start. Messages then pass along the chain, for all segments
at once. What a segment learns fades within a few neighbours, so a fixed number of sweeps is enough, and cost is linear.
"""

from typing import NamedTuple

import numpy as np

from plr.core.arrays import FloatArray
from plr.core.progress import check_cancelled
from plr.refining.rough import BINS, REACH, Rough, log_bell
from plr.refining.spacing import LOOSEST
from plr.schemas.tolerance import Tolerance

_CELLS, _SWEEPS = 27, 2
# A long timeline is decided in stretches of this many segments, which also see this many to either side.
_STRETCH, _MARGIN = 512, 16
# Neighbours that touch with this chance are made to.
_SURELY_TOUCHING = 0.8
# How far an edge may move: in spreads of a Gaussian error, and at most in lengths.
_RANGE, _FURTHEST = 7.0, 1.4
# Refining keeps at least this share of a segment's length.
SHORTEST = 0.2
# A segment that is nearly right has errors of this share of the others'.
_NEARLY = 0.15
# The rhythm is heard from this many segments of the class to either side, each this much less clearly than the last.
_HEARD, _FADING = 3, 0.35
_F = np.float32


class Decided(NamedTuple):
    spans: FloatArray  # [N, 2]
    std: FloatArray  # [N, 2]


class _Cells(NamedTuple):
    """The places that each edge may move to, in its segment's lengths. Arrays are [N, 2, cells]."""

    bounds: FloatArray  # one more than there are cells
    moves: FloatArray
    widths: FloatArray


def decide(rough: Rough, tolerance: Tolerance) -> Decided:
    """Each edge's posterior median, which gives the least absolute error, and that is what tIoU counts."""
    if len(rough.spans) <= _STRETCH:
        return _decide_stretch(rough, tolerance)
    whole = Decided(np.empty_like(rough.spans), np.empty_like(rough.spans))
    for first in range(0, len(rough.spans), _STRETCH):
        check_cancelled()
        before, own = min(first, _MARGIN), rough.by_middle[first : first + _STRETCH]
        part = _decide_stretch(rough.take(rough.by_middle[first - before : first + _STRETCH + _MARGIN]), tolerance)
        whole.spans[own], whole.std[own] = (column[before : before + _STRETCH] for column in part)
    return whole


def _decide_stretch(rough: Rough, tolerance: Tolerance) -> Decided:
    lengths, (one, other) = rough.lengths[:, None], rough.neighbours
    spreads = np.hypot(tolerance.seconds, tolerance.share * rough.edge_lengths).clip(1e-6 * lengths, 1e3 * lengths)
    late = np.where(
        rough.edge_weights < 1,
        (tolerance.late_start + tolerance.late_end) / 2,
        [tolerance.late_start, tolerance.late_end],
    )
    furthest = _FURTHEST * np.maximum(rough.edge_lengths, np.minimum(3 * tolerance.seconds, 10 * lengths))
    reach = np.minimum(_RANGE * (1 + 3 * tolerance.tails) * spreads, furthest)
    # Cells are finest around the likeliest place.
    steps = np.sinh(np.linspace(-1, 1, _CELLS + 1) * (1.8 + 2 * tolerance.tails))
    bounds = ((steps / steps[-1] * reach[..., None] - (late * spreads)[..., None]) / lengths[..., None]).astype(_F)
    cells = _Cells(bounds, (bounds[..., 1:] + bounds[..., :-1]) / 2, np.maximum(np.diff(bounds), _F(1e-12)))

    stretch = 1 + cells.moves[:, 1, None, :] - cells.moves[:, 0, :, None]
    possible, stretch = stretch > SHORTEST, np.maximum(stretch, _F(SHORTEST))
    own = _error_weights(rough, tolerance, cells, stretch, (spreads / lengths).astype(_F), late.astype(_F)) * possible
    seen = _evidence_weights(rough, tolerance, cells)
    own *= seen[:, 0, :, None] * seen[:, 1, None, :]
    touching, pairs = _neighbour_weights(rough, tolerance, cells)
    log_stretch, incoming = np.log(stretch), np.ones_like(cells.moves)

    def pass_messages(usual: FloatArray, spread: FloatArray) -> tuple[FloatArray, FloatArray]:
        """-> each segment's weights, and what it says of its two edges"""
        surprise = (log_stretch + (np.log(rough.lengths) - usual).astype(_F)[:, None, None]) / spread.astype(_F)[
            :, None, None
        ]
        # Student's t, so that an odd length is a hint and never a verdict.
        weights = own * np.exp(log_bell(surprise * surprise, 0.25)) + _F(1e-35)
        weights /= weights.max(axis=(1, 2), keepdims=True)
        outgoing = np.empty_like(incoming)
        for sweep in range(_SWEEPS + 1 if len(one) else 1):
            if sweep:
                incoming[other, 0] = (outgoing[one, 1, None, :] @ pairs)[:, 0]
                incoming[one, 1] = (pairs @ outgoing[other, 0, :, None])[..., 0]
                np.divide(incoming, incoming.max(axis=2, keepdims=True), out=incoming)
            outgoing[:, 0] = (weights @ incoming[:, 1, :, None])[..., 0]
            outgoing[:, 1] = (incoming[:, 0, None, :] @ weights)[:, 0]
            outgoing /= outgoing.sum(axis=2, keepdims=True)
        return weights, outgoing

    weights, outgoing = pass_messages(*rough.evidence.usual.T)
    if (rhythm := tolerance.rhythm or LOOSEST) < LOOSEST:
        weights *= incoming[:, 0, :, None] * incoming[:, 1, None, :]
        total, first, second = (np.einsum("nab,nab->n", weights, log_stretch**power) for power in range(3))
        heard = np.log(rough.lengths) + first / total, np.maximum(second / total - (first / total) ** 2, 0)
        _, outgoing = pass_messages(*_lengths_by_rhythm(rough, *heard, rhythm))

    shift, std = _median(outgoing * incoming, cells)
    spans = rough.spans + shift * lengths
    end, start = outgoing[one, 1, None, :], outgoing[other, 0, :, None]
    meets = rough.joined | (end @ touching @ start > _SURELY_TOUCHING * (end @ pairs @ start))[:, 0, 0]
    one, other = one[meets], other[meets]
    # The edge with the finer cells says where they meet.
    spans[one, 1] = spans[other, 0] = np.where(reach[one, 1] < reach[other, 0], spans[one, 1], spans[other, 0])
    return Decided(spans, std * lengths)


def _error_weights(
    rough: Rough, tolerance: Tolerance, cells: _Cells, stretch: FloatArray, spreads: FloatArray, late: FloatArray
) -> FloatArray:
    """[N, cells, cells]: the chance of the given edges if the true ones are there. `stretch` is true / given length."""
    fixed = np.minimum((tolerance.seconds / rough.lengths[:, None] / spreads) ** 2, 1).astype(_F)
    # Errors grow with the true length, but a joint belongs to two segments.
    growing = np.where(rough.edge_weights < 1, 0, 1 - fixed).astype(_F)[..., None, None]
    shares, errors, squared = rough.edge_weights.astype(_F), cells.moves / spreads[..., None], stretch * stretch - 1
    total = np.zeros_like(stretch)
    for side, error in enumerate((errors[:, 0, :, None], errors[:, 1, None, :])):
        variance = 1 + growing[:, side] * squared
        error = error / np.sqrt(variance) + late[:, side, None, None]
        total += shares[:, side, None, None] * (log_bell(error * error, tolerance.tails) - np.log(variance) / 2)
    weights = np.exp(total.clip(-60))
    if tolerance.exact:
        near = np.exp(shares[..., None] * (log_bell((errors / _NEARLY) ** 2, 0) - _F(np.log(_NEARLY))).clip(-30))
        weights += _F(tolerance.exact / (1 - tolerance.exact)) * near[:, 0, :, None] * near[:, 1, None, :]
    return weights


def _evidence_weights(rough: Rough, tolerance: Tolerance, cells: _Cells) -> FloatArray:
    """[N, 2, cells], with each cell's width. Beyond a window, its last bin holds."""
    windows, curves, *_, scale = rough.evidence
    offsets = (rough.spans - windows)[..., None] + cells.moves * rough.lengths[:, None, None]
    bins = ((offsets / np.diff(windows)[..., None] / REACH + 1) * ((BINS - 1) / 2)).clip(0, BINS - 1)
    read = np.interp(bins + np.arange(0, curves.size, BINS).reshape(-1, 2, 1), np.arange(curves.size), curves.ravel())
    read *= ((tolerance.cues or 0 if scale is None else scale) * rough.edge_weights)[..., None]
    weights = np.exp((read - read.max(axis=2, keepdims=True)).clip(-20)).astype(_F)
    return weights * (cells.widths / cells.widths.max(axis=2, keepdims=True))


def _neighbour_weights(rough: Rough, tolerance: Tolerance, cells: _Cells) -> tuple[FloatArray, FloatArray]:
    """[P, cells, cells]: the density of the gap between an end and the next start -> from touching alone, and in all"""
    (one, other), joined = rough.neighbours, rough.joined
    ratio = np.sqrt(rough.lengths[one] / rough.lengths[other])[:, None]
    given = np.where(joined, 0, rough.gaps / np.sqrt(rough.lengths[one] * rough.lengths[other])).clip(max=1e3)
    ends = (cells.bounds[one, 1] * ratio).astype(_F)[:, :, None]
    starts = (cells.bounds[other, 0] / ratio + given[:, None]).astype(_F)[:, None, :]
    end_widths, start_widths = (np.maximum(w, _F(1e-9)) for w in (np.diff(ends, axis=1), np.diff(starts, axis=2)))
    shared = np.minimum(ends[:, 1:], starts[..., 1:]) - np.maximum(ends[:, :-1], starts[..., :-1])
    chance, overlapping = tolerance.touching or 0, tolerance.overlapping or 0
    touching = np.maximum(shared, 0) * (
        np.where(joined, 1, chance).astype(_F)[:, None, None] / end_widths / start_widths
    )

    # Log-logistic, averaged over the wider of the two cells. Half of one is the least that can be told from no gap.
    gaps = (starts[..., :-1] + start_widths / 2) - (ends[:, :-1] + end_widths / 2)
    half = np.maximum(np.maximum(end_widths, start_widths) / 2, gaps / 20)
    power, usual = _F(-1.7 / (tolerance.gap_spread or 1)), _F(tolerance.gap or 1)
    upper, lower = (
        np.exp((power * np.log(np.maximum(x, _F(1e-9)) / usual)).clip(-30, 30)) for x in (gaps + half, gaps - half)
    )
    apart = (lower - upper) / ((1 + lower) * (1 + upper) * 2 * half) * _F(max(1 - chance - overlapping, 0.01))
    apart += _F(overlapping + 1e-3) * (gaps < 0) + _F(1e-9)
    return touching, touching + apart * ~joined[:, None, None] + _F(1e-12)


def _lengths_by_rhythm(
    rough: Rough, logs: FloatArray, variances: FloatArray, rhythm: float
) -> tuple[FloatArray, FloatArray]:
    """Each segment's expected log length and its spread, from its class and from the others of that class nearby."""
    (usual, spread), order = rough.evidence.usual.T, rough.by_class
    sureness = 1 / np.maximum(spread**2 - rhythm**2, 1e-3) + 1e-9
    total = sureness * usual
    for step in range(1, _HEARD + 1):
        alike = rough.labels[order[:-step]] == rough.labels[order[step:]]
        for own, heard in ((order[:-step], order[step:]), (order[step:], order[:-step])):
            weight = alike / (variances[heard] + rhythm**2 * (1 + _FADING * (step - 1)))
            sureness[own] += weight
            total[own] += weight * logs[heard]
    return total / sureness, np.minimum(np.sqrt(rhythm**2 + 1 / sureness), spread)


def _median(weights: FloatArray, cells: _Cells) -> tuple[FloatArray, FloatArray]:
    """-> the median move, and the root mean square around it"""
    # The floor keeps the median from jumping across an empty stretch between two peaks.
    chances = weights.astype(np.float64) + 1e-300
    chances = (chances / chances.sum(axis=2, keepdims=True) + 1e-5) / (1 + 1e-5 * weights.shape[2])
    below = ((0.5 - chances.cumsum(axis=2)) / chances + 1).clip(0, 1)
    median = cells.bounds[..., 0] + (below * cells.widths).sum(axis=2)
    return median, np.sqrt((chances * ((cells.moves - median[..., None]) ** 2 + cells.widths**2 / 12)).sum(axis=2))

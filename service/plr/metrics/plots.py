"""Pictures of labels, of what refining did to them, and of training. Needs matplotlib, from the `train` extra."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from plr.core.annotations import Segment, spans_of
from plr.core.arrays import FloatArray
from plr.core.files import replacing
from plr.core.segments import tiou
from plr.metrics.refinement import Comparison, calibration_error, reliability

# More marks than this cannot be told apart, and would swell an .svg or .pdf, so they are drawn as pixels.
_MOST_SHAPES = 2000
_MOST_IN_LEGEND = 40


def save_timeline(path: Path, title: str, lanes: Mapping[str, Sequence[Segment]]) -> None:
    """The first lane's edges are drawn through the others, to compare with."""
    labels = sorted({segment.label or "" for lane in lanes.values() for segment in lane})
    palette = colormaps["tab10" if len(labels) <= 10 else "tab20"]
    colours = {label: palette(index % palette.N) for index, label in enumerate(labels)}
    listed = labels[:_MOST_IN_LEGEND]
    figure = Figure(figsize=(11, max(1.2 + 0.5 * len(lanes), 0.3 + 0.22 * len(listed))), layout="constrained")
    axes = figure.subplots()
    for height, lane in enumerate(lanes.values()):
        bars = [(segment.start, segment.end - segment.start) for segment in lane]
        fill = [colours[segment.label or ""] for segment in lane]
        border = "white" if len(lane) <= _MOST_SHAPES else "face"
        axes.broken_barh(bars, (height - 0.35, 0.7), facecolors=fill, edgecolor=border, alpha=0.8)
    # In a crowd, the lines and the bars' white borders would hide the bars.
    if len(edges := spans_of(next(iter(lanes.values()))).ravel()) <= _MOST_SHAPES:
        axes.vlines(edges, -0.5, len(lanes) - 0.5, colors="0.2", linewidth=0.6, linestyles="dotted")
    axes.set_yticks(range(len(lanes)), list(map(_plain, lanes)))
    axes.set(title=_plain(title), xlabel="seconds", ylim=(len(lanes) - 0.5, -0.5))
    patches = [Patch(color=colours[label], alpha=0.8) for label in listed]
    figure.legend(patches, list(map(_plain, listed)), loc="outside right center")
    _save(figure, path)


def save_comparison(path: Path, comparison: Comparison) -> None:
    figure = Figure(figsize=(12, 4), layout="constrained")
    overlap, errors, calibration = figure.subplots(1, 3)
    truth, sides = comparison.truth, {"before": comparison.before, "after": comparison.after}

    overlap.scatter(*(tiou(truth, spans) for spans in sides.values()), s=8, alpha=0.5)
    overlap.set(title="Each segment (above the line is better)", xlabel="tIoU before", ylabel="tIoU after")
    for name, spans in sides.items():
        relative = (spans - truth) / np.diff(truth)
        errors.hist(relative.ravel().clip(-0.5, 0.5), np.linspace(-0.5, 0.5, 42).tolist(), alpha=0.55, label=name)
    errors.set(title="Edge errors", xlabel="share of the true length (positive is late)", ylabel="edges")
    errors.legend()

    claimed, correct, share = reliability(comparison.confidence, comparison.right)
    calibration.scatter(claimed, correct, s=15 + 400 * share, clip_on=False)
    error = calibration_error(comparison.confidence, comparison.right)
    title = f"Calibration (error {error:.3f})" if len(claimed) else "Calibration (the file has no scores)"
    calibration.set(title=title, xlabel="confidence", ylabel="share right")
    for axes in (overlap, calibration):
        axes.axline((0, 0), (1, 1), color="0.4", linewidth=0.8)
        axes.set(xlim=(0, 1), ylim=(0, 1))
    _save(figure, path)


def save_curves(path: Path, names: Sequence[str], stages: Mapping[str, FloatArray]) -> None:
    """A panel for each column of the stages' [steps, names] that is not all zeros. Stages follow one another."""
    used = np.flatnonzero(np.concatenate(list(stages.values())).any(axis=0)).tolist()
    figure = Figure(figsize=(8, 0.6 + 1.4 * len(used)))
    figure.subplots_adjust(left=0.14, right=0.97, top=0.96, bottom=0.1)
    panels = figure.subplots(len(used), sharex=True, squeeze=False)[:, 0]
    for axes, column in zip(panels, used, strict=True):
        first = 1
        for stage, values in stages.items():
            axes.plot(first + np.arange(len(values)), values[:, column], linewidth=0.8, label=stage)
            first += len(values)
        axes.set_ylabel(names[column].replace("_", " "))
    panels[0].legend()
    panels[-1].set_xlabel("step")
    _save(figure, path)


def _plain(text: str) -> str:
    """Between dollar signs, a user's text would be read as a formula."""
    return text.replace("$", r"\$")


def _save(figure: Figure, path: Path) -> None:
    for marks in figure.findobj(Collection):
        marks.set_rasterized(max(len(marks.get_paths()), np.size(marks.get_offsets()) // 2) > _MOST_SHAPES)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110, format=path.suffix[1:].lower())

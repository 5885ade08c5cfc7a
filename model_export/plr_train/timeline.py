"""A picture of several sets of segments of one video, one above the other."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from plr.core.annotations import Segment


def save_timeline(path: Path, title: str, lanes: Mapping[str, Sequence[Segment]]) -> None:
    """The first lane's edges are drawn through the others, to compare with."""
    labels = sorted({segment.label or "" for lane in lanes.values() for segment in lane})
    colours = {label: colormaps["tab10"](index % 10) for index, label in enumerate(labels)}
    figure = Figure(figsize=(11, 1.2 + 0.5 * len(lanes)), layout="constrained")
    axes = figure.subplots()
    for height, lane in enumerate(lanes.values()):
        bars = [(segment.start, segment.end - segment.start) for segment in lane]
        fill = [colours[segment.label or ""] for segment in lane]
        axes.broken_barh(bars, (height - 0.35, 0.7), facecolors=fill, edgecolor="white", alpha=0.8)
    edges = [edge for segment in next(iter(lanes.values())) for edge in (segment.start, segment.end)]
    axes.vlines(edges, -0.5, len(lanes) - 0.5, colors="0.2", linewidth=0.6, linestyles="dotted")
    axes.set_yticks(range(len(lanes)), list(lanes))
    axes.set(title=title, xlabel="seconds", ylim=(len(lanes) - 0.5, -0.5))
    figure.legend([Patch(color=colour) for colour in colours.values()], labels, loc="outside right center")
    figure.savefig(path, dpi=110)

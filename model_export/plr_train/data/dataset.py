"""The labelled videos of a training run. Features stay on disk and are mapped when needed."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plr.core.annotations import Annotations, Segment, in_subset, spans_of, subsets_of
from plr.core.arrays import FloatArray, IntArray, as_features
from plr.core.errors import InputError, about, some
from plr.core.grid import TimeGrid
from plr.core.names import VideoIds
from plr.core.segments import check_interval
from plr.formats.features import FeatureFolder, open_npy

log = logging.getLogger(__name__)

# Published sets hold a few empty or misplaced segments. More than this share points to a mistake.
_STRAY_SHARE = 0.005


@dataclass(frozen=True)
class LabelledVideo:
    name: str
    path: Path
    rows: int
    spans: FloatArray  # [G, 2], in rows
    labels: IntArray  # [G]
    # The file's row at which this video begins.
    first: int = 0

    def read(self, start: int = 0, count: int | None = None) -> FloatArray:
        taken = open_npy(self.path)[self.first + start :][: count or self.rows]
        return np.array(taken, np.float32, order="C")


@dataclass(frozen=True)
class Dataset:
    videos: Sequence[LabelledVideo]
    classes: Sequence[str]
    grid: TimeGrid
    mean: FloatArray
    std: FloatArray
    # Changes with any feature value or label, and not with where the files are kept.
    digest: str
    # Videos without spans or labels, and a digest of their names and features.
    unlabelled: Sequence[LabelledVideo] = ()
    unlabelled_digest: str = ""


def training_subset(annotations: Annotations, subset: str | None) -> Annotations:
    if subset is None and not subsets_of(annotations):
        return annotations
    # "validation" is the training set in some published files and the test set in others: never guessed.
    default = "training" if "training" in subsets_of(annotations) else "train"
    return in_subset(annotations, subset or default)


def keep_labelled(annotations: Annotations, ids: Sequence[str] | None) -> Annotations:
    """The labelled videos, or those of them that `ids` names. No other label gets past this point."""
    labelled = {name: video for name, video in annotations.items() if video.segments is not None}
    if ids is None:
        return labelled
    known = VideoIds(labelled)
    found = {name: known.find(name) for name in ids}
    if unknown := [name for name, match in found.items() if match is None]:
        raise InputError(f"--labelled names {some(unknown)}, with no labels in this subset; check the ids")
    return {match: labelled[match] for match in found.values() if match is not None}


def load_dataset(
    labelled: Annotations, folder: FeatureFolder, rate: float | None = None, offset: float | None = None
) -> Dataset:
    segments = {name: labelled[name].segments or () for name in sorted(labelled)}
    if not any(segments.values()):
        raise InputError("there are no labelled segments to learn from; check --subset and --labelled")
    paths = folder.paths(segments)
    shapes = {name: open_npy(path).shape for name, path in paths.items()}
    widths = [shape[1] for shape in shapes.values()]
    width = max(widths, key=widths.count)
    if len(set(widths)) > 1 and len({shape[0] for shape in shapes.values()}) == 1:
        raise InputError(
            "the feature arrays differ in width but not in length, so they look transposed; save them as [rows, width]"
        )
    durations = {name: video.duration for name, video in labelled.items() if video.duration}
    grid = TimeGrid.at(_checked_rate(rate, {name: shapes[name][0] for name in durations}, durations), offset)

    segments = _usable(segments, {name: grid.extent(shape[0]) for name, shape in shapes.items()})
    classes = sorted({str(segment.label) for video in segments.values() for segment in video})

    videos, moments, digest = [], [], hashlib.sha256(repr((grid, classes)).encode())
    for name, path in paths.items():
        stored = open_npy(path, width)
        with about(path):
            features = as_features(stored)
        spans = grid.to_rows(spans_of(segments[name]).clip(*grid.extent(len(features))))
        labels = np.array([classes.index(str(segment.label)) for segment in segments[name]], np.int64)
        videos.append(LabelledVideo(name, path, len(features), spans, labels))
        moments.append((features.mean(axis=0, dtype=np.float64), features.var(axis=0, dtype=np.float64)))
        for part in (name.encode(), features.data, spans.tobytes(), labels.tobytes()):
            digest.update(part)
    mean, std = _pooled(np.array(moments), [video.rows for video in videos])
    return Dataset(videos, classes, grid, mean, std, digest.hexdigest())


def _usable(
    segments: dict[str, Sequence[Segment]], extents: dict[str, tuple[float, float]]
) -> dict[str, Sequence[Segment]]:
    usable: dict[str, list[Segment]] = {name: [] for name in segments}
    faults = []
    for name, listed in segments.items():
        for number, segment in enumerate(listed, 1):
            where = f"video {name!r}: segment {number}"
            if segment.label is None:
                raise InputError(f"{where} has no label; training needs a class for every segment")
            try:
                check_interval(segment.start, segment.end, extents[name])
                usable[name].append(segment)
            except InputError as error:
                faults.append(f"{where}: {error}")
    if len(faults) > _STRAY_SHARE * sum(map(len, segments.values())):
        raise InputError(faults[0] + (f" ({len(faults) - 1} more segments are unusable)" if faults[1:] else ""))
    for fault in faults:
        log.warning("Left out: %s.", fault)
    return dict(usable)


def _checked_rate(rate: float | None, rows: dict[str, int], durations: dict[str, float]) -> float:
    """The given rate unless the durations contradict it; without one, the rate that they all agree on."""
    implied = sum(rows.values()) / sum(durations.values()) if durations else None
    if rate is None:
        if implied is None or any(abs(rows[name] - implied * durations[name]) > 1.5 for name in rows):
            raise InputError(
                "the annotations' durations do not fix one feature rate; give --rate, in feature rows a second"
            )
        # Videos of one length agree on a rate even if a feature window has cost each of them some rows.
        level = logging.INFO if len(set(rows.values())) > 1 else logging.WARNING
        log.log(level, "Using %.6g rows a second, from the videos' durations; --rate overrides it.", implied)
        return float(f"{implied:.6g}")
    # A feature window leaves a few rows fewer than the duration suggests.
    off = [name for name in rows if abs(rows[name] - rate * durations[name]) > max(8, 0.1 * rows[name])]
    if len(off) > len(rows) / 2:
        raise InputError(
            f"--rate is {rate:g} but the durations imply about {implied:.3g} rows a second; "
            "check the rate, and that the arrays are [rows, width] and not transposed"
        )
    if off:
        log.warning("The durations of %s do not fit %g rows a second; labels there may be off.", some(off), rate)
    return rate


def _pooled(moments: FloatArray, rows: list[int]) -> tuple[FloatArray, FloatArray]:
    """Each video's mean and variance [V, 2, width] -> the mean and standard deviation of all rows."""
    mean = np.average(moments[:, 0], axis=0, weights=rows)
    std = np.sqrt(np.average(moments[:, 1] + (moments[:, 0] - mean) ** 2, axis=0, weights=rows))
    return mean, np.where(std > 1e-6 * np.abs(mean) + 1e-20, std, 1.0)

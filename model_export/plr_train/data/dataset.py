"""The videos of a training run, checked one at a time and put on the model's time grid."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from plr.core.annotations import Annotations, spans_of
from plr.core.arrays import FloatArray, IntArray, as_features
from plr.core.errors import InputError, errors_about
from plr.core.faults import try_each
from plr.core.grid import TimeGrid, resized_grid, rows_at
from plr.inputs.folder import FeatureFolder
from plr.inputs.grids import Timing, implied_rate, video_grids
from plr.inputs.npy import open_npy
from plr.schemas.models import SignalFeatureSpec, VideoFeatureSpec
from plr_train.data.segments import usable_segments
from plr_train.data.video import LabelledVideo

log = logging.getLogger(__name__)

_T = TypeVar("_T")


@dataclass(frozen=True)
class Dataset:
    videos: Sequence[LabelledVideo]
    classes: Sequence[str]
    grid: TimeGrid
    mean: FloatArray
    std: FloatArray
    # Changes with any feature value or label, and not with where the files are kept.
    digest: str
    # [V, width]: the mean features of each video, labelled or not.
    video_means: FloatArray
    # Videos without spans or labels, and a digest of their names and features.
    unlabelled: Sequence[LabelledVideo] = ()
    unlabelled_digest: str = ""
    # Where the features came from videos: how, and the encoder's graph.
    video_spec: VideoFeatureSpec | None = None
    frame_encoder: Path | None = None
    signal_spec: SignalFeatureSpec | None = None


def load_dataset(
    labelled: Annotations,
    folder: FeatureFolder,
    rate: float | None = None,
    offset: float | None = None,
    *,
    timing: Timing | None = None,
    unlabelled: Annotations | None = None,
    resized: bool = False,
) -> Dataset:
    """`timing` gives each video its own grid, in place of `rate` and `offset`.

    A `resized` model stretches every video to one length itself, so videos keep their files' rows: any rate will
    do, and they are interpolated only once, as in the service.
    """
    if not any(video.segments for video in labelled.values()):
        raise InputError("there are no labelled segments to learn from; check --subset and --labelled")
    paths = folder.paths(sorted(labelled))
    if made := folder.video_spec or folder.signal_spec:
        if timing or rate not in (None, made.rate) or offset is not None:
            raise InputError(f"the features in {folder} have their own {made.rate:g} rows a second; give no other grid")
        rate = made.rate
    rows, width = _shapes(paths)
    source = timing or TimeGrid.at(implied_rate(labelled, rows) if rate is None else rate, offset)
    grids = video_grids(labelled, rows, source)
    grid = _commonest(grids.values())
    if len(set(grids.values())) > 1:
        log.info(
            "The videos' time grids differ, and the model keeps the commonest, %.6g rows a second. "
            "Give plr detect and plr refine the same grid options, with --annotations.",
            grid.rate,
        )
    model_rate = None if resized else grid.rate

    extents = {name: grids[name].extent(count) for name, count in rows.items()}
    segments = usable_segments(labelled, extents)
    classes = sorted({str(segment.label) for video in segments.values() for segment in video})

    videos, moments, digest = [], [], hashlib.sha256(repr((grid, classes)).encode())
    for name, path in paths.items():
        seconds = spans_of(segments[name]).clip(*extents[name])
        labels = np.array([classes.index(str(segment.label)) for segment in segments[name]], np.int64)
        videos.append(_video(name, path, rows[name], grids[name], model_rate, seconds, labels))
        moments.append(_moments(_scan(videos[-1], width, digest.update)))
    mean, std = _pooled(np.array(moments), list(rows.values()))
    others, other_means, others_digest = _load_unlabelled(unlabelled or {}, folder, source, model_rate, width)
    means = np.array([*(moment[0] for moment in moments), *other_means], np.float32)
    source_of = folder.video_spec, folder.frame_encoder if folder.video_spec else None, folder.signal_spec
    return Dataset(videos, classes, grid, mean, std, digest.hexdigest(), means, others, others_digest, *source_of)


def _load_unlabelled(
    unlabelled: Annotations, folder: FeatureFolder, source: Timing | TimeGrid, model_rate: float | None, width: int
) -> tuple[Sequence[LabelledVideo], Iterable[FloatArray], str]:
    """-> the videos, the mean features of each, and their digest"""
    if not unlabelled:
        return (), (), ""
    paths = folder.paths(sorted(unlabelled))
    rows = _each_unlabelled(paths, lambda name: len(open_npy(paths[name], width)))
    # No label depends on these grids, and the labelled videos have vouched for the options.
    grids = video_grids(unlabelled, rows, source, lenient=True)
    nothing = np.empty((0, 2)), np.empty(0, np.int64)
    videos = {name: _video(name, path, rows[name], grids[name], model_rate, *nothing) for name, path in paths.items()}
    digest = hashlib.sha256()
    means = _each_unlabelled(videos, lambda name: _scan(videos[name], width, digest.update).mean(0, np.float64))
    return list(videos.values()), means.values(), digest.hexdigest()


def _each_unlabelled(names: Iterable[str], check: Callable[[str], _T]) -> dict[str, _T]:
    def advised(name: str) -> _T:
        try:
            return check(name)
        except InputError as error:
            raise InputError(f"unlabelled file {error}, or move the file out of the folder") from None

    return try_each(names, advised)


def _shapes(paths: Mapping[str, Path]) -> tuple[dict[str, int], int]:
    """-> each file's rows, and the commonest width"""
    shapes = {name: open_npy(path).shape for name, path in paths.items()}
    rows, widths = {name: shape[0] for name, shape in shapes.items()}, Counter(shape[1] for shape in shapes.values())
    if len(widths) > 1 and len(set(rows.values())) == 1:
        raise InputError(
            "the feature arrays differ in width but not in length, so they look transposed; save them as [rows, width]"
        )
    return rows, widths.most_common(1)[0][0]


def _commonest(grids: Iterable[TimeGrid]) -> TimeGrid:
    """Rates worked out from frames and a rounded duration all differ a little, so three digits decide."""
    ordered = sorted(grids, key=lambda grid: grid.rate)
    groups = defaultdict(list)
    for grid in ordered:
        groups[f"{grid.rate:.3g}"].append(grid)
    median = ordered[len(ordered) // 2].rate
    largest = max(groups.values(), key=lambda group: (len(group), -abs(group[0].rate - median)))
    return largest[len(largest) // 2]


def _video(
    name: str, path: Path, stored: int, grid: TimeGrid, model_rate: float | None, seconds: FloatArray, labels: IntArray
) -> LabelledVideo:
    try:
        rows = stored if model_rate is None else rows_at(model_rate, stored, grid)
    except InputError as error:
        raise InputError(f"video {name!r}: {error}, or give all one length with --set resize_rows=192") from None
    spans = resized_grid(grid, stored, rows).to_rows(seconds)
    return LabelledVideo(name, path, rows, spans, labels, resampled_rows=None if rows == stored else rows)


def _scan(video: LabelledVideo, width: int, digest: Callable[[bytes | memoryview], None]) -> FloatArray:
    """The file's checked features, after adding the video to a digest. To bound memory, do not keep them."""
    stored = open_npy(video.path, width)
    with errors_about(video.path):
        features = as_features(stored)
    for part in (video.name.encode(), features.data, video.spans.tobytes(), video.labels.tobytes()):
        digest(part)
    if video.resampled_rows:
        digest(str(video.resampled_rows).encode())
    return features


def _moments(features: FloatArray) -> tuple[FloatArray, FloatArray]:
    return features.mean(axis=0, dtype=np.float64), features.var(axis=0, dtype=np.float64)


def _pooled(moments: FloatArray, rows: list[int]) -> tuple[FloatArray, FloatArray]:
    """Each video's mean and variance [V, 2, width] -> the mean and standard deviation of all rows."""
    mean = np.average(moments[:, 0], axis=0, weights=rows)
    std = np.sqrt(np.average(moments[:, 1] + (moments[:, 0] - mean) ** 2, axis=0, weights=rows))
    return mean, np.where(std > 1e-6 * np.abs(mean) + 1e-20, std, 1.0)

"""The videos of a training run, checked one at a time and put on the model's time grid."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from plr.core.annotations import Annotations, Segment, spans_of
from plr.core.arrays import FloatArray, IntArray, as_features
from plr.core.errors import InputError, errors_about, try_each
from plr.core.grid import GridRule, TimeGrid, resized_grid, rows_at
from plr.core.segments import check_interval
from plr.inputs.arrays import open_npy
from plr.inputs.folder import RecordingFolder, Shape, Shapes, check_durations, implied_rate
from plr.inputs.recording import ModelInput
from plr.schemas.models import FeatureSpec, PoseFeatureSpec, SignalFeatureSpec, VideoFeatureSpec
from plr_train.data.videos import LabelledVideo

log = logging.getLogger(__name__)

# Rates within this ratio differ only by the rounding of a duration. 30 and 29.97 frames a second are not within it.
_SAME_RATE = 1.0005
# Published sets hold a few empty or misplaced segments. More than this share points to a mistake.
_STRAY_SHARE = 0.005
# Segments after the stated end of their video are no sign of a wrong rate. They come several to a video, so
# one such video can hold over 1% of a small split.
_LATE_SHARE = 0.05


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
    frame_encoder: bytes = b""
    signal_spec: SignalFeatureSpec | None = None
    pose_spec: PoseFeatureSpec | None = None
    # Their names, where they came from tables with a header.
    columns: tuple[str, ...] = ()
    grid_rule: GridRule | None = None
    # How far off the labels' edges are, as a share of their lengths.
    label_error: float = 0.0
    # Set by the stage that weighs the families of a video's features.
    projection: FloatArray | None = None


def load_dataset(
    labelled: Annotations,
    folder: RecordingFolder,
    wanted: ModelInput | None = None,
    *,
    unlabelled: Annotations | None = None,
    resized: bool = False,
    users: Mapping[str, str] | None = None,
    need_classes: bool = True,
) -> Dataset:
    """A `resized` model stretches every video to one length itself, so videos keep their files' rows: any rate will
    do, and they are interpolated only once, as in the service.
    """
    wanted, options = wanted or ModelInput(), folder.options
    arrays, shapes = folder.arrays({name: labelled[name] for name in sorted(labelled)}, wanted)
    width = _commonest_width(shapes)
    if not (wanted.grid or options.rate or options.grid_rule):
        rows = {name: shape.rows for name, shape in shapes.items()}
        implied = TimeGrid.at(implied_rate(labelled, rows), options.offset)
        wanted, shapes = replace(wanted, grid=implied), {n: shape._replace(grid=implied) for n, shape in shapes.items()}
    check_durations(labelled, shapes)
    grid = _commonest(shape.grid for shape in shapes.values())
    model_rate = None if resized else grid.rate

    made_by = wanted.made_by
    extents = {name: shape.grid.extent(shape.rows) for name, shape in shapes.items()}
    unseen_s = 0.5 / grid.rate if isinstance(made_by, FeatureSpec) else 0.0
    segments = _usable_segments(labelled, extents, unseen_s, need_classes)
    classes = sorted({segment.label or "" for video in segments.values() for segment in video})

    videos, moments, digest = [], [], hashlib.sha256(repr((grid, classes)).encode())
    for name, shape in shapes.items():
        seconds = spans_of(segments[name]).clip(*extents[name])
        labels = np.array([classes.index(segment.label or "") for segment in segments[name]], np.int64)
        video = _video(name, arrays[name].source, shape, model_rate, seconds, labels)
        videos.append(replace(video, given=segments[name], user=(users or {}).get(name)))
        moments.append(_moments(_scan(videos[-1], width, digest.update)))
    mean, std = _pooled(np.array(moments), [shape.rows for shape in shapes.values()])
    wanted = replace(wanted, width=width)
    others, other_means, others_digest = _load_unlabelled(unlabelled or {}, folder, wanted, model_rate)
    rates = [shape.grid.rate for shape in shapes.values()]
    return Dataset(
        *(videos, classes, grid, mean, std, digest.hexdigest()),
        video_means=np.array([*(moment[0] for moment in moments), *other_means], np.float32),
        unlabelled=others,
        unlabelled_digest=others_digest,
        video_spec=made_by if isinstance(made_by, VideoFeatureSpec) else None,
        frame_encoder=wanted.frame_encoder,
        signal_spec=made_by if isinstance(made_by, SignalFeatureSpec) else None,
        pose_spec=made_by if isinstance(made_by, PoseFeatureSpec) else None,
        columns=made_by if isinstance(made_by, tuple) else (),
        grid_rule=options.grid_rule and replace(options.grid_rule, required=max(rates) > _SAME_RATE * min(rates)),
    )


def _load_unlabelled(
    unlabelled: Annotations, folder: RecordingFolder, wanted: ModelInput, model_rate: float | None
) -> tuple[Sequence[LabelledVideo], Iterable[FloatArray], str]:
    """-> the videos, the mean features of each, and their digest"""
    if not unlabelled:
        return (), (), ""
    with errors_about("an unlabelled file cannot be used; mend it, or move it out of the folder"):
        arrays, shapes = folder.arrays({name: unlabelled[name] for name in sorted(unlabelled)}, wanted)
        # No label depends on these grids, and the labelled videos have vouched for the options.
        check_durations(unlabelled, shapes, lenient=True)
        digest, nothing = hashlib.sha256(), (np.empty((0, 2)), np.empty(0, np.int64))
        videos = {name: _video(name, arrays[name].source, shapes[name], model_rate, *nothing) for name in arrays}
        means = try_each(videos, lambda name: _scan(videos[name], wanted.width, digest.update).mean(0, np.float64))
    return list(videos.values()), means.values(), digest.hexdigest()


def _commonest_width(shapes: Shapes) -> int:
    widths = Counter(shape.width for shape in shapes.values())
    if len(widths) > 1 and len({shape.rows for shape in shapes.values()}) == 1:
        raise InputError(
            "the feature arrays differ in width but not in length, so they look transposed; save them as [rows, width]"
        )
    return widths.most_common(1)[0][0]


def _commonest(grids: Iterable[TimeGrid]) -> TimeGrid:
    """Rates worked out from frames and a rounded duration all differ a little, so three digits decide."""
    ordered = sorted(grids, key=lambda grid: grid.rate)
    groups = [list(group) for _, group in groupby(ordered, key=lambda grid: f"{grid.rate:.3g}")]
    median = ordered[len(ordered) // 2].rate
    largest = max(groups, key=lambda group: (len(group), -abs(group[0].rate - median)))
    return largest[len(largest) // 2]


def _video(
    name: str, path: Path, shape: Shape, model_rate: float | None, seconds: FloatArray, labels: IntArray
) -> LabelledVideo:
    stored, _, grid = shape
    try:
        rows = stored if model_rate is None else rows_at(model_rate, stored, grid)
    except InputError as error:
        raise InputError(f"video {name!r}: {error}, or give all one length with --set resize_rows=192") from None
    own = resized_grid(grid, stored, rows)
    return LabelledVideo(
        name, path, rows, own.to_rows(seconds), labels, resampled_rows=None if rows == stored else rows, grid=own
    )


def _scan(video: LabelledVideo, width: int | None, digest: Callable[[bytes | memoryview], None]) -> FloatArray:
    """The file's checked features, after adding the video to a digest. To bound memory, do not keep them."""
    stored = open_npy(video.path, width)
    with errors_about(video.path):
        features = as_features(stored)
    for part in (video.name.encode(), features.data, video.spans.tobytes(), video.labels.tobytes()):
        digest(part)
    for fact in filter(None, (video.resampled_rows, video.user)):
        digest(str(fact).encode())
    return features


def _moments(features: FloatArray) -> tuple[FloatArray, FloatArray]:
    return features.mean(axis=0, dtype=np.float64), features.var(axis=0, dtype=np.float64)


def _pooled(moments: FloatArray, rows: list[int]) -> tuple[FloatArray, FloatArray]:
    """Each video's mean and variance [V, 2, width] -> the mean and standard deviation of all rows."""
    mean = np.average(moments[:, 0], axis=0, weights=rows)
    std = np.sqrt(np.average(moments[:, 1] + (moments[:, 0] - mean) ** 2, axis=0, weights=rows))
    return mean, np.where(std > 1e-6 * np.abs(mean) + 1e-20, std, 1.0)


def _usable_segments(
    videos: Annotations, extents: Mapping[str, tuple[float, float]], unseen_s: float, need_classes: bool
) -> dict[str, list[Segment]]:
    """The segments of each video in `extents`, less a few that are empty or outside it. Many such are refused.

    A recording may go on for `unseen_s` after its last row. A label that lies there is no fault, and is not used.
    """
    usable: dict[str, list[Segment]] = {name: [] for name in extents}
    stray: list[str] = []
    late: list[str] = []
    for name, extent in extents.items():
        duration = videos[name].duration
        for number, segment in enumerate(videos[name].segments or (), 1):
            where = f"video {name!r}: segment {number}"
            if segment.label is None and need_classes:
                raise InputError(f"{where} has no label; training needs a class for every segment")
            try:
                check_interval(segment.start, segment.end, (extent[0], extent[1] + unseen_s))
                if segment.start < extent[1]:
                    usable[name].append(segment)
            except InputError as error:
                (late if duration and duration <= segment.start < segment.end else stray).append(f"{where}: {error}")
    count = len(stray) + len(late) + sum(map(len, usable.values()))
    for faults, share in ((stray, _STRAY_SHARE), (late, _LATE_SHARE)):
        if len(faults) > share * count:
            others = len(stray) + len(late) - 1
            raise InputError(faults[0] + (f" ({others} more segments are unusable)" if others else ""))
    for fault in stray + late:
        log.warning("Left out: %s.", fault)
    return usable

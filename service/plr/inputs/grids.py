"""Each video's time grid, from how its features were extracted and what the annotations say about it."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass

from plr.core.annotations import Annotations, Video
from plr.core.errors import InputError, errors_about, quoted
from plr.core.grid import TimeGrid

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrameStride:
    """Row i is centred at frame `offset_frames + i * stride`. `fps` overrides each video's own frame rate."""

    stride: float
    offset_frames: float
    fps: float | None = None

    def grid(self, video: Video, rows: int) -> TimeGrid | None:
        fps = self.fps or video.fps
        return TimeGrid(fps / self.stride, self.offset_frames / fps) if fps else None

    def lacking(self, names: str) -> str:
        return (
            f'--stride needs the frame rate of {names}; give each a positive "fps", or "frame" and "duration", '
            "in JSON annotations, or give one --fps for all"
        )


@dataclass(frozen=True)
class FitDuration:
    """The rows, however many, divide the video's duration evenly."""

    def grid(self, video: Video, rows: int) -> TimeGrid | None:
        return TimeGrid.at(rows / video.duration) if video.duration and video.duration > 0 else None

    def lacking(self, names: str) -> str:
        return f'--fit-duration needs the duration of {names}; give each a positive "duration" in JSON annotations'


Timing = FrameStride | FitDuration


def timing_of(
    rate: float | None = None,
    offset: float | None = None,
    stride: float | None = None,
    window: float | None = None,
    offset_frames: float | None = None,
    fps: float | None = None,
    fit_duration: bool = False,
) -> Timing | None:
    """What the command line's options describe. None: one grid for all videos, which `rate` and `offset` may give."""
    positive = {"--stride": stride, "--window": window, "--fps": fps}
    ways: list[dict[str, float | None]] = [
        {"--rate": rate, "--offset": offset},
        {**positive, "--offset-frames": offset_frames},
        {"--fit-duration": fit_duration or None},
    ]
    used = [given[0] for way in ways if (given := [name for name, value in way.items() if value is not None])]
    if len(used) > 1:
        raise InputError(f"{used[0]} and {used[1]} place the rows in time in different ways; give one of them")
    for name, value in positive.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} is {value:g}; give a positive number of frames")
    if stride is None:
        if used and used[0] in ways[1]:
            raise InputError(f"{used[0]} needs --stride; give the frames from one feature row to the next")
        return FitDuration() if fit_duration else None
    if offset_frames is None:
        return FrameStride(stride, (window or stride) / 2, fps)
    if window is not None:
        raise InputError("--window and --offset-frames both place the first row; give one of them")
    if not math.isfinite(offset_frames):
        raise InputError(f"--offset-frames is {offset_frames:g}; give the frame at the first row's centre")
    return FrameStride(stride, offset_frames, fps)


def video_grids(
    videos: Annotations, rows: Mapping[str, int], timing: Timing | TimeGrid, *, lenient: bool = False
) -> dict[str, TimeGrid]:
    """The grid of each video in `rows`. Unless `lenient`, they are refused if most durations contradict them."""
    if isinstance(timing, TimeGrid):
        grids = dict.fromkeys(rows, timing)
    else:
        grids = {}
        for name, count in rows.items():
            with errors_about(f"video {name!r}"):
                if grid := timing.grid(videos[name], count):
                    grids[name] = grid
        if unknown := [name for name in rows if name not in grids]:
            raise InputError(timing.lacking(quoted(unknown)))

    durations = _durations(videos, rows)
    expected = {name: grids[name].rate * duration for name, duration in durations.items()}
    # A feature window leaves a few rows fewer than the duration suggests.
    off = [name for name in durations if abs(rows[name] - expected[name]) > max(8, 0.1 * rows[name])]
    if len(off) > len(durations) / 2 and not lenient:
        seconds = sum(durations[name] for name in off)
        used, implied = (sum(counts[name] for name in off) / seconds for counts in (expected, rows))
        raise InputError(
            f"the time grid has {used:.3g} rows a second but the durations imply about {implied:.3g} rows a second; "
            "check --rate, or --stride and the frame rate, or give --fit-duration for features of a fixed length, "
            "and check that the arrays are [rows, width] and not transposed"
        )
    if off:
        log.warning("The durations of %s do not fit their rows and time grid; times there may be off.", quoted(off))
    return grids


def implied_rate(videos: Annotations, rows: Mapping[str, int]) -> float:
    """The one feature rate that all the videos' durations agree on."""
    durations = _durations(videos, rows)
    rate = sum(rows[name] for name in durations) / sum(durations.values()) if durations else None
    if rate is None or any(abs(rows[name] - rate * duration) > 1.5 for name, duration in durations.items()):
        raise InputError(
            "the annotations' durations do not fix one feature rate; give --rate, in feature rows a second, "
            "or --stride or --fit-duration if it differs by video"
        )
    # Videos of one length agree on a rate even if a feature window has cost each of them some rows.
    level = logging.INFO if len({rows[name] for name in durations}) > 1 else logging.WARNING
    log.log(level, "Using %.6g rows a second, from the videos' durations; --rate overrides it.", rate)
    return float(f"{rate:.6g}")


def _durations(videos: Annotations, rows: Mapping[str, int]) -> dict[str, float]:
    return {name: duration for name in rows if (duration := videos[name].duration) and duration > 0}

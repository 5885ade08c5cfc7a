import numpy as np
import pytest

from plr import InputError
from plr.core.annotations import Video
from plr.core.grid import TimeGrid
from plr.inputs.grids import timing_of, video_grids


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"stride": 4}, TimeGrid(6, 2 / 24)),
        ({"stride": 4, "window": 16}, TimeGrid(6, 8 / 24)),
        ({"stride": 4, "offset_frames": 0}, TimeGrid(6, 0)),
        ({"stride": 4, "fps": 25}, TimeGrid(6.25, 2 / 25)),
        ({"fit_duration": True}, TimeGrid(5.8, 0.5 / 5.8)),
    ],
)
def test_a_videos_grid_follows_the_options(options, expected):
    assert video_grids({"a": Video(None, duration=10, fps=24)}, {"a": 58}, timing_of(**options)) == {"a": expected}


def test_actionformers_offset_formula():
    grid = timing_of(stride=4, window=16).grid(Video(None, fps=30), 100)

    assert grid.to_rows(np.array([0, 0.26667, 10])) == pytest.approx([-2, 0, 73], abs=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stride": 4, "rate": 3}, "--rate and --stride"),
        ({"stride": 4, "offset": 0}, "--offset and --stride"),
        ({"stride": 4, "fit_duration": True}, "--stride and --fit-duration"),
        ({"stride": 4, "window": 16, "offset_frames": 8}, "--window and --offset-frames"),
        ({"fps": 30}, "--fps needs --stride"),
        ({"offset_frames": 0}, "--offset-frames needs --stride"),
        ({"stride": 0}, "--stride is 0"),
        ({"stride": 4, "fps": float("nan")}, "--fps is nan"),
    ],
)
def test_options_that_clash_or_lack_another_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        timing_of(**options)


@pytest.mark.parametrize(
    ("options", "video", "cause"),
    [
        ({"stride": 4}, Video(None, duration=10), "frame rate of 'a'"),
        ({"fit_duration": True}, Video(None, fps=30), "duration of 'a'"),
        ({"stride": 8}, Video(None, duration=10, fps=30), "imply about 7.5 rows"),
    ],
)
def test_a_grid_is_neither_guessed_nor_used_against_the_durations(options, video, cause):
    with pytest.raises(InputError, match=cause):
        video_grids({"a": video}, {"a": 75}, timing_of(**options))

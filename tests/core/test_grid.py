import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plr import InputError
from plr.core.grid import TimeGrid, resize, rows_at


def test_actionformer_grid_puts_time_zero_two_rows_before_the_first():
    grid = TimeGrid(rate=30 / 4, offset=8 / 30)

    assert grid.to_rows(np.array([0.0, 10.0])) == pytest.approx([-2.0, 73.0])
    assert grid.to_seconds(np.array([0.0])) == pytest.approx([8 / 30])


@pytest.mark.parametrize(
    ("rate", "offset", "expected"),
    [(None, None, (4, 1)), (2, None, (2, 0.25)), (None, 0, (4, 0)), (2, 3, (2, 3))],
)
def test_a_rate_without_an_offset_centres_the_first_row(rate, offset, expected):
    assert TimeGrid(4, 1).overridden(rate, offset) == TimeGrid(*expected)


@pytest.mark.parametrize(
    ("grid", "expected"),
    [
        (TimeGrid.at(2), (0, 5)),
        (TimeGrid(2, 1), (0, 6.5)),
        (TimeGrid(2, 0), (0, 4.75)),
        (TimeGrid(2, 100), (99.75, 104.75)),
    ],
)
def test_extent_of_ten_rows(grid, expected):
    assert grid.extent(10) == pytest.approx(expected)


@pytest.mark.parametrize("rate", [0, -1, float("nan"), float("inf")])
def test_unusable_rates_are_refused(rate):
    with pytest.raises(InputError, match="rows per second"):
        TimeGrid.at(rate)


@given(st.integers(4, 200), st.floats(0.5, 2), st.floats(-5, 5))
def test_resampled_rows_keep_their_place_in_time(rows, factor, offset):
    grid = TimeGrid(3, offset)
    clock = grid.to_seconds(np.arange(rows))[:, None]

    resized, new = resize(clock, grid, rows_at(3 * factor, rows, grid))

    assert resized[1:-1, 0] == pytest.approx(new.to_seconds(np.arange(len(resized)))[1:-1], abs=1e-4)


@pytest.mark.parametrize("rate", [1.4, 6.1])
def test_rates_more_than_twofold_apart_are_refused(rate):
    with pytest.raises(InputError, match="twofold"):
        rows_at(3, 10, TimeGrid.at(rate))

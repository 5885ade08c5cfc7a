import io
import random
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import motion
from plr.core.errors import InputError
from plr.formats.files import read_annotations
from plr.inputs.signals import features as module
from plr.inputs.signals.features import Trace, features_of
from plr.inputs.signals.samples import Signal
from plr.inputs.signals.table import SignalTable, signal_tables
from plr.schemas.models import SignalFeatureSpec

SEGMENTS = [(2, 6, "jump"), (6, 9, "run")]
VALUES = motion.recording(SEGMENTS, 12)
HEADER, *ROWS = motion.table(VALUES, SEGMENTS)
SENSING = SignalFeatureSpec(channels=3, names=("x", "y", "z"), rate=2.5, samples=8, keeps_samples=True)


def opened(lines):
    return SignalTable(io.BytesIO("\n".join(lines).encode()), "test")


def features(lines):
    return features_of(opened(lines).signal_for(SENSING), SENSING)


def timed(name, spell):
    cells = [row.split(",") for row in ROWS]
    return [f"x,y,z,{name},label", *(",".join([*c[:3], spell(n / 20), c[4]]) for n, c in enumerate(cells))]


SAVED = {
    "clean": [HEADER, *ROWS],
    "tabs": [line.replace(",", "\t") for line in (HEADER, *ROWS)],
    "decimal commas": [line.replace(",", ";").replace(".", ",") for line in (HEADER, *ROWS)],
    "a byte-order mark and CRLF": [f"\ufeff{HEADER}\r", *(f"{row}\r" for row in ROWS)],
    "case and spaces": [" X , Y, Z ,Time Stamp,Label ", *(row.replace(",", " , ") for row in ROWS)],
    "reordered": [",".join(line.split(",")[::-1]) for line in (HEADER, *ROWS)],
    "other columns": [f",user,note,{HEADER}", *(f"{n},7,fine,{row}" for n, row in enumerate(ROWS))],
    "a title and empty rows": ["Time series, wrist", "", HEADER, *ROWS[:9], "", ",,,,", *ROWS[9:], ""],
    "a title above tabs": ["Time series, wrist", *(line.replace(",", "\t") for line in (HEADER, *ROWS))],
    "quoted": [",".join(f'"{cell}"' for cell in line.split(",")) for line in (HEADER, *ROWS)],
    "a closing comma": [HEADER, *(f"{row}," for row in ROWS)],
    "two files joined": [HEADER, *ROWS[:100], HEADER, *ROWS[100:]],
    "shuffled": [HEADER, *random.Random(0).sample(ROWS, len(ROWS))],
    "newest first": [HEADER, *ROWS[::-1]],
    "every row twice": [HEADER, *(row for row in ROWS for _ in range(2))],
    "a part sent again": [HEADER, *ROWS[:200], *ROWS[40:]],
    "seconds": timed("t", str),
    "milliseconds": timed("time", lambda s: str(round(1000 * s))),
    "nanoseconds since boot": timed("time (ns)", lambda s: str(round((8e4 + s) * 1e9))),
    "milliseconds since boot, like a date": timed("timestamp", lambda s: str(round(1.5e9 + 1000 * s))),
    "packets": timed("timestamp", lambda s: str(1_700_000_000_000 + round(20 * s) // 10 * 500 + round(20 * s) % 10)),
    "whole seconds": timed("time_s", lambda s: str(int(s))),
    "clock times": timed("Time", lambda s: f"14:07:{s:06.3f}"),
    "dates": timed("datetime", lambda s: datetime.fromtimestamp(1.7e9 + s, UTC).isoformat()),
}


@pytest.mark.parametrize("lines", SAVED.values(), ids=SAVED)
def test_a_table_as_people_save_it_equals_the_plain_array(lines):
    labels = opened(lines).labels(None, 20)

    assert features(lines) == pytest.approx(features_of(Signal(VALUES, 20), SENSING), abs=2e-3)
    assert [(round(s.start, 4), round(s.end, 4), s.label) for s in labels.segments] == SEGMENTS
    assert sorted(name.casefold() for name in opened(lines).channels(None)) == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([], "no header names a time column"),
        ([HEADER], "no samples"),
        ([HEADER, ROWS[0]], "two samples or more"),
        (timed("time", lambda s: "1.7E+12"), "240 samples have 1 different times"),
        ([HEADER, *ROWS[:5], "1,oops,3,1700000000260,run", *ROWS[6:]], "line 7: 'y' is 'oops'"),
        ([HEADER, *ROWS[:5], "1,2,3,,run", *ROWS[6:]], "line 7: the time is ''"),
        ([HEADER, *ROWS[:5], "1,5,2,5,3,5,1700000000260,run", *ROWS[6:]], "line 7"),
        ([HEADER, *ROWS[:5], "1,2,3,0,run"], "hours, and the limit is 222"),
        ([HEADER, *ROWS, *motion.table(VALUES + 1, SEGMENTS)[1:]], "clock goes back"),
        ([f"{HEADER},sensor", *(f"{row},{kind}" for row in ROWS for kind in ("acc", "gyro"))], "take turns"),
        ([*SAVED["seconds"], "1,2,3,1e308,run"], "beyond 1e"),
        ([HEADER.replace("y", "w"), *ROWS], "no column 'y'"),
        ([HEADER, *ROWS[::3]], "6.67 samples a second"),
        ([HEADER, *("," + row.partition(",")[2] for row in ROWS)], "'x' has no values"),
        (timed("time", lambda s: f"23:59:{55 + s:.2f}" if s < 5 else f"00:00:{s - 5:05.2f}"), "midnight"),
    ],
)
def test_an_unusable_table_names_the_cause(lines, cause):
    with pytest.raises(InputError, match=cause):
        features(lines)


def test_whole_numbers_of_an_unknown_unit_are_not_guessed():
    with pytest.raises(InputError, match="time_ms"):
        opened(SAVED["milliseconds"]).signal(["x"], None)


@pytest.mark.parametrize(
    ("header", "time", "channels"),
    [
        ("T,userAcceleration.x,B (T),time_s,user_id,target", "time_s", ["T", "userAcceleration.x", "B (T)"]),
        ("epoch (ms),elapsed (s),x-axis (g),sample,activityID,y_true", "epoch (ms)", ["x-axis (g)"]),
    ],
)
def test_which_columns_are_channels(header, time, channels):
    layout = opened([header, "1,2,3,4,5,6"]).layout

    assert (layout.header[layout.time], layout.number_columns(None)) == (time, channels)


@pytest.mark.parametrize("header", ["video,Start Time (s),Duration (s),label", "video,time,duration,label"])
def test_a_list_of_events_is_no_signal(tmp_path, header):
    with pytest.raises(InputError, match="video, start and end"):
        read_annotations(motion.write(tmp_path / "a.csv", [header, "v,1,3,walk", "v,10,2,run"]))


def test_a_damaged_file_in_a_folder_is_named_and_look_alike_labels_too(tmp_path, caplog):
    motion.write(tmp_path / "a.csv", [HEADER, *ROWS[:60], *(row.upper() for row in ROWS[60:])])
    motion.write(tmp_path / "labels.csv", ["video,start,end,label", "a,1,2,run"])
    assert list(read_annotations(tmp_path)) == ["a"]
    assert "'JUMP', 'jump' are read as different" in caplog.text

    motion.write(tmp_path / "b.csv", [HEADER.replace("timestamp", "zeit"), *ROWS])
    with pytest.raises(InputError, match=r"b\.csv: no header names a time"):
        read_annotations(tmp_path)


def test_an_excerpt_keeps_its_own_clock():
    lines = timed("t", lambda s: str(s + 3))

    assert opened(lines).labels(None, None).segments[0].start == 5
    assert Trace.of(features(lines), SENSING.grid, SENSING).dropouts == pytest.approx(np.array([[0, 3]]), abs=0.06)


def test_a_dropout_is_marked_and_ends_a_label_whether_rows_or_cells_are_missing():
    lost = [HEADER, *ROWS[:60], *ROWS[100:]]
    blank = [HEADER, *ROWS[:60], *("," + row.partition(",")[2] for row in ROWS[60:100]), *ROWS[100:]]

    for lines in (lost, blank):
        assert Trace.of(features(lines), SENSING.grid, SENSING).dropouts == pytest.approx(np.array([[3, 5]]), abs=0.06)
    assert [(s.start, s.end) for s in opened(lost).labels(None, None).segments] == [(2, 3), (5, 6), (6, 9)]


def test_a_slow_channel_is_no_dropout_and_a_dead_one_is():
    values = VALUES.copy()
    values[np.arange(len(values)) % 20 > 0, 0] = np.nan

    assert not features_of(Signal(values, 20), SENSING)[:, -1].any()
    values[5:, 1] = np.nan
    assert features_of(Signal(values, 20), SENSING)[1:-1, -1].all()


def test_uneven_times_are_resampled_and_fast_motion_does_not_fold():
    times = np.sort(np.arange(4000) / 200 + np.random.default_rng(0).uniform(0, 0.004, 4000))
    values = np.sin(2 * np.pi * times[:, None] * [0.5, 20])

    even, missing = Signal(values, 200, times).resampled(20, 10, 390)

    assert even[:, 0] == pytest.approx(np.sin(np.pi * ((np.arange(10, 390) + 0.5) / 20 - 0.0025)), abs=0.01)
    assert np.abs(even[:, 1]).max() < 0.05
    assert not missing.any()


def test_standardised_features_do_not_depend_on_the_unit():
    def standardised(gain):
        rows = features_of(Signal(gain * VALUES, 20), SENSING)[:, :-1].astype(float)
        return (rows - rows.mean(axis=0)) / rows.std(axis=0)

    assert standardised(4096) == pytest.approx(standardised(1), abs=1e-3)


@given(st.integers(1, 240), st.integers(100, 3000), st.integers(0, 200))
def test_features_do_not_depend_on_the_size_of_the_blocks(samples, at_once, lost):
    kept = np.flatnonzero((np.arange(samples) <= lost) | (np.arange(samples) > lost + 70))
    signal = Signal(VALUES[kept], 20, kept / 20)
    whole = features_of(signal, SENSING)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "_VALUES_AT_ONCE", at_once)
        assert features_of(signal, SENSING) == pytest.approx(whole, abs=0.02)


def test_the_real_watch_files(real_data, cli, tmp_path):
    labels = read_annotations(real_data / "watch")["s11_02_sw"]
    run = cli("extract", real_data / "watch", "--out", tmp_path)

    assert [s.label for s in labels.segments[:4]] == ["SEATED", "STANDING_UP", "WALKING", "TURNING"]
    assert len(np.load(tmp_path / "s11_02_sw.npy")) == round(2.5 * labels.duration)
    assert "x_acc, y_acc, z_acc, x_gyro, y_gyro, z_gyro)" in run.notes
    assert "warning" not in run.notes


def with_column(name, cell_of, repeats=1):
    rows = [row.rsplit(",", 2)[0] for row in ROWS] * repeats
    return [f"time_s,ax,ay,az,{name}", *(f"{n / 20},{row},{cell_of(n)}" for n, row in enumerate(rows))]


@pytest.mark.parametrize(
    ("name", "cell_of"),
    [
        ("state_y", lambda n: n // 100 % 3),
        ("y", lambda n: float(n // 40 % 2)),
        ("exercise", lambda n: 0 if n < 900 else 7),
        ("step", lambda n: n // 100),
        ("doing", lambda n: 1 if n // 300 % 2 == 0 else ""),
    ],
)
def test_the_numbers_of_classes_are_no_channel_under_any_name(name, cell_of, caplog):
    table = opened(with_column(name, cell_of, repeats=4))

    assert table.channels(None) == ["ax", "ay", "az"]
    assert all(word in caplog.text for word in (repr(name), "--field", "--channels"))
    assert table.signal_for(SignalFeatureSpec(channels=3, rate=2.5, samples=8)).names == ("ax", "ay", "az")
    # As a model that has it among its channels asks for it.
    assert table.signal_for(SENSING.model_copy(update={"names": ("ax", "ay", name)})).names == ("ax", "ay", name)


@pytest.mark.parametrize(
    ("name", "cell_of"),
    [
        ("gain", lambda n: 4),
        ("counts", lambda n: n * 7 % 3),
        ("tilt", lambda n: round(4 * np.sin(n / 60))),
        ("heart_rate", lambda n: 60 + n // 50 * 7 % 11),
        ("pulse", lambda n: "" if n % 20 else 60 + n % 7),
        ("drift", lambda n: 0 if n < 900 else 0.5),
    ],
)
def test_a_coarse_or_constant_measurement_is_a_channel(name, cell_of):
    assert opened(with_column(name, cell_of, repeats=4)).channels(None) == ["ax", "ay", "az", name]


@pytest.mark.parametrize(("second", "channels"), [(1, "(ax, ay, az, exercise)"), (2, "(ax, ay, az)")])
def test_a_class_that_fills_a_recording_shows_in_the_other_files(cli, tmp_path, second, channels):
    motion.write(tmp_path / "in/a.csv", with_column("exercise", lambda n: 1))
    motion.write(tmp_path / "in/b.csv", with_column("exercise", lambda n: second))

    assert channels in cli("extract", tmp_path / "in", "--out", tmp_path / "out").notes


def test_a_signal_of_switches_alone_needs_its_channels_listed():
    table = opened(["time_s,door", *(f"{n / 20},{n // 30 % 2}" for n in range(200))])

    with pytest.raises(InputError, match="--channels"):
        table.channels(None)
    assert table.signal(["door"], None).values.sum() == 90


@pytest.mark.parametrize("labels", [["a,1,2,run"], ["My labels", "File;Onset (s);Offset (s)", "a;1;2"]])
def test_labels_beside_signals_are_passed_over_and_a_signal_without_its_header_is_not(tmp_path, labels):
    signal, damaged = motion.write(tmp_path / "a.csv", [HEADER, *ROWS]), motion.write(tmp_path / "b.csv", ["0,1,2,3"])
    motion.write(tmp_path / "labels.csv", labels)

    assert signal_tables(tmp_path) == [signal, damaged]

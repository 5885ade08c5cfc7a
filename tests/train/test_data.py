import json
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import TINY
from plr import InputError
from plr.core.annotations import Segment, Video, in_subset
from plr.core.grid import TimeGrid, resize, rows_at
from plr.formats.files import read_annotations, read_ids
from plr.inputs.folder import RecordingFolder
from plr.schemas.inputs import InputOptions
from plr_train.data.dataset import load_dataset
from plr_train.data.selection import TrainingVideos, draw_labelled, parse_share
from plr_train.data.videos import make_folds

JUMP = [Segment(2, 5, "jump")]
I3D = {"stride": 4, "offset_frames": 8}


def folder_of(path, **arrays):
    for name, array in arrays.items():
        if isinstance(array, bytes):
            (path / f"{name}.npy").write_bytes(array)
        else:
            np.save(path / f"{name}.npy", array)
    return RecordingFolder(path)


def load_with(labelled, folder, unlabelled=None, resized=False, **options):
    placed = RecordingFolder(folder.path, InputOptions(**options))
    return load_dataset(labelled, placed, unlabelled=unlabelled, resized=resized)


def noise(seed, rows=40, width=3):
    return np.random.default_rng(seed).normal(seed, 1, (rows, width))


def clock(fps, seconds=20):
    """Features of a 16-frame window that advances 4 frames. Each row holds the time of its centre."""
    return np.arange(8, seconds * fps - 7, 4)[:, None] / fps


def showing(*classes):
    return Video([Segment(0, 1, label) for label in classes])


def test_unlabelled_videos_come_from_three_places_and_never_from_another_subset(tmp_path, caplog):
    caplog.set_level("INFO", "plr_train")
    annotations = {
        "kept": Video(JUMP, "train"),
        "hidden": Video([Segment(9, 1, "leak")], "train"),
        "bare": Video(None, "train"),
        "fileless": Video(None, "train"),
        "loose": Video(JUMP),
        **{name: Video(JUMP, "test") for name in ("t1", "t2.mp4", "v_t3", "T4", "t5.mp4", "t5.avi")},
    }
    closed = dict.fromkeys(["loose", "t1", "v_t1", "t2", "v_v_t3", "t4", "t5"], b"never opened")
    folder = folder_of(tmp_path, kept=noise(0), v_hidden=noise(1), bare=noise(2), extra=noise(3, 7), **closed)
    selection = TrainingVideos(annotations, folder)

    kept = selection.labelled(["kept"])
    others = selection.unlabelled(kept)
    dataset = load_with(kept, folder, rate=4, unlabelled=others)

    assert list(others) == ["hidden", "bare", "extra"]
    assert "1 whose labels are hidden, 1 listed without annotations and 1 feature files" in caplog.text
    assert all(video.segments is None for video in others.values())
    assert [(v.name, v.rows, v.spans.shape, v.labels.shape) for v in dataset.unlabelled] == [
        (name, rows, (0, 2), (0,)) for name, rows in (("bare", 40), ("extra", 7), ("hidden", 40))
    ]
    assert dataset.unlabelled[2].read() == pytest.approx(noise(1))


def test_a_file_that_another_subset_claims_is_not_taken_on_a_loose_match(tmp_path):
    selection = TrainingVideos({"a": Video(JUMP, "train"), "v_a": Video(JUMP, "test")}, folder_of(tmp_path, v_a=b""))

    with pytest.raises(InputError, match="outside this subset"):
        selection.labelled()


def test_unlabelled_videos_change_only_their_own_digest(tmp_path):
    def load(**others):
        folder = folder_of(tmp_path, a=clock(30), **{name: clock(24) + shift for name, shift in others.items()})
        unlabelled = dict.fromkeys(others, Video(None, fps=24))
        return load_with({"a": Video(JUMP, fps=30)}, folder, **I3D, unlabelled=unlabelled)

    datasets = [load(), load(b=0, c=0), load(b=0, c=1), load(b=0, d=0)]

    assert len({(d.digest, d.grid, *d.classes, d.mean.tobytes(), d.std.tobytes()) for d in datasets}) == 1
    assert len({d.unlabelled_digest for d in datasets}) == 4
    assert load(c=0, b=0).unlabelled_digest == datasets[1].unlabelled_digest


@pytest.mark.parametrize(
    ("content", "cause"), [(noise(0, width=5), "width 5"), (np.full((9, 3), np.nan), "NaN"), (b"junk", "damaged")]
)
def test_all_bad_unlabelled_files_are_named(tmp_path, content, cause):
    folder = folder_of(tmp_path, a=noise(0), b=content, c=noise(1), d=content)

    with pytest.raises(InputError, match=rf"b\.npy: .*{cause}.*also unusable: 'd'"):
        load_with({"a": Video(JUMP)}, folder, rate=4, unlabelled=dict.fromkeys("bcd", Video(None)))


def test_memory_goes_by_one_video_and_reading_by_the_rows_asked_for(tmp_path):
    shape = 4096, 64
    one = 4 * shape[0] * shape[1]
    for index in range(48):
        np.lib.format.open_memmap(tmp_path / f"{index}.npy", "w+", np.float16, shape)  # sparse
    labelled = {str(index): Video(JUMP, fps=30) for index in range(16)}
    unlabelled = {str(index): Video(None, fps=25) for index in range(16, 48)}

    tracemalloc.start()
    try:
        dataset = load_with(labelled, RecordingFolder(tmp_path), **I3D, unlabelled=unlabelled)
        held, loading = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        for video in (*dataset.videos, *dataset.unlabelled):
            video.read(1000, 100)
        reading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    # A labelled video's variance is taken in float64, beside its float32 copy.
    assert loading < 3.5 * one
    assert max(held, reading) < 0.5 * one


@given(fps=st.sampled_from([24, 25, 29.97, 30, 50]), start=st.floats(1, 9), first=st.integers(0, 140))
def test_labels_and_rows_line_up_at_any_frame_rate(tmp_path_factory, fps, start, first):
    path = tmp_path_factory.getbasetemp() / "clocks"
    path.mkdir(exist_ok=True)
    folder = folder_of(path, a=clock(fps), b=clock(30), c=clock(30), u=clock(fps))
    rates = {"a": fps, "b": 30, "c": 30}
    labelled = {name: Video([Segment(start, 2 * start, "x")], duration=20, fps=rate) for name, rate in rates.items()}

    dataset = load_with(labelled, folder, **I3D, unlabelled={"u": Video(None, fps=fps)})

    video, own = dataset.videos[0], TimeGrid(fps / 4, 8 / fps)
    served, _ = resize(clock(fps).astype(np.float32), own, rows_at(7.5, len(clock(fps)), own))
    assert dataset.grid == TimeGrid(7.5, 8 / 30)
    assert video.rows == len(served)
    assert np.array_equal(video.read(), served)
    assert np.array_equal(dataset.unlabelled[0].read(first, 20), served[first : first + 20])
    assert np.interp(video.spans[0], range(video.rows), served[:, 0]) == pytest.approx([start, 2 * start], abs=1e-4)


def test_the_pieces_of_a_resampled_recording_keep_their_labels(tmp_path):
    folder = folder_of(tmp_path, a=clock(24), b=clock(30), c=clock(30))
    labelled = {"a": Video([Segment(t, t + 2, "x") for t in (1, 6, 11, 16)], fps=24)}
    dataset = load_with(labelled | dict.fromkeys("bc", Video([], fps=30)), folder, **I3D)

    pieces = [piece for fold in make_folds(dataset.videos, 1) for piece in fold if piece.name == "a"]

    starts = [np.interp(piece.spans[0, 0], range(piece.rows), piece.read()[:, 0]) for piece in pieces]
    assert starts == pytest.approx([1, 6, 11, 16], abs=1e-4)
    assert [len(piece.read(5)) for piece in pieces] == [piece.rows - 5 for piece in pieces]


def test_rates_that_differ_by_rounding_count_as_one(tmp_path):
    rates = {"a": 25, "b": 25, "c": 29.999, "d": 30.001, "e": 30.002}
    folder = folder_of(tmp_path, **{name: clock(fps) for name, fps in rates.items()})

    dataset = load_with({name: Video(JUMP, fps=fps) for name, fps in rates.items()}, folder, **I3D)

    assert dataset.grid.rate == 30.001 / 4


def test_features_of_one_length_need_a_model_that_resizes(tmp_path):
    folder = folder_of(tmp_path, v_a=noise(0, 100), v_b=noise(1, 100))
    labelled = {"a": Video(JUMP, duration=10), "b": Video(JUMP, duration=200)}

    dataset = load_with(labelled, folder, fit_duration=True, resized=True)

    assert [(video.rows, *video.spans[0]) for video in dataset.videos] == [(100, 19.5, 49.5), (100, 0.5, 2)]
    with pytest.raises(InputError, match=r"video 'b'.*twofold.*resize_rows"):
        load_with(labelled, folder, fit_duration=True)


def test_an_unlisted_file_is_used_only_if_its_frame_rate_is_known(tmp_path, caplog):
    labelled = {"a": Video(JUMP, fps=30)}
    folder_of(tmp_path, a=b"", extra=b"")

    def unlabelled(**options):
        return TrainingVideos(labelled, RecordingFolder(tmp_path, InputOptions(**options))).unlabelled(labelled)

    assert list(unlabelled(**I3D, fps=30)) == ["extra"]
    assert not unlabelled(**I3D)
    assert "no time grid: 'extra'" in caplog.text


def test_a_labelled_video_without_features_is_left_out_only_on_request(tmp_path, caplog):
    selection = TrainingVideos({"a": Video(JUMP), "gone": Video(JUMP)}, folder_of(tmp_path, a=b""))

    with pytest.raises(InputError, match=r"'gone'.*--skip-missing"):
        selection.labelled()
    assert list(selection.drawn(1.0, 0, skip_missing=True)) == ["a"]
    assert "'gone'" in caplog.text


def test_a_few_segments_may_lie_after_their_videos_stated_end(tmp_path):
    folder, late = folder_of(tmp_path, a=noise(0)), [Segment(11, 12, "jump")] * 2

    assert len(load_with({"a": Video(JUMP * 100 + late, duration=10)}, folder, rate=4).videos[0].labels) == 100
    for video in (Video(JUMP * 100 + late), Video(JUMP * 10 + late, duration=10)):
        with pytest.raises(InputError, match="wholly outside"):
            load_with({"a": video}, folder, rate=4)


@pytest.mark.parametrize(("text", "share"), [("0.1", 0.1), ("10%", 0.1), (".5", 0.5), ("1.0", 1), ("0.5 %", 0.005)])
def test_a_share_is_a_fraction_or_a_percentage(text, share):
    assert parse_share(text) == share


@pytest.mark.parametrize("text", ["1", "10", "0", "0%", "101%", "-0.1", "0,1", "nan", "", "10%%"])
def test_an_unclear_share_is_refused(text):
    with pytest.raises(InputError, match="--label-rate"):
        parse_share(text)


@given(st.lists(st.sets(st.sampled_from("abcde")), min_size=1, max_size=40), st.integers(1, 100), st.integers(0, 99))
def test_each_class_keeps_its_share_and_no_video_can_be_spared(classes, percent, seed):
    videos = {str(index): showing(*shown) for index, shown in enumerate(classes)}

    def enough(names):
        have, total = (Counter(c for name in part for c in classes[int(name)] or [None]) for part in (names, videos))
        return all(have[c] >= max(c is not None, (percent * count + 50) // 100) for c, count in total.items())

    drawn = draw_labelled(videos, percent / 100, seed)

    assert enough(drawn)
    assert not any(enough(set(drawn) - {name}) for name in drawn)
    assert drawn == draw_labelled(dict(reversed(videos.items())), percent / 100, seed)


def test_a_video_with_several_classes_serves_them_all():
    videos = {f"{shown}{index}": showing(*shown) for shown in ("a", "b", "c", "abc") for index in range(3)}

    splits = {tuple(draw_labelled(videos, 0.1, seed)) for seed in range(20)}

    assert splits == {("abc0",), ("abc1",), ("abc2",)}


def test_every_tenth_of_thumos14_loads(real_data, tmp_path):
    annotations = read_annotations(real_data / "thumos14" / "truth.json")
    for name, video in in_subset(annotations, "Validation").items():
        np.save(tmp_path / name, clock(video.fps, video.duration))
    folder = RecordingFolder(tmp_path)
    selection = TrainingVideos(annotations, folder, "Validation")

    datasets = [load_with(selection.drawn(0.1, seed), folder, **I3D) for seed in range(20)]

    assert {(len(dataset.classes), dataset.grid) for dataset in datasets} == {(20, TimeGrid(7.5, 8 / 30))}
    assert all(16 <= len(dataset.videos) <= 20 for dataset in datasets)
    assert len({dataset.digest for dataset in datasets}) == 20


def test_files_in_opentads_layout_train_detect_and_score(cli, tmp_path):
    labels = [{"segment": [2, 5], "label": "jump"}, {"segment": [7, 9], "label": "Ambiguous"}]
    rates = {"a": 30, "b": 30, "c": 25, "d": 24, "gone": 30, "test": 25}
    database = {
        name: {"subset": "validation" if name == "test" else "training", "duration": 20, "frame": 20 * fps}
        | {"annotations": labels}
        for name, fps in rates.items()
    }
    truth, model, found = tmp_path / "truth.json", tmp_path / "model", tmp_path / "found.csv"
    truth.write_text(json.dumps({"database": database}))
    folder_of(tmp_path, **{f"v_{name}": clock(fps) for name, fps in rates.items() if name != "gone"})
    common = ["--features", tmp_path, "--stride", 4, "--offset-frames", 8, "--skip-missing"]
    settings = TINY | {"steps": 2, "calibration_folds": 0, "windows": [9]}
    quick = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]

    trained = cli("train", truth, *common, "--out", model, "--label-rate", "50%", "--method", "paper", *quick)
    cli("detect", "--model", model, *common, "--annotations", truth, "--subset", "training", "--out", found)
    scored = cli("evaluate", truth, found, "--json")

    manifest = json.loads((model / "manifest.json").read_text())
    (saved,) = model.glob("runs/*/labelled.txt")
    assert "2 unlabelled videos: 2 whose labels are hidden, 0 listed" in trained.notes
    assert (manifest["classes"], manifest["training_ids"]) == (["jump"], read_ids(saved))
    assert list(json.loads(scored.out)["ap_per_class"]) == ["jump"]
    assert "trained on 2 of the 5 scored videos, with their labels" in scored.notes


def test_a_split_is_either_listed_or_drawn(cli):
    assert "give one" in cli("train", "a.json", "--features=f", "--out=m", "--labelled=i", "--label-rate=.1").error

"""Pose tables: their layouts, their features, and a model of them through every interface."""

import io
import json
import os
import pickle
from functools import partial
from types import SimpleNamespace

import h5py
import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clips
import plr
import poses
from helpers import serving, spans
from plr.core.errors import InputError
from plr.core.segments import tiou
from plr.formats.files import read_annotations
from plr.inputs.folder import RecordingFolder
from plr.inputs.kinds import ArrayRecording, PoseRecording, VideoRecording
from plr.inputs.poses.features import pose_features
from plr.inputs.poses.files import read_poses
from plr.inputs.poses.tracks import Poses, Track
from plr_train import train

WRITERS = {
    "deeplabcut.csv": poses.write_deeplabcut_csv,
    "table.h5": poses.write_deeplabcut_table,
    "fixed.h5": poses.write_deeplabcut_fixed,
    "sleap.h5": poses.write_sleap,
    "matlab.h5": partial(poses.write_sleap, axes=("frame", "node", "xy", "track")),
    "standard.h5": partial(poses.write_sleap, axes=("frame", "track", "node", "xy")),
    "custom.h5": partial(poses.write_sleap, axes=("xy", "node", "track", "frame"), dims=True),
    "sleap.csv": poses.write_sleap_csv,
}
STILL = poses.acting([], 2, 10)
# Of an animal with three points.
NOSE_TO_TAIL, SPEED, TURNING, SURENESS = 1, 5, 9, slice(-3, None)
TRUTH = clips.random_actions(9)


def read(path):
    return read_poses(io.BytesIO(path.read_bytes()))


def in_memory(xy, names=None):
    points, frames = [f"p{index}" for index in range(xy.shape[2])], np.arange(len(xy))
    names = names or [f"animal {index}" for index in range(xy.shape[1])]
    tracks = [Track.of(name, points, frames, xy[:, i], np.ones(xy.shape[::2])) for i, name in enumerate(names)]
    return Poses(len(xy), tracks)


def features(found, rate=10, spec=None):
    return pose_features(found, rate, spec or found.own_spec(rate))


def walking(frames, rate=10):
    """Along x at 16 a second, with 20 from nose to tail."""
    xy = np.zeros((frames, 1, 3, 2))
    xy[..., 0] = 16 * np.arange(frames)[:, None, None] / rate + [10, 0, -10]
    return xy


def ragged(seed, frames=40, animals=2, points=4):
    """With every way of being missing."""
    rng = np.random.default_rng(seed)
    xy = rng.normal(0, 3, (frames, animals, points, 2)).cumsum(axis=0)
    first = xy[0, 0, 0].copy()
    for shape in ((frames, animals, points), (frames, 1, 1), (1, animals, points), (1, animals, 1)):
        xy[np.broadcast_to(rng.random(shape) < rng.uniform(0, 0.5), xy.shape[:3])] = np.nan
    xy[0, 0, 0] = first
    return xy


@pytest.mark.parametrize("animals", [None, ["female", "male"]])
@pytest.mark.parametrize("name", WRITERS)
def test_every_layout_gives_the_same_points(tmp_path, name, animals):
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 600, (7, len(animals or "1"), 3, 2))
    scores = rng.uniform(0.6, 1, xy.shape[:3])
    xy[2, 0, 1] = xy[4] = np.nan

    found = read(WRITERS[name](tmp_path / name, xy, scores, animals=animals))

    assert (found.frame_count, RecordingFolder(tmp_path).kind) == (7, PoseRecording)
    assert animals is None or [track.name for track in found.tracks] == animals
    for index, track in enumerate(found.tracks):
        assert (track.points, track.frames.tolist()) == (poses.POINTS, [0, 1, 2, 3, 5, 6])
        assert track.xy == pytest.approx(xy[track.frames, index], nan_ok=True)
        assert track.sureness == pytest.approx((scores * ~np.isnan(xy[..., 0]))[track.frames, index])


def test_a_table_that_a_spreadsheet_saved_reads_the_same(tmp_path):
    plain = poses.write_deeplabcut_csv(tmp_path / "a.csv", STILL)
    text = plain.read_text().replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    (tmp_path / "b.csv").write_text(text, "utf-8-sig")

    assert features(read(tmp_path / "b.csv")).tolist() == features(read(plain)).tolist()


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["coords,x,y"], "no frames"),
        (["coords,x,y", "0,1,2", "0,1,2"], "frame 0 twice"),
        (["coords,x,y", "0.5,1,2"], "not numbered by frame"),
        (["coords,x,y", "1e12,1,2"], "the limit"),
        (["coords,x,y", "0,1,2", "1,1"], "line 5: it has 2 cells"),
        (["coords,x,y", "0,1,two"], "'two' is not a number"),
        (["coords,x,y", "labeled-data/a/img0.png,1,2"], "single labelled images"),
        (["coords,x,y,z", "0,1,2,3"], "three dimensions"),
        (["coords,x,likelihood", "0,1,1"], "lacks its x or its y"),
        (["coords,x,y,likelihood", "0,1,2,0.1"], "no point is found"),
        (["0,1,2"], "not a pose table"),
    ],
)
def test_an_unusable_table_is_refused_with_the_cause(lines, cause):
    with pytest.raises(InputError, match=cause):
        read_poses(io.BytesIO("\n".join(["scorer,n,n,n", "bodyparts,a,a,a", *lines]).encode()))


def test_column_names_that_would_run_code_are_refused(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with h5py.File(path := poses.write_deeplabcut_table(tmp_path / "a.h5", STILL), "r+") as file:
        file["df_with_missing/table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps([Maker()], 0))

    with pytest.raises(InputError, match="more than text"):
        read(path)
    assert not (tmp_path / "made").exists()


def test_tracks_that_would_fill_the_memory_are_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("tracks", (5000, 2, 10, 10**6), "f8", chunks=True)

    with pytest.raises(InputError, match="would expand"):
        read(tmp_path / "a.h5")


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 3), st.integers(1, 6))
def test_the_place_in_the_picture_changes_nothing(seed, frames, animals, points):
    xy = ragged(seed, frames, animals, points)
    shift = np.random.default_rng(seed).uniform(-2000, 2000, 2)

    np.testing.assert_allclose(features(in_memory(xy + shift)), features(in_memory(xy)), rtol=1e-4, atol=1e-3)


@given(st.integers(0, 10**6))
def test_points_and_animals_are_found_by_name_in_any_order(seed):
    found, order = in_memory(ragged(seed)), np.random.default_rng(seed).permutation(4)
    shuffled = [
        Track.of(
            track.name, [track.points[i] for i in order], track.frames, track.xy[:, order], track.sureness[:, order]
        )
        for track in reversed(found.tracks)
    ]

    assert features(Poses(40, shuffled), spec=found.own_spec(10)).tolist() == features(found).tolist()


@pytest.mark.parametrize("rate", [4, 10, 25, 120])
def test_speeds_are_in_seconds_whatever_the_files_rate(rate):
    rows = features(in_memory(walking(3 * rate, rate)), rate, in_memory(walking(1)).own_spec(10))

    assert len(rows) == 30
    assert rows[:, SPEED] ** 2 == pytest.approx(16)
    assert rows[:, NOSE_TO_TAIL] == pytest.approx(20)


def test_turning_is_in_radians_a_second():
    angle = 0.5 * np.arange(30) / 10
    xy = np.column_stack([np.cos(angle), np.sin(angle)])[:, None, None] * np.array([10, 0, -10])[:, None]

    assert features(in_memory(xy))[:, TURNING] ** 2 == pytest.approx(0.5, rel=0.01)


def test_a_hidden_point_stays_on_the_body_and_the_model_is_told(tmp_path):
    xy, scores = walking(60), np.ones((60, 1, 3))
    xy[10:40, 0, 0], scores[10:40, 0, 0] = 900, 0.01
    xy[45:48] = np.nan

    rows = features(read(poses.write_deeplabcut_csv(tmp_path / "a.csv", xy, scores)))

    assert rows[:, NOSE_TO_TAIL] == pytest.approx(20)
    assert rows[:, SPEED] ** 2 == pytest.approx(16)
    assert rows[[0, 20, 46], SURENESS].tolist() == [[1, 1, 1], [0, 1, 1], [0, 0, 0]]


def test_an_animal_that_is_away_stands_still_and_comes_back_without_a_dash():
    xy = walking(60)
    xy[10:40] = np.nan

    speeds = features(in_memory(xy))[:, SPEED] ** 2

    assert (speeds[12:38] == 0).all()
    assert speeds.max() == pytest.approx(16)


@pytest.mark.parametrize(("animals", "points"), [(1, 543), (2, 24), (7, 30), (32, 40)])
def test_the_width_is_bounded(animals, points):
    assert features(in_memory(ragged(0, 3, animals, points))).shape[1] <= 848


def test_the_pieces_of_numbered_tracks_are_joined():
    pair = np.concatenate([walking(60), walking(60) + np.array([0, 300])], axis=1)
    pieces = np.full((60, 5, 3, 2), np.nan)
    for track, (animal, part) in enumerate([(0, np.s_[:35]), (1, np.s_[:32]), (1, np.s_[32:]), (0, np.s_[35:])]):
        pieces[part, track] = pair[part, animal]
    pieces[50:52, 4] = 1000

    joined = features(in_memory(pieces, [f"track_{number}" for number in range(5)]))

    assert joined.tolist() == features(in_memory(pair)).tolist()


@pytest.mark.parametrize(
    ("names", "points", "cause"),
    [
        (["female", "male"], 3, "no point 'p3'"),
        (["female", "pup"], 4, r"2 animals \('female', 'pup'\) and the model takes 2 animals \('female', 'male'\)"),
        (["track_0"], 4, "it has one animal and"),
        (["track_0", "track_1", "track_2"], 4, "it has 3 animals and"),
    ],
)
def test_a_file_with_other_points_or_animals_is_refused(names, points, cause):
    spec = in_memory(np.ones((5, 2, 4, 2)), ["female", "male"]).own_spec(10)

    with pytest.raises(InputError, match=cause):
        features(in_memory(np.ones((5, len(names), points, 2)), names), spec=spec)


@pytest.mark.parametrize(
    "name",
    [
        f"day 1{poses.SUFFIX}.h5",
        f"day 1{poses.SUFFIX}_el_filtered.h5",
        "day 1DLC_HrnetW32_my_DLC_testJan8shuffle2_snapshot_200.h5",
        "day 1DeepCut_resnet101_mazeFeb22shuffle1_450000.h5",
        "day 1_superanimal_topviewmouse_hrnet_w32.h5",
        "labels.v001.000_day 1.analysis.h5",
        "day 1.mp4.predictions.analysis.h5",
    ],
)
def test_a_label_finds_the_trackers_file(tmp_path, name):
    poses.write_sleap(tmp_path / name, STILL)
    folder = RecordingFolder(tmp_path)

    assert folder.names == RecordingFolder(tmp_path / name).names == ["day 1"]
    assert [folder.ids.find(asked) for asked in ("C:\\day 1.mp4", name, "day 10")] == ["day 1", "day 1", None]


def test_what_deeplabcut_leaves_beside_a_video(tmp_path):
    (tmp_path / "a.mp4").touch()
    poses.write_deeplabcut_csv(tmp_path / f"a{poses.SUFFIX}.csv", STILL)
    assert RecordingFolder(tmp_path).kind is VideoRecording

    for ending in (".h5", "_filtered.h5", "_skeleton.h5"):
        poses.write_deeplabcut_table(tmp_path / f"a{poses.SUFFIX}{ending}", STILL)
    (tmp_path / "b.h5").write_text("cut short")
    folder = RecordingFolder(tmp_path)
    assert (folder.kind, folder.names) == (PoseRecording, ["a", "b"])
    assert folder.recording("a").source.name.endswith("_filtered.h5")
    assert ArrayRecording.files(tmp_path) == []

    poses.write_deeplabcut_table(tmp_path / f"a{poses.SUFFIX}0.h5", STILL)
    with pytest.raises(InputError, match="of the same video"):
        RecordingFolder(tmp_path)


def write_labels(path, videos):
    rows = (f"{name}.mp4,{start},{end},{label}" for name, own in videos.items() for start, end, label in own)
    path.write_text("\n".join(["video,start,end,label", *rows]))
    return path


def test_poses_are_refined_with_no_model_but_not_without_their_rate(cli, tmp_path):
    poses.write_sleap(tmp_path / "a.analysis.h5", poses.acting(TRUTH, 40, 10))
    shifts = np.resize([0.4, -0.4], len(TRUTH))
    shifted = [(start + shift, end + shift, label) for (start, end, label), shift in zip(TRUTH, shifts, strict=True)]
    rough = write_labels(tmp_path / "rough.csv", {"a": shifted})
    command = "refine", rough, "--features", tmp_path, "--out", tmp_path / "out.json", "--tolerance", 0.15

    assert "does not say its frame rate" in cli(*command).error
    assert cli(*command, "--rate", 10).error is None
    refined = spans(read_annotations(tmp_path / "out.json")["a.mp4"].segments)
    assert tiou(refined, np.array([edges for *edges, _ in TRUTH])).mean() > 0.88


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, videos = tmp_path_factory.mktemp("poses"), {f"day {n}": clips.random_actions(n) for n in range(4)}
    for seed, (name, segments) in enumerate(videos.items()):
        poses.write_deeplabcut_csv(folder / f"{name}{poses.SUFFIX}.csv", poses.acting(segments, 40, 5, seed))
    labels = write_labels(folder / "labels.csv", videos)
    train(labels, folder, folder / "model", rate=5, method="supervised", **clips.QUICK)
    with serving(folder / "model", PLR_STORE=str(folder / "store")) as url:
        yield SimpleNamespace(path=folder / "model", url=url)


@pytest.mark.parametrize("rate", [None, 30])
def test_every_interface_finds_the_same_actions(model, cli, tmp_path, rate):
    (new := tmp_path / "new" / "cage 1").mkdir(parents=True)
    xy = poses.acting(TRUTH, 40, rate or 5, 9)[:, :, ::-1]
    content = poses.write_sleap(new / "labels.000_a.analysis.h5", xy, points=poses.POINTS[::-1]).read_bytes()
    flags, fields = (("--rate", rate), {"rate": rate}) if rate else ((), {})

    cli("detect", "--model", model.path, "--features", new.parent, *flags, "--out", tmp_path / "direct.csv")
    cli("extract", new.parent, "--model", model.path, *flags, "--out", tmp_path / "features")
    cli("detect", "--model", model.path, "--features", tmp_path / "features", "--out", tmp_path / "arrays.csv")
    cli("jobs", "submit", new.parent, *flags, "--url", model.url, "--out", tmp_path / "job.csv")
    again = cli("jobs", "submit", new.parent, *flags, "--url", model.url, "--records", "--out", tmp_path / "r.csv")
    form = {"poses": content, "request": json.dumps(fields).encode()}
    posted = httpx.post(f"{model.url}/detect", files=form).json()["segments"]
    stored = httpx.post(f"{model.url}/poses", content=content, params=fields).json()

    found = read_annotations(tmp_path / "direct.csv")["cage 1/a"].segments
    assert tiou(np.array([edges for *edges, _ in TRUTH])[:, None], spans(found)).max(axis=1).min() > 0.7
    assert len({(tmp_path / f"{name}.csv").read_text() for name in ("direct", "arrays", "job")}) == 1
    assert [[s["start"], s["end"]] for s in posted] == spans(found).tolist()
    assert (stored["rate"], stored["seconds"], again.error) == (rate or 5, 40, None)
    assert "the server had 1 already" in again.notes
    with plr.Client(model.url) as client:
        assert spans(client.detect(stored["features_id"]).segments).tolist() == spans(found).tolist()
        late = client.detect(stored["features_id"], offset=100 + 0.5 / (rate or 5)).segments
        assert spans(late) == pytest.approx(spans(found) + 100, abs=1e-3)


def test_a_model_refuses_other_points_and_features_that_were_made_otherwise(model, cli, tmp_path):
    table = poses.write_deeplabcut_csv(tmp_path / "new" / "a.csv", STILL, points=("nose", "neck", "paw"))
    cli("extract", table.parent, "--rate", 5, "--out", tmp_path / "features")
    command = "detect", "--model", model.path, "--out", tmp_path / "found.csv", "--features"

    assert "no point 'tail'" in cli(*command, table.parent).error
    assert "made for another model" in cli(*command, tmp_path / "features").error
    assert "no point 'tail'" in httpx.post(f"{model.url}/poses", content=table.read_bytes()).json()["detail"]
    assert "takes pose tables" in httpx.post(f"{model.url}/detect", files={"table": b"1,2"}).json()["detail"]

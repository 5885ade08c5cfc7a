"""Recordings in subfolders, where one file name recurs, and the paths in labels that lead to them."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clips
import motion
from helpers import write_annotations
from plr.core.annotations import Segment, Video
from plr.core.errors import InputError
from plr.core.names import VideoIds
from plr.formats.files import read_annotations
from plr.formats.options import FormatOptions
from plr.inputs.folder import RecordingFolder
from plr.inputs.kinds import ArrayRecording, SignalRecording, VideoRecording
from plr_train.data.selection import TrainingVideos

IDS = ["s1/fall/01", "s2/fall/01", "s2/walk/02", "03", "s1/03"]
LABELLED = Video([Segment(1, 2, "jump")])


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ("s1/fall/01.mp4", "s1/fall/01"),
        ("./s2/fall/01", "s2/fall/01"),
        ("D:\\study\\videos\\s2\\fall\\01.MP4", "s2/fall/01"),
        ("/data/local-files/?d=videos%2Fs1/fall/01.mp4", "s1/fall/01"),
        ("02.mp4", "s2/walk/02"),
        ("walk/02", "s2/walk/02"),
        ("03.mp4", "03"),
        ("videos/03.mp4", "03"),
        ("videos/s1/03.mp4", "s1/03"),
        ("videos/s2/03.mp4", None),
        ("s3/fall/01.mp4", None),
        ("s1/walk/02.mp4", None),
    ],
)
def test_a_path_finds_its_file(asked, found):
    assert VideoIds(IDS).find(asked) == found


@pytest.mark.parametrize("asked", ["01", "01.mp4", "fall/01.mp4"])
def test_a_name_that_recurs_is_an_error(asked):
    with pytest.raises(InputError, match="could be any of 's1/fall/01', 's2/fall/01'"):
        VideoIds(IDS).find(asked)


@given(
    st.sets(st.lists(st.sampled_from(["a", "b", "c d"]), min_size=1, max_size=4).map("/".join), max_size=20),
    st.sampled_from(["", "./", "videos/", "/home/me/videos/", "C:/videos/"]),
    st.sampled_from("/\\"),
)
def test_every_file_of_any_tree_is_found_by_its_path(names, front, slash):
    ids = VideoIds(names)

    assert all(ids.find(f"{front}{name}.mp4".replace("/", slash)) == name for name in names)


def test_only_what_a_person_put_there_is_listed_and_each_file_once(tmp_path, caplog):
    root = touch(
        tmp_path / "videos", "a.mp4", "s1/a.mp4", "s1/._a.mp4", ".trash/b.mp4", "__MACOSX/a.mp4", "x.mp4/y.mov"
    )
    touch(root, "features/extraction.json", "features/a.npy")
    touch(tmp_path, "disk/c.mp4", "beside.mp4")
    links = {"latest": "s1", "s1/loop": "..", "up": "..", "self": "self", "more": "../disk", "more2": "../disk"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    (tmp_path / "disk" / "back").symlink_to(root)

    with caplog.at_level("INFO"):
        assert RecordingFolder(root).names == ["a", "more/c", "s1/a", "x.mp4/y"]
    assert "1 at the top, 1 in 'more', 1 in 's1'" in caplog.text


@pytest.mark.parametrize(
    ("files", "kind", "names"),
    [
        (["labels.csv", "s1/a.mp4", "mine/a.npy"], VideoRecording, ["s1/a"]),
        (["s1/a.mp4", "s1/a.avi"], VideoRecording, ["s1/a.avi", "s1/a.mp4"]),
        (["a.npy", "flow/a.npy", "s1/a.mp4"], ArrayRecording, ["a"]),
        (["s1/a.npy", "s2/a.npy", "out/sensing.json", "out/a.npy"], ArrayRecording, ["s1/a", "s2/a"]),
    ],
)
def test_what_a_mixed_folder_is_taken_to_hold(tmp_path, files, kind, names):
    folder = RecordingFolder(touch(tmp_path, *files))

    assert (folder.kind, folder.names) == (kind, names)


def test_signals_in_subfolders_are_their_own_labels(tmp_path):
    for user in ("u1", "u2"):
        motion.write(tmp_path / user / "a.csv", motion.table(motion.recording([(1, 2, "run")], 4), [(1, 2, "run")]))
    folder = RecordingFolder(tmp_path)

    assert folder.kind is SignalRecording
    assert folder.names == list(read_annotations(tmp_path)) == ["u1/a", "u2/a"]


def write_studio(path, links):
    tasks = [clips.studio_task(number, link, [(number + 1, 9, "jump")], 10) for number, link in enumerate(links)]
    path.with_suffix(".json").write_text(json.dumps(tasks))
    return path.with_suffix(".json")


def write_boris(path, links):
    rows = (f"o{number},jump,{number + 1},9,{link}" for number, link in enumerate(links))
    path.with_suffix(".csv").write_text("\n".join(["Observation id,Behavior,Start (s),Stop (s),Media file", *rows]))
    return path.with_suffix(".csv")


def write_via(path, links):
    project = {
        "attribute": {"1": {"aname": "what"}},
        "file": {n: {"fname": link} for n, link in enumerate(links)},
        "view": {n: {"fid_list": [n]} for n in range(len(links))},
        "metadata": {n: {"vid": n, "z": [n + 1, 9], "av": {"1": "jump"}} for n in range(len(links))},
    }
    path.with_suffix(".json").write_text(json.dumps(project))
    return path.with_suffix(".json")


def write_elan(path, links):
    for number, link in enumerate(links):
        video = Video([Segment(number + 1, 9, "jump")])
        write_annotations(path / str(number) / "same.eaf", {"mp4": video}, FormatOptions(media=link[:-3] + "{}"))
    return path


TOOLS = [
    (write_studio, "/data/local-files/?d=my%20videos/{}.mp4"),
    (write_studio, "https://bucket.example/videos/{}.mp4?signature=a/b"),
    (write_boris, "C:\\videos\\{}.mp4"),
    (write_via, "videos/{}.mp4"),
    (write_elan, "file:///C:/my%20videos/{}.mp4"),
]


@pytest.mark.parametrize("names", [IDS, IDS[1:3]], ids=["names recur in the labels", "only in the folder"])
@pytest.mark.parametrize(("write", "link"), TOOLS)
def test_a_tools_links_find_their_files(tmp_path, write, link, names):
    folder = RecordingFolder(touch(tmp_path / "videos", *(f"{name}.mp4" for name in IDS)))

    labels = folder.named(
        read_annotations(write(tmp_path / "labels", list(map(link.format, names))), FormatOptions(10))
    )

    starts = {stem: labels[name].segments[0].start for name, stem in folder.stems(labels).items()}
    assert starts == {name: number + 1 for number, name in enumerate(names)}


@pytest.mark.parametrize(("write", "link"), TOOLS)
def test_in_a_flat_folder_a_link_keeps_its_files_name_and_two_may_not_share_a_file(tmp_path, write, link):
    folder = RecordingFolder(touch(tmp_path / "videos", "01.mp4"))

    def labels(*names):
        return folder.named(read_annotations(write(tmp_path / "l", list(map(link.format, names))), FormatOptions(10)))

    assert list(labels("s1/01")) == ["01.mp4"]
    with pytest.raises(InputError, match="both match '01'"):
        labels("s1/01", "s2/01")


def test_a_subfolder_becomes_unlabelled_data_only_where_labels_are_in_subfolders_and_never_unseen(tmp_path, caplog):
    folder = RecordingFolder(touch(tmp_path, "a.mp4", "b.mp4", "s1/c.mp4", "test/d.mp4", "test/e.mp4"))

    def unlabelled(name):
        return list(TrainingVideos({name: LABELLED}, folder).unlabelled({name: LABELLED}))

    assert unlabelled("a") == ["b"]
    assert unlabelled("C:\\videos\\s1\\c.mp4") == ["a", "b", "test/d", "test/e"]
    assert "never mention them: 2 in 'test'" in caplog.text


def test_evaluate_pairs_paths_and_gives_no_credit_for_another_folders_video(cli, tmp_path):
    truth = write_studio(tmp_path / "truth", ["/videos/s2/01.mp4"])
    (tmp_path / "top.csv").write_text("video,start,end,label\n01,1,9,jump")
    (tmp_path / "found.csv").write_text("video,start,end,label\ns1/01,20,29,jump\ns2/01,1,9,jump")
    (tmp_path / "mixed.csv").write_text("video,start,end,label\ns1/01,20,29,jump\n01,1,9,jump")

    for files in ((truth, tmp_path / "found.csv", "--fps", 10), (tmp_path / "top.csv", tmp_path / "mixed.csv")):
        records = json.loads(cli("evaluate", *files, "--json").out)["records"]
        assert (records["tp"], records["fp"], records["fn"]) == (1, 1, 0)


def test_videos_of_one_name_stay_apart_from_extracting_to_scoring(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = {f"s{number}/fall/01": clips.random_actions(number, 20) for number in range(3)}
    for name, segments in truth.items():
        Path("videos", name).parent.mkdir(parents=True)
        clips.write_actions(Path("videos", f"{name}.mp4"), segments, 20)
    rows = (f"C:/videos/{name}.mp4,{s},{e},{label}".replace("/", "\\") for name in truth for s, e, label in truth[name])
    Path("videos/labels.csv").write_text("\n".join(["video,start,end,label", *rows]))
    Path("ids.txt").write_text("s0/fall/01\ns1\\fall\\01.mp4")
    making = "--encoder", clips.write_colour_encoder(Path("colours.onnx")), "--size", 16
    quick = ["--method=supervised", *(f"--set={name}={value}" for name, value in clips.QUICK.items())]

    assert "3 of them new" in cli("extract", "videos", *making, "--out", "videos/features").notes
    assert "0 of them new" in cli("extract", "videos", *making, "--out", "videos/features").notes
    assert "holds features from" in cli("extract", "videos", *making[:3], 8, "--out", "videos/features").error
    trained = cli("train", "videos/labels.csv", "--features=videos/features", "--labelled=ids.txt", "--out=m", *quick)
    assert trained.error is None
    for source, out in (("videos", "direct.csv"), ("videos", "cached.csv"), ("videos/features", "arrays.csv")):
        cli("detect", "--model", "m", "--features", source, "--out", out)
    for to, rate in (("elan", ()), ("frames", ("--fps", 5))):
        cli("detect", "--model=m", "--features=videos", "--videos=ids.txt", "--out", to, "--to", to, *rate)
        assert list(map(VideoIds(truth).find, read_annotations(Path(to), FormatOptions(5)))) == list(truth)[:2]

    assert len({np.load(f"videos/features/{name}.npy").tobytes() for name in truth}) == 3
    assert len({Path(f"{name}.csv").read_text() for name in ("direct", "cached", "arrays")}) == 1
    found = read_annotations(Path("direct.csv"))
    assert {name: video.trained_on for name, video in found.items()} == dict(
        zip(truth, ["labelled"] * 2 + [None], strict=True)
    )
    assert json.loads(cli("evaluate", "videos/labels.csv", "direct.csv", "--json").out)["average_map"] > 80

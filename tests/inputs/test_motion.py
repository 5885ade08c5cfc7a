"""Motion features of a generated scene: a textured figure that sways before a textured wall."""

import io
import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clips import write_colour_encoder, write_video
from plr.inputs.video import motion_rows
from plr.inputs.video.choice import MOTION_ALONE, choose_features
from plr.inputs.video.extractor import Extractor
from plr.inputs.video.motion import mirrored
from plr.schemas.inputs import FeatureOptions
from plr.settings import Compute

MOTION, CUT, CAMERA_RIGHT, CHANGE, RIGHT, LEFT = slice(0, 81), 132, 129, 0, 2, 6


def texture(seed, size):
    noise = np.random.default_rng(seed).integers(256, size=(size // 8, size // 8, 3), dtype=np.uint8)
    return cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC)


def scene(at=(80, 80), camera=lambda time: (0, 0), wall=lambda time: 0, sways=True):
    """The figure goes right for half a second, then left."""
    walls, figure = [texture(seed, 320) // 2 + 120 * seed for seed in (0, 1)], texture(2, 48)

    def picture(time):
        x, y = at[0] + 48 + sways * int(15.01 - abs(30 * (time % 1) - 15)), at[1] + 48
        whole = walls[wall(time)].copy()
        whole[y : y + 48, x : x + 48] = figure
        return cv2.warpAffine(whole, np.column_stack([np.eye(2), np.add(camera(time), -48)]), (224, 224))

    return picture


def extracted(path, spec=MOTION_ALONE, graph=b""):
    with path.open("rb") as video:
        Extractor(spec, graph, Compute()).write(video, out := io.BytesIO())
    return np.load(io.BytesIO(out.getvalue()))


@pytest.fixture
def rows(tmp_path):
    return lambda picture, fps=30: extracted(write_video(tmp_path / "v.mp4", np.arange(2 * fps) / fps, picture))


def likeness(one, other):
    return np.corrcoef(*((rows[:, MOTION] - rows[:, MOTION].mean(axis=0)).ravel() for rows in (one, other)))[0, 1]


def test_they_tell_right_from_left_at_any_frame_rate(rows):
    for fps in (15, 30, 60):
        found = rows(scene(), fps)

        assert len(found) == 60
        assert np.median(found[3:12, RIGHT] - found[3:12, LEFT]) > 0.1
        assert np.median(found[18:27, LEFT] - found[18:27, RIGHT]) > 0.1


def test_an_action_looks_alike_anywhere_in_the_picture(rows):
    assert likeness(rows(scene(at=(20, 130))), rows(scene(at=(140, 30)))) > 0.85


def test_a_shaking_camera_is_told_from_the_action(rows):
    def shake(time):
        return 5 * np.sin(17 * time), 4 * np.cos(23 * time)

    steady, shaken, only_shaken = rows(scene()), rows(scene(camera=shake)), rows(scene(camera=shake, sways=False))

    assert likeness(steady, shaken) > 0.8
    assert only_shaken[:, CHANGE].mean() < 0.25 * steady[:, CHANGE].mean()
    assert np.corrcoef(shaken[:, CAMERA_RIGHT], np.cos(17 * np.arange(60) / 30))[0, 1] < -0.9


def test_mirrored_features_are_those_of_the_mirrored_video(rows):
    picture = scene(at=(30, 90), camera=lambda time: (20 * time, 0))

    plain, flipped = rows(picture), rows(lambda time: picture(time)[:, ::-1].copy())

    assert abs(mirrored(plain) - flipped).mean(axis=0).max() < 0.15 < abs(plain - flipped).mean(axis=0).max() / 4
    assert np.array_equal(mirrored(mirrored(plain)), plain)


def test_a_frozen_picture_is_still(tmp_path):
    found = extracted(write_video(tmp_path / "v.mp4", [*np.arange(10) / 30, 2, 2.03], scene()))

    assert found[:10, CHANGE].min() > 0.5
    assert not found[12:59, CHANGE].any()


def test_a_cut_is_marked_and_is_no_motion(rows):
    def picture(time):
        return texture(int(time > 0.99), 224)

    found = rows(picture)

    assert np.flatnonzero(found[:, CUT]).tolist() == [30]
    assert found[:, CHANGE].max() < 0.2 * rows(scene())[:, CHANGE].mean()


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    return write_video(folder / "v.mp4", np.arange(75) / 30, scene()), write_colour_encoder(folder / "e.onnx")


@settings(max_examples=8, deadline=None)
@given(rate=st.sampled_from([0.3, 2.5, 7, 15, 60]), at_once=st.integers(1, 9), label_s=st.floats(0.01, 3))
def test_rows_do_not_depend_on_how_many_are_made_at_once(clip, rate, at_once, label_s):
    options = FeatureOptions(encoder=str(clip[1]), size=16)
    features = choose_features(options, rate, np.array([label_s]), 30, None)

    usual = extracted(clip[0], *features)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(motion_rows, "_ROWS_AT_ONCE", at_once)
        in_pieces = extracted(clip[0], *features)

    assert abs(len(usual) - 2.5 * rate) <= 1
    assert in_pieces == pytest.approx(usual, abs=2e-3)


@pytest.mark.parametrize("frames", [1, 2])
def test_a_video_of_a_frame_or_two_has_a_row(clip, tmp_path, frames):
    features = choose_features(FeatureOptions(encoder=str(clip[1]), size=16), 5, np.empty(0), 30, None)

    assert extracted(write_video(tmp_path / "v.mp4", np.arange(frames) / 30, scene()), *features).shape == (1, 136)


@pytest.mark.parametrize(("label_s", "fps", "rate"), [(0.25, 30, 30), (0.25, 25, 25), (1, 30, 10), (20, 30, 5)])
def test_the_rate_follows_the_short_labels_up_to_the_videos_own(label_s, fps, rate):
    lengths_s = np.array([label_s] * 3 + [60] * 7)

    assert choose_features(FeatureOptions(see="motion"), None, lengths_s, fps, None)[0].rate == rate


def test_a_folder_of_appearance_alone_keeps_its_features_as_videos_join(cli, clip, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    write_video(videos / "a.mp4", np.arange(30) / 30, scene())
    command = "extract", videos, "--out", tmp_path / "out"
    cli(*command, "--see", "appearance", "--rate", 5, "--encoder", clip[1], "--size", 16)
    write_video(videos / "b.mp4", np.arange(30) / 30, scene())

    assert "1 of them new" in cli(*command).notes
    assert np.array_equal(np.load(tmp_path / "out/a.npy"), np.load(tmp_path / "out/b.npy"))
    assert np.load(tmp_path / "out/b.npy").shape == (5, 3)
    # These four keys are all that format version 1 has.
    assert set(json.loads((tmp_path / "out/extraction.json").read_text())) == {"encoder", "size", "rate", "graph"}

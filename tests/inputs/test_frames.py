import io
from base64 import b64encode

import av
import numpy as np
import pytest

from clips import write_colour_encoder, write_video
from plr.core.errors import InputError
from plr.inputs.video.frames import duration, sample


def cut_at(seconds):
    return lambda time: np.full((32, 48, 3), 220 * (time >= seconds - 1e-6), np.uint8)


def brightness(path, rate):
    with path.open("rb") as file:
        return np.concatenate([[picture.mean()] * count for picture, count in sample(file, rate, 16)])


@pytest.mark.parametrize("ending", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("begins", [0, 7.3])
@pytest.mark.parametrize("rate", [5, 12.5])
def test_a_cut_in_a_variable_frame_rate_video_lands_within_a_row(tmp_path, ending, begins, rate):
    # 60 frames a second, then a frozen picture, then 10, so that counting frames would be seconds out.
    times = np.concatenate([np.arange(0, 2, 1 / 60), np.arange(3.5, 8, 0.1)])

    rows = brightness(write_video(tmp_path / f"cut.{ending}", begins + times, cut_at(5.3)), rate)

    lead = 0 if ending == "ts" else begins
    assert abs((rows < 100).sum() - (lead + 5.3) * rate) <= 0.51
    assert (np.diff(rows > 100) != 0).sum() == 1
    assert abs(len(rows) - (lead + 8) * rate) < 2


@pytest.mark.parametrize("ending", ["avi", "wmv"])
def test_b_frames_keep_their_order_where_the_container_has_no_times_of_showing(tmp_path, ending):
    with av.open(str(path := tmp_path / f"ramp.{ending}"), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"bf": "3", "b_strategy": "0", "crf": "1"})
        stream.cctx.height = stream.cctx.width = 32
        for number in range(30):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), 8 * number, np.uint8), "rgb24"))
            )
        container.mux(stream.encode())

    assert brightness(path, 10) / 8 == pytest.approx(np.arange(1, 30, 3), abs=0.4)


@pytest.mark.parametrize("ending", ["mp4", "mkv"])
def test_a_video_that_starts_late_has_the_times_that_a_browser_shows(page, tmp_path, ending):
    path = write_video(tmp_path / f"late.{ending}", 2 + np.arange(150) / 30, cut_at(3))
    page.set_content(f'<video id="v" src="data:video/mp4;base64,{b64encode(path.read_bytes()).decode()}"></video>')
    page.wait_for_function("v.readyState >= 1")
    shown = """async (time) => {
        await new Promise((done) => ((v.onseeked = done), (v.currentTime = time)));
        const canvas = new OffscreenCanvas(1, 1).getContext("2d");
        canvas.drawImage(v, 0, 0);
        return canvas.getImageData(0, 0, 1, 1).data[0] > 100;
    }"""

    in_browser = [page.evaluate(shown, row + 0.5) for row in range(2, 7)]

    assert (brightness(path, 1) > 100)[2:].tolist() == in_browser == [False] * 3 + [True] * 2
    with path.open("rb") as file:
        assert duration(file) == pytest.approx(7, abs=0.1)


def test_a_phone_video_is_turned_upright(tmp_path):
    left_is_white = np.zeros((32, 48, 3), np.uint8)
    left_is_white[:, :24] = 255
    path = write_video(tmp_path / "phone.mp4", [0, 0.1], lambda _: left_is_white, rotation=-90)

    with path.open("rb") as file:
        ((picture, count),) = sample(file, 5, 16)

    # A player turns it clockwise.
    assert picture[:6].min() > 200 > 50 > picture[10:].max()
    assert count == 1


def test_a_playlist_is_not_followed(tmp_path):
    video = write_video(tmp_path / "private.ts", np.arange(30) / 30, cut_at(0.5))
    lists = [
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{video}\n#EXT-X-ENDLIST\n",
        f"ffconcat version 1.0\nfile {video}\n",
    ]

    for content in lists:
        with pytest.raises(InputError, match="not a video"):
            list(sample(io.BytesIO(content.encode()), 5, 16))


def test_a_video_that_is_cut_short_or_endless_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    noise = lambda _: rng.integers(256, size=(32, 48, 3), dtype=np.uint8)  # noqa: E731
    whole = write_video(tmp_path / "whole.mp4", np.arange(300) / 30, noise, movflags="faststart").read_bytes()
    endless = write_video(tmp_path / "endless.mkv", [0, 0.1, 1e5], noise).read_bytes()

    with pytest.raises(InputError, match=r"cut short|damaged"):
        list(sample(io.BytesIO(whole[: len(whole) // 2]), 5, 16))
    with pytest.raises(InputError, match="jumps back"):
        list(sample(io.BytesIO(2 * write_video(tmp_path / "part.ts", np.arange(90) / 30, noise).read_bytes()), 5, 16))
    with pytest.raises(InputError, match="the limit is 24"):
        list(sample(io.BytesIO(endless), 5, 16))


def test_extract_goes_past_a_bad_file_resumes_and_keeps_other_features(cli, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    for name in ("a", "z.1"):
        write_video(videos / f"{name}.MP4", np.arange(60) / 30, cut_at(1))
    (videos / "bad.mp4").write_text("not a video")
    command = "extract", videos, "--out", tmp_path / "out", "--encoder", write_colour_encoder(tmp_path / "e.onnx")

    first = cli(*command)
    (videos / "bad.mp4").unlink()
    write_video(videos / "a.MP4", np.arange(90) / 30, cut_at(1))
    second, other = cli(*command), cli(*command, "--rate", 2)

    assert "1 of 3 recordings could not be read" in first.error
    assert "bad.mp4: it is damaged, or not a video" in first.notes
    assert second.error is None
    assert "2 recordings, 1 of them new" in second.notes
    assert (np.load(tmp_path / "out/a.npy")[:, 81] > 0.4).tolist() == [False] * 15 + [True] * 30
    assert np.load(tmp_path / "out/z.1.npy").shape == (30, 133 + 3)
    assert "holds features from motion and e.onnx" in other.error

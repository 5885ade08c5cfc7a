"""A model that was trained on videos takes them through every interface."""

import json
import shutil

import httpx
import numpy as np
import pytest

import clips
import plr
from helpers import free_port, serving, spans
from plr.core.segments import tiou
from plr.formats.files import read_annotations
from plr.formats.options import FormatOptions


@pytest.fixture(scope="module")
def server(footage, tmp_path_factory):
    with serving(footage.model, PLR_STORE=str(tmp_path_factory.mktemp("store"))) as url:
        yield url


def true_spans(footage, name):
    return np.array([segment[:2] for segment in footage.truth[name]])


def test_every_interface_finds_the_same_actions_in_a_new_video(cli, footage, server, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    video = shutil.copy(footage.videos / "clip 5.mp4", videos / "clip 5.mp4")

    cli("detect", "--model", footage.model, "--features", videos, "--out", tmp_path / "direct.csv")
    cli("extract", videos, "--model", footage.model, "--out", tmp_path / "features")
    cli("detect", "--model", footage.model, "--features", tmp_path / "features", "--out", tmp_path / "arrays.csv")
    (videos / "bad.mp4").write_text("not a video")
    job = cli("jobs", "submit", videos, "--url", server, "--out", tmp_path / "job.csv")
    posted = httpx.post(f"{server}/detect", files={"video": video.read_bytes()}, timeout=60).json()["segments"]

    found = read_annotations(tmp_path / "direct.csv")["clip 5"].segments
    assert tiou(true_spans(footage, "clip 5")[:, None], spans(found)).max(axis=1).min() > 0.8
    assert len({(tmp_path / f"{name}.csv").read_text() for name in ("direct", "arrays", "job")}) == 1
    assert [[s["start"], s["end"]] for s in posted] == spans(found).tolist()
    assert "1 succeeded, 1 failed" in job.error
    assert "not a video" in job.notes


def test_refine_writes_an_export_back_with_only_its_frames_changed(cli, footage, tmp_path):
    rough = [(start - 0.4, end + 0.5, label) for start, end, label in footage.truth["clip 4"]]
    tasks = [
        clips.studio_task(7, "/data/local-files/?d=x/clip%204.mp4", rough, 30),
        clips.studio_task(8, "/b.mp4", None, 30),
    ]
    tasks[0]["annotations"][0]["result"].append({"id": "c", "type": "choices", "value": {"choices": ["indoors"]}})
    (source := tmp_path / "export.json").write_text(json.dumps(tasks))
    command = "refine", source, "--model", footage.model, "--features", footage.videos, "--out", tmp_path / "out.json"

    unknown = cli(*command, "--to", "same")
    assert cli(*command, "--to", "same", "--fps", 30, "--tolerance", 0.15).error is None

    refined = read_annotations(tmp_path / "out.json", FormatOptions(30))["clip 4.mp4"].segments
    assert abs(spans(refined) - true_spans(footage, "clip 4")).max() < 0.2
    written = json.loads((tmp_path / "out.json").read_text())
    for region in (r for each in (tasks, written) for r in each[0]["annotations"][0]["result"]):
        region["value"].pop("ranges", None)
    assert written == tasks
    assert "give --fps" in unknown.error


def test_a_stored_video_serves_until_it_is_deleted(footage, server):
    video = footage.videos / "clip 3.mp4"
    with plr.Client(server) as client:
        stored, sent = client.upload_file(video)

        assert (sent, client.upload_file(video)) == (True, (stored, False))
        assert client.refine(stored, [footage.truth["clip 3"][0]]).segments[0].confidence > 0.5
        assert httpx.get(f"{server}/videos/{stored}/file").content == video.read_bytes()
        with pytest.raises(plr.InputError, match="its own times"):
            client.detect(stored, rate=5)
        client.delete(stored)
        with pytest.raises(plr.InputError, match="there is no features_id"):
            client.detect(stored)


def test_features_of_another_encoder_are_refused(cli, footage, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    shutil.copy(footage.videos / "clip 0.mp4", videos)
    cli("extract", videos, "--encoder", footage.encoder, "--size", 32, "--out", tmp_path / "other")

    result = cli("detect", "--model", footage.model, "--features", tmp_path / "other", "--out", tmp_path / "found.csv")

    assert "at 32 pixels" in result.error


def test_a_model_of_features_says_that_it_takes_no_videos(http):
    assert "does not take videos" in http.post("/videos", content=b"any").json()["detail"]
    assert "does not take videos" in http.post("/detect", files={"video": b"any"}).json()["detail"]


def test_doctor_passes_what_works_and_says_how_to_fix_the_rest(cli, footage, tmp_path, monkeypatch):
    monkeypatch.setenv("PLR_STORE", str(tmp_path / "store"))
    well = cli("doctor", "--model", footage.model)
    (tmp_path / "file").touch()
    closed = f"127.0.0.1:{free_port()}"
    wrong = {"STORE": tmp_path / "file/store", "REDIS_URL": f"redis://:s3cr3t@{closed}", "DEVICE": "cuda"}
    for name, value in (wrong | {"LABEL_STUDIO_URL": f"http://{closed}", "LABEL_STUDIO_TOKEN": "s3cr3t"}).items():
        monkeypatch.setenv(f"PLR_{name}", str(value))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    ill = cli("doctor", "--model", tmp_path)

    assert well.error is None
    assert "takes videos, through motion and colours.onnx" in well.out
    assert not any((tmp_path / "store").glob("[!.]*"))
    assert ill.error.endswith("GPU, model, store, Redis, Label Studio")
    for fix in ("gpu extra", "--out folder", "check PLR_STORE", "check PLR_REDIS_URL", "check PLR_LABEL_STUDIO_URL"):
        assert fix in ill.out
    assert "s3cr3t" not in ill.out

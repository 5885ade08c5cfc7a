import json
import shutil

import numpy as np
import pytest

import plr
from helpers import npy, until, write_annotations
from plr.formats.files import read_annotations


@pytest.fixture
def stored(http, video):
    return http.post("/features", content=npy(video.features)).json()["features_id"]


def lines_of(http, job):
    until(lambda: http.get(f"/jobs/{job}").json()["state"] == "done")
    return [json.loads(line) for line in http.get(f"/jobs/{job}/results").content.splitlines()]


def test_results_equal_refine_and_detect_and_each_failure_is_explained(http, stored, video):
    good = [
        ("/refine", {"candidates": video.candidates}),
        ("/refine", {"candidates": video.candidates, "tolerance": 0.05, "rate": 4.1}),
        ("/refine", {"candidates": []}),
        ("/detect", {}),
        ("/detect", {"min_confidence": 0, "progress": 1}),
    ]
    bad = [{"features_id": "../../etc/hosts"}, {"candidates": [{"start": 1, "end": 2, "label": "Stir"}]}]
    items = [{"id": f"v{n}", "features_id": stored} | fields for n, fields in enumerate([f for _, f in good] + bad)]

    accepted = http.post("/jobs", json={"items": items, "tolerance": 0.2})
    lines = lines_of(http, accepted.json()["id"])

    assert accepted.status_code == 202
    for line, item, (route, fields) in zip(lines, items, good, strict=False):
        shared = {"features_id": stored} | ({"tolerance": 0.2} if route == "/refine" else {})
        assert line.pop("duration") >= max((segment["end"] for segment in line["segments"]), default=0)
        assert line == {"id": item["id"]} | http.post(route, json=shared | fields).json()
    assert "no features_id" in lines[5].pop("error")
    assert "unknown label 'Stir'" in lines[6].pop("error")
    assert lines[5:] == [{"id": "v5"}, {"id": "v6"}]
    status = http.get(accepted.headers["location"]).json()
    assert (status["total"], status["succeeded"], status["failed"]) == (7, 5, 2)
    assert http.post(f"/jobs/{status['id']}/cancel").json() == status


def test_an_idempotency_key_makes_one_job_until_that_is_deleted(url, stored):
    items = [{"id": "line\u2028break", "features_id": stored}]

    with plr.Client(url) as client:
        first, again = (client.submit(items, idempotency_key="märz/1") for _ in range(2))
        with pytest.raises(plr.InputError, match="has other items"):
            client.submit(items, idempotency_key="märz/1", min_confidence=0)
        other = client.submit(items)
        until(lambda: client.status(first.id).succeeded)

        assert first.id == again.id != other.id
        assert [status.id for status in client.jobs(2)] == [other.id, first.id]
        assert [result.id for result in client.results(first.id)] == [items[0]["id"]]
        client.delete_job(first.id)
        for job in (first.id, "..", ""):
            with pytest.raises(plr.InputError, match="there is no job"):
                client.status(job)


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([], "at least 1"),
        ([{"id": 1, "features_id": "f"}, {"id": "1", "features_id": "f"}], "several items have the id '1'"),
        ([{"id": 1, "features": [[0]]}], "items[0].features: there is no such field"),
        ([{"id": 1, "features_id": "f", "candidates": [{"start": 1}]}], "items[0].candidates[0].end"),
        ([{"id": 1, "features_id": "f"}] * 100_001, "at most 100000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_job_is_refused_whole(http, items, cause):
    reply = http.post("/jobs", json={"items": items})

    assert reply.status_code == 422
    assert cause in reply.json()["detail"]


def test_the_command_writes_what_refine_does_and_uploads_only_once(cli, url, demo, tmp_path):
    rough = tmp_path / "rough.csv"
    write_annotations(rough, read_annotations(demo.folder / "rough.json"))
    header, *rows = rough.read_text().splitlines()
    rough.write_text("\n".join([f"{header},score,by", *(f"{row},0.5,tool" for row in rows)]))
    common = ["--features", demo.features, "--tolerance", 0.2, "--offset", 0.13]

    first = cli("jobs", "submit", *common, "--candidates", rough, "--url", url, "--out", tmp_path / "job.csv")
    again = cli("jobs", "submit", *common, "--candidates", rough, "--url", url, "--wait")
    cli("refine", rough, *common, "--model", demo.model, "--out", tmp_path / "direct.csv")

    assert first.error is again.error is None
    assert (tmp_path / "job.csv").read_text() == (tmp_path / "direct.csv").read_text()
    assert "Uploaded 4 files" in first.notes
    assert "Uploaded 0 files; the server had 4" in again.notes
    assert json.loads(cli("jobs", "status", again.out.strip(), "--json", "--url", url).out)["succeeded"] == 4
    assert again.out.strip() in cli("jobs", "status", "--url", url).out


def test_bad_files_are_explained_and_the_others_written_as_detect_does(cli, url, demo, tmp_path):
    for name in ("train_00", "test_00"):
        shutil.copy(demo.features / f"{name}.npy", tmp_path)
    cli("detect", "--model", demo.model, "--features", tmp_path, "--out", tmp_path / "direct.json")
    np.save(tmp_path / "holes", np.full((9, 16), np.nan))
    (tmp_path / "cut.npy").write_text("not an array")

    job = cli("jobs", "submit", tmp_path, "--url", url).out.strip()
    written = cli("jobs", "results", job, "--wait", "--url", url, "--out", tmp_path / "job.json")

    assert "2 succeeded, 2 failed" in written.error
    assert "not an .npy array" in written.notes
    assert "NaN or infinity" in written.notes
    assert (tmp_path / "job.json").read_text() == (tmp_path / "direct.json").read_text()
    assert "done" in cli("jobs", "cancel", job, "--url", url).out


def test_submit_chooses_videos_as_detect_does(cli, url, demo, tmp_path):
    shutil.copy(demo.features / "test_02.npy", tmp_path)
    shutil.copy(demo.features / "train_02.npy", tmp_path)
    submit = "jobs", "submit", tmp_path, "--url", url, "--annotations", demo.folder / "annotations.json"

    refused = cli(*submit, "--subset", "test")
    cli(*submit, "--subset", "test", "--skip-missing", "--out", tmp_path / "job.json")

    assert "--skip-missing" in refused.error
    assert list(read_annotations(tmp_path / "job.json")) == ["test_02"]


def test_a_worker_needs_redis(cli, demo):
    assert "PLR_REDIS_URL is not set" in cli("worker", "--model", demo.model).error

import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

import plr
from helpers import lying_npy, npy, serving

GOOD = np.zeros((40, 16), np.float32)
ONE = [{"start": 1, "end": 5}]


def multipart(http, data, route="/refine", **fields):
    return http.post(route, files={"features": ("x.npy", data)}, data={"request": json.dumps(fields)})


def with_value(value):
    array = GOOD.astype(np.float64)
    array[7, 3] = value
    return array


def test_every_way_in_gives_the_same_reply(http, url, refiner, video):
    candidates = [c | {"id": id_} for c, id_ in zip(video.candidates, ["a", 7, None], strict=False)]
    expected = refiner.refine(video.features, candidates)
    stored = http.post("/features", content=npy(video.features)).json()["features_id"]
    as_file = {"features": npy(video.features), "request": json.dumps({"candidates": candidates}).encode("utf-8-sig")}

    replies = [
        http.post("/refine", json={"features": video.features.tolist(), "candidates": candidates}),
        http.post("/refine", json={"features_id": stored, "candidates": candidates}),
        http.post("/refine", files=as_file),
        multipart(http, npy(video.features), candidates=candidates),
    ]

    assert [reply.json() for reply in replies] == [expected.model_dump()] * 4
    assert [segment.id for segment in expected.segments] == ["a", 7, None]
    with plr.Client(url) as client:
        assert client.refine(video.features, candidates) == client.refine(stored, candidates) == expected
        assert client.detect(video.features) == client.detect(stored) == refiner.detect(video.features)
        assert client.info == refiner.info


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (npy(GOOD[:, :5]), "width 5 but the model takes width 16"),
        (npy(GOOD.T), "transposed"),
        (npy(GOOD[0]), "2-dimensional"),
        (npy(GOOD[None]), "2-dimensional"),
        (npy(GOOD[:0]), "no rows"),
        (npy(with_value(np.nan)), "NaN or infinity, first at row 7, column 3"),
        (npy(with_value(-np.inf)), "NaN or infinity"),
        (npy(with_value(1e300)), "float32's range"),
        (npy(GOOD.astype(object)), "Python objects"),
        (npy(GOOD.astype(complex)), "complex"),
        (lying_npy((10**10, 16)), "header promises"),
        (b"PK\x03\x04", ".npz"),
        (b"", "not an .npy array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays_are_named_on_every_route(http, data, cause):
    replies = (
        multipart(http, data, candidates=ONE),
        multipart(http, data, "/detect"),
        http.post("/features", content=data),
    )

    for reply in replies:
        assert reply.status_code == 422
        assert cause in reply.json()["detail"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"candidates": [*ONE, {"id": "b", "start": 5, "end": 5}]}, "candidate 2 (id 'b'): it ends at 5 s"),
        ({"candidates": [{"start": 10, "end": 12}]}, "wholly outside the video, whose features cover 0 to 10 s"),
        ({"candidates": [{"start": 0, "end": 9000}]}, "far outside"),
        ({"candidates": [{"start": -3, "end": 0}]}, "wholly outside"),
        ({"candidates": [ONE[0] | {"label": "Stir"}]}, "unknown label 'Stir'; leave it out or use one of 'stir'"),
        ({"candidates": [{"start": float("nan"), "end": 2}]}, "candidates[0].start: give a finite number"),
        ({"candidates": [{"start": 1}]}, "candidates[0].end"),
        ({"candidates": ONE * 10_001}, "at most 10000"),
        ({"tolerence": 0.2}, "tolerence: there is no such field"),
        ({"tolerance": -1}, "tolerance"),
        ({"rate": 30}, "twofold"),
        ({"rate": 0}, "rows per second"),
        ({"features": []}, "no rows"),
        ({"features": [[1, 2], [3]]}, "differ in length"),
        ({"features": [1, 2]}, "2-dimensional"),
        ({"features": [[float("inf")] * 16]}, "NaN or infinity"),
        ({"features": None}, "exactly one of"),
        ({"features_id": "0" * 32}, "exactly one of"),
    ],
)
def test_bad_requests_are_named(http, fields, cause):
    reply = http.post("/refine", content=json.dumps({"features": GOOD.tolist(), "candidates": ONE} | fields))

    assert reply.status_code == 422
    assert cause in reply.json()["detail"]


@pytest.mark.parametrize(
    ("route", "content", "status"),
    [
        ("/refine", {"content": b"{"}, 422),
        ("/refine", {"content": b"\xff\xfe"}, 422),
        ("/refine", {"content": npy(GOOD)}, 415),
        ("/refine", {"content": b"junk", "headers": {"content-type": "multipart/form-data; boundary=x"}}, 400),
        ("/refine", {"files": {"file": npy(GOOD)}}, 422),
        ("/refine", {"json": {"features_id": "../../manifest", "candidates": []}}, 404),
        ("/features", {"files": {"features": npy(GOOD)}}, 415),
        ("/detect?rate=8", {"files": {"features": npy(GOOD)}}, 422),
        ("/features?rate=fast", {"content": npy(GOOD)}, 422),
    ],
)
def test_malformed_bodies_get_one_line_and_the_server_lives_on(http, route, content, status):
    reply = http.post(route, **content)

    assert reply.status_code == status
    assert isinstance(reply.json()["detail"], str)
    assert http.get("/ready").status_code == 200


@pytest.mark.parametrize(
    ("array", "candidates"),
    [
        (GOOD, []),
        (GOOD[:1], [{"start": 0, "end": 0.25}]),
        (GOOD, [{"start": 1, "end": 1.25}]),
        (GOOD, [{"start": 6, "end": 10.3}]),
        (GOOD.astype(np.float16), ONE),
        (np.asfortranarray(GOOD, np.float64), ONE),
    ],
)
def test_unusual_but_valid_requests_work(http, array, candidates):
    segments = multipart(http, npy(array), candidates=candidates).json()["segments"]

    assert len(segments) == len(candidates)
    assert all(0 <= s["start"] < s["end"] <= len(array) / 4 for s in segments)
    assert multipart(http, npy(array), "/detect").status_code == 200


def test_a_hundred_thousand_rows_refine_like_a_short_video(http, refiner, video):
    lead = np.zeros((100_000 - len(video.features), 16), np.float32)
    late = [c | {key: c[key] + len(lead) / 4 for key in ("start", "end")} for c in video.candidates[2:]]

    segments = multipart(http, npy(np.vstack([lead, video.features])), candidates=late).json()["segments"]

    expected = refiner.refine(video.features, video.candidates[2:]).segments
    assert [s["end"] - len(lead) / 4 for s in segments] == pytest.approx([s.end for s in expected], abs=0.05)


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda array: array.astype(">f8")], ids=["fortran", "swapped"])
def test_an_upload_gives_the_same_from_memory_and_through_a_file(http, refiner, video, layout):
    # Over the size at which a part of a body of unknown length leaves memory.
    features = layout(np.tile(video.features, (130, 1)).astype(np.float32))
    expected = refiner.refine(features, ONE).model_dump()
    form = http.build_request(
        "POST", "/refine", files={"features": npy(features)}, data={"request": json.dumps({"candidates": ONE})}
    )
    kind = {"Content-Type": form.headers["Content-Type"]}

    for sent in (lambda body: body, lambda body: iter([body])):
        stored = http.post("/features", content=sent(npy(features))).json()["features_id"]

        assert http.post("/refine", content=sent(form.read()), headers=kind).json() == expected
        assert http.post("/refine", json={"features_id": stored, "candidates": ONE}).json() == expected
        assert http.delete(f"/features/{stored}").status_code == 204


def test_health_is_answered_while_a_long_video_runs(http, url, video):
    stored = http.post("/features", content=npy(np.tile(video.features, (100, 1)))).json()["features_id"]
    answered = 0

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(httpx.post, f"{url}/detect", json={"features_id": stored}, timeout=120)
        while not slow.done():
            answered += http.get("/health").status_code == 200

    assert slow.result().status_code == 200
    assert answered > 30


def test_stored_features_keep_their_grid_across_a_restart_until_deleted(demo, refiner, video, tmp_path):
    with serving(demo.model, PLR_STORE=str(tmp_path)) as url, plr.Client(url) as client:
        stored = client.upload(video.features, rate=3)
        assert stored != client.upload(video.features)

    with serving(demo.model, PLR_STORE=str(tmp_path)) as url, plr.Client(url) as client:
        assert client.refine(stored, ONE) == refiner.refine(video.features, ONE, rate=3)
        client.delete(stored)
        with pytest.raises(plr.InputError, match="upload it"):
            client.refine(stored, ONE)
    assert not list(tmp_path.rglob(f"{stored}*"))


def test_limits_hold_for_declared_and_chunked_bodies(demo, tmp_path):
    (tmp_path / "file").touch()
    limits = {"PLR_MAX_UPLOAD_MB": "1", "PLR_MAX_JSON_MB": "1", "PLR_STORE": str(tmp_path / "file")}
    big = bytes(2**20 + 1)

    with serving(demo.model, **limits) as url, httpx.Client(base_url=url) as http:
        replies = http.post("/refine", content=big), http.post("/features", content=iter([big])), multipart(http, big)
        unwritable = http.post("/features", content=npy(GOOD))

    assert [(reply.status_code, "1 MB" in reply.text) for reply in replies] == [(413, True)] * 3
    assert unwritable.status_code == 507


def test_the_client_says_when_no_server_answers(demo):
    with serving(demo.model) as url:
        pass

    with plr.Client(url) as client, pytest.raises(plr.PlrError, match="no answer"):
        client.detect(GOOD)


def test_the_demo_improves_labels_and_its_curl_line_works(demo):
    words = next(line for line in demo.lines if line.startswith("Mean tIoU")).split()

    reply = subprocess.run(shlex.split(demo.lines[-1]), capture_output=True, check=True)

    assert len(json.loads(reply.stdout)["segments"]) == 1
    assert float(words[4]) > float(words[2])
    assert "synthetic" in demo.lines[0]
    assert (demo.folder / "timeline.png").read_bytes().startswith(b"\x89PNG")


def test_the_manuals_python_example_runs(demo, url):
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    example = manual.partition("```python")[2].partition("```")[0]
    names = {}

    exec(example.replace("plr-demo", str(demo.folder)).replace("http://127.0.0.1:8000", url), names)

    assert names["found"]
    assert names["reply"].segments[0].label == "chop"

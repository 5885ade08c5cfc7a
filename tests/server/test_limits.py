"""The cost of a request is bounded by its size. benchmarks/limits.py measures the largest bodies."""

import json
import tracemalloc

import pytest
from pydantic import BaseModel

from plr.core.errors import InputError
from plr.schemas.base import Strict, parse
from plr.schemas.jobs import JobRequest


class Part(Strict):
    size: int


class Whole(BaseModel):
    parts: list[Part] = []
    by_name: dict[str, Part] = {}


MANY = range(20_000)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"parts": [{str(key): 0 for key in MANY} | {"size": 1}]}, r"^parts\[0\].0: there is no such field"),
        ({"parts": [{} for _ in MANY]}, r"^parts\[0\].size: Field required$"),
        ({"by_name": {str(key): 0 for key in MANY}}, "^by_name.0: give an object"),
    ],
    ids=["unknown keys", "list", "dict"],
)
def test_validation_stops_early_in_any_schema(given, cause):
    content = json.dumps(given).encode()
    parse(Whole, b"{}")

    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            parse(Whole, content)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak_bytes < 150 * len(MANY)


def test_a_text_has_a_limit_but_notes_come_back_whole():
    item = {"id": 1, "features_id": "a", "notes": {"long": "a " * 600_000, "type": "list", "numbers": [1, 2.5, None]}}

    assert parse(JobRequest, json.dumps({"items": [item]}).encode()).items[0].notes == item["notes"]
    with pytest.raises(InputError, match="label: String should have at most 1000000 characters"):
        parse(JobRequest, {"items": [item | {"notes": None, "candidates": [(1, 2, "a " * 600_000)]}]})


@pytest.mark.parametrize("route", ["/detect", "/jobs", "/download"])
def test_too_many_values_are_refused_before_they_are_parsed(http, route):
    reply = http.post(route, content=b'{"features":[%s[]]}' % (b"[]," * 1_700_000))

    assert (reply.status_code, "16,777,216 values" in reply.text) == (413, True)


def reviewed(name="clip", label="pour", end=2, count=1, **fields):
    record = {"start": 1, "end": end, "label": label, "confidence": 0.5}
    decision = {"state": "accepted", "start": 1, "end": end}
    return {"result": {"id": name, "records": [record] * count, **fields}, "decisions": [decision] * count}


def download(http, format, *videos):
    return http.post("/download", json={"format": format, "fps": 30, "videos": videos})


def test_a_long_id_or_label_is_downloaded_or_refused_in_one_line(http):
    for format in http.get("/review").json()["formats"]:
        refused = download(http, format, reviewed(name="a" * 70_000))

        assert (refused.status_code, "shorten it" in refused.text, len(refused.text) < 300) == (422, True, True)
        assert download(http, format, reviewed(name="😀" * 10_000, label="b" * 200_000)).status_code == 200


@pytest.mark.parametrize(
    ("format", "videos"),
    [
        ("frames", [reviewed(duration=110_000)]),
        ("frames", [reviewed(name=str(number), duration=30_000) for number in range(4)]),
        ("frames", [reviewed(label="a" * 20_000, end=100)]),
        ("frames", [reviewed(end=10_000, count=200)]),
        ("csv", [reviewed(name="a" * 10_000, count=4000)]),
    ],
    ids=["long video", "many videos", "long label", "overlaps", "long id"],
)
def test_a_small_body_cannot_ask_for_a_huge_download(http, format, videos):
    reply = download(http, format, *videos)

    assert (reply.status_code, "too large" in reply.text) == (422, True)


def test_ten_hours_of_frames_are_downloaded(http):
    assert download(http, "frames", reviewed(duration=36_000)).status_code == 200

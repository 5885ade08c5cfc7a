"""Every way into plr gives the same answer, and the same refusal, for one table of inputs."""

import json
from dataclasses import dataclass

import httpx
import numpy as np
import pytest

import plr
from helpers import npy, until
from plr.formats.files import read_annotations

ROUGH = [(8.0, 18.8, "chop"), (21.0, 29.5, "stir"), (31.0, 40.0, None)]
ARRAYS = {
    "plain": lambda features: features,
    "float16": lambda features: features.astype(np.float16),
    "narrow": lambda features: features[:, :7],
    "flat": lambda features: features[:, 0],
    "holes": lambda features: np.where(np.arange(len(features))[:, None] == 5, np.nan, features),
}
GOOD = [
    ("refine", "plain", {}),
    ("refine", "float16", {"tolerance": 0.25, "max_shift": 0.5}),
    ("refine", "plain", {"rate": 5, "offset": 0.3}),
    ("detect", "plain", {"min_confidence": 0.05, "offset": 1}),
    ("records", "plain", {"min_confidence": 0.5, "rate": 3.5}),
]
BAD = [
    ("refine", "plain", {"tolerance": 2}, "tolerance: Input should be less than or equal to 1"),
    ("refine", "plain", {"max_shift": -1}, "max_shift: Input should be greater than or equal to 0"),
    ("refine", "plain", {"rate": 0}, "rate is 0.0; give feature rows per second"),
    ("refine", "plain", {"rate": 9}, "more than twofold apart"),
    ("refine", "plain", {"sample_rate": 50}, "this model does not take signals"),
    ("refine", "narrow", {}, "have width 7 but the model takes width 16"),
    ("detect", "flat", {}, "give a 2-dimensional array"),
    ("detect", "holes", {}, "finite"),
    ("detect", "plain", {"min_confidence": 1.5}, "min_confidence: Input should be less than or equal to 1"),
    ("records", "plain", {"min_confidence": -1}, "min_confidence: Input should be greater than or equal to 0"),
    # Each interface has its own words for an option that it lacks, and all name it.
    ("refine", "plain", {"min_confidence": 0.5}, "min.confidence"),
    ("detect", "plain", {"tolerance": 0.2}, "tolerance"),
    ("records", "plain", {"max_shift": 1}, "max.shift"),
]


@dataclass
class Interfaces:
    """Each takes a task, an array and options. It returns (start, end, label, confidence), or raises `InputError`."""

    refiner: plr.Refiner
    client: plr.Client
    http: httpx.Client
    cli: object
    model: object
    folder: object

    def python(self, task, array, options, caller=None):
        call = getattr(caller or self.refiner, task)
        return _rows((call(array, ROUGH, **options) if task == "refine" else call(array, **options)).model_dump())

    def python_client(self, task, array, options):
        return self.python(task, array, options, self.client)

    def stored_id(self, task, array, options):
        return self.python(task, self.client.upload(array), options, self.client)

    def json(self, task, array, options):
        body = json.dumps({"features": array.tolist()} | _fields(task, options))
        return _rows(_checked(self.http.post(f"/{task}", content=body)))

    def multipart(self, task, array, options):
        parts = {"features": ("f.npy", npy(array)), "request": (None, json.dumps(_fields(task, options)))}
        return _rows(_checked(self.http.post(f"/{task}", files=parts)))

    def job(self, task, array, options):
        item = {"id": "v", "features_id": self.client.upload(array)} | _fields(task, {})
        job = self.client.submit([item], **options | ({"records": {}} if task == "records" else {})).id
        (result,) = until(lambda: list(self.client.results(job)))
        if result.error:
            raise plr.InputError(result.error)
        return _rows(result.model_dump())

    def command(self, task, array, options):
        rough = [self._rough()] * (task == "refine")
        return self._run(array, options, task, *rough, "--model", self.model)

    def jobs_command(self, task, array, options):
        extra = {"refine": ["--candidates", self._rough()], "detect": [], "records": ["--records"]}[task]
        return self._run(array, options, "jobs", "submit", "--url", self.http.base_url, *extra)

    def _rough(self):
        rows = (f"v,{start},{end},{label or ''}\n" for start, end, label in ROUGH)
        (path := self.folder / "rough.csv").write_text("".join(["video,start,end,label\n", *rows]))
        return path

    def _run(self, array, options, *words):
        np.save(self.folder / "v.npy", array)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        ran = self.cli(*words, *flags, "--features", self.folder, "--out", self.folder / "out.json")
        if ran.error:
            raise plr.InputError(f"{ran.notes}{ran.error}")
        return [(s.start, s.end, s.label, s.score) for s in read_annotations(self.folder / "out.json")["v"].segments]


WAYS = ["python_client", "stored_id", "json", "multipart", "job", "command", "jobs_command"]


def _fields(task, options):
    return options | ({"candidates": ROUGH} if task == "refine" else {})


def _rows(reply):
    return [(s["start"], s["end"], s["label"], s["confidence"]) for s in reply.get("segments") or reply["records"]]


def _checked(response):
    if response.status_code == 422:
        raise plr.InputError(response.json()["detail"])
    return response.raise_for_status().json()


@pytest.fixture
def interfaces(refiner, url, http, cli, demo, tmp_path):
    with plr.Client(url) as client:
        yield Interfaces(refiner, client, http, cli, demo.model, tmp_path)


@pytest.mark.parametrize(("task", "array", "options"), GOOD, ids=str)
def test_all_give_the_same_answer(interfaces, video, task, array, options):
    given = task, ARRAYS[array](video.features), options

    answers = {way: getattr(interfaces, way)(*given) for way in WAYS}

    assert answers == dict.fromkeys(WAYS, interfaces.python(*given))


@pytest.mark.parametrize(("task", "array", "options", "cause"), BAD, ids=str)
def test_all_give_the_same_refusal(interfaces, video, task, array, options, cause):
    for way in ("python", *WAYS):
        with pytest.raises(plr.InputError, match=cause):
            getattr(interfaces, way)(task, ARRAYS[array](video.features), options)


@pytest.mark.parametrize(
    ("shared", "own", "unused"),
    [
        ({"min_confidence": 0.5}, {"candidates": ROUGH}, "min_confidence"),
        ({}, {"candidates": ROUGH, "min_confidence": 0.5}, "item 'v': min_confidence"),
        ({"tolerance": 0.2}, {}, "tolerance"),
        ({"records": {"min_confidence": 0}}, {"min_confidence": 0.9}, "min_confidence"),
        ({"progress": 1}, {"records": {}}, "progress"),
    ],
)
def test_a_job_refuses_an_option_that_no_video_would_use(http, shared, own, unused):
    reply = http.post("/jobs", json={"items": [{"id": "v", "features_id": "f", **own}], **shared})

    assert reply.status_code == 422
    assert f"{unused} would have no effect" in reply.json()["detail"]


def test_a_grid_is_refused_where_there_are_no_features(refiner, http):
    fields = {"posteriors": [{"values": [[1, 0]]}], "classes": ["background", "a"], "rate": 2}

    with pytest.raises(plr.InputError, match="rate describes features") as refusal:
        refiner.records(**fields)

    assert http.post("/records", json=fields).json()["detail"] == str(refusal.value)
    job = {"rate": fields.pop("rate"), "items": [{"id": 1, "records": fields}]}
    assert http.post("/jobs", json=job).json()["detail"] == str(refusal.value)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["detect", "--fps", 30], "--fps would have no effect"),
        (["detect", "--field", "tier"], "--field would have no effect"),
        (["detect", "--fps", 30, "--label-fps", 25], "give one of them"),
        (["detect", "--stride", 4, "--fps", 16, "--to", "frames"], "give --label-fps"),
        (["records", "--hop", 2], "are for --posteriors"),
    ],
    ids=str,
)
def test_a_command_refuses_an_option_that_it_would_ignore(cli, demo, tmp_path, words, cause):
    assert cause in cli(*words, "--model", demo.model, "--features", demo.features, "--out", tmp_path / "o.csv").error


def test_the_videos_and_the_labels_each_have_their_own_frame_rate(cli, demo, refiner, video, tmp_path):
    np.save(tmp_path / "v.npy", video.features)
    grid = "--stride", 4, "--fps", 16, "--label-fps", 10

    cli("records", "--model", demo.model, "--features", tmp_path, *grid, "--to", "frames", "--out", tmp_path / "out")

    assert len((tmp_path / "out" / "v.txt").read_text().split()) == round(len(video.features) / 4 * 10)

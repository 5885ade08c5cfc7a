"""The Label Studio backend, against a stand-in that can misbehave. tests/tools has the real one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

import clips
import plr
from helpers import free_port, serving, until
from plr.labelstudio.config import SNAP_MARK, Config

TOKEN, KEY = "a.personal.token", "k3y"
CONFIG = """<View><TimelineLabels name="actions" toName="video">
<Label value="jump"/><Label value="fly"/></TimelineLabels>
<Video name="video" value="$video" frameRate="$fps"/></View>"""


@pytest.fixture(scope="module")
def site(footage, tmp_path_factory):
    state = SimpleNamespace(seen=[], pushed=[], busy=False, access=0)

    class Studio(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
            state.seen.append(path := self.path.partition("?")[0])
            if state.busy:
                return 503, {}
            if path == "/api/token/refresh/" and body == {"refresh": TOKEN}:
                return 200, {"access": str(state.access)}
            if path == "/signed":
                return 400 if self.headers["authorization"] else 200, (footage.videos / "clip 5.mp4").read_bytes()
            if self.headers["authorization"] != f"Bearer {state.access}":
                return 401, {}
            if path == "/data/upload/1/clip.mp4":
                return 200, (footage.videos / "clip 5.mp4").read_bytes()
            if path.endswith("/resolve/"):
                return 303, {}
            if path.endswith("import/predictions"):
                state.pushed += body
                return 201, {"created": 1}
            if path == "/api/predictions":
                return 200, [one for one in state.pushed if self.path.endswith(f"={one['task']}")]
            return (200, []) if path == "/api/webhooks/" else (404, {})

        def do_GET(self):
            status, content = self.answer()
            self.send_response(status)
            self.send_header("Location", f"http://localhost:{self.server.server_port}/signed")
            self.end_headers()
            self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Studio) as studio:
        threading.Thread(target=studio.serve_forever, daemon=True).start()
        state.url = f"http://127.0.0.1:{studio.server_port}"
        settings = {"LABEL_STUDIO_URL": state.url, "LABEL_STUDIO_TOKEN": TOKEN, "API_KEY": KEY, "LEASE_SECONDS": "0.3"}
        settings["STORE"] = str(tmp_path_factory.mktemp("store"))
        with (
            serving(
                footage.model,
                HTTP_PROXY=f"http://127.0.0.1:{free_port()}",
                NO_PROXY="",
                **{f"PLR_{name}": value for name, value in settings.items()},
            ) as url,
            httpx.Client(base_url=url, auth=("anyone", KEY), timeout=90) as state.http,
            plr.Client(url, api_key=KEY) as state.client,
        ):
            yield state
        studio.shutdown()


def predict(site, links, context=None, **saved):
    saved = {place: [{"result": result}] for place, result in saved.items()}
    tasks = [{"id": number, "data": {"video": link, "fps": 10}, **saved} for number, link in links.items()]
    body = {"project": "1.1798902142", "label_config": CONFIG, "tasks": tasks, "params": {"context": context}}
    return site.http.post("/predict", json=body).json()["results"]


def newest_results(site):
    until(lambda: site.client.jobs()[0].state == "done")
    return list(site.client.results(site.client.jobs()[0].id))


def test_a_new_task_outlasts_an_outage_and_an_expired_token_and_is_pushed_once(site, footage):
    task, site.busy = {1: "/data/upload/1/clip.mp4"}, True
    jobs = len(site.client.jobs())

    assert predict(site, task) == predict(site, task) == []
    until(lambda: len(site.seen) > 4)
    site.busy = False
    assert newest_results(site)[0].error is None
    site.access += 1
    assert predict(site, task | {2: task[1]}) == []
    assert [result.error for result in newest_results(site)] == [None, None]

    assert len(site.client.jobs()) == jobs + 2
    assert [one["task"] for one in site.pushed if one["task"] < 3] == [1, 2]
    (direct,) = predict(site, task)
    assert direct | {"task": 1} in site.pushed
    assert [region["value"]["timelinelabels"] for region in direct["result"]] == [
        [label] for *_, label in footage.truth["clip 5"] if label == "jump"
    ]


def test_only_the_configured_hosts_own_media_is_fetched(site):
    other = site.url.replace("127.0.0.1", "localhost")
    paths = [
        "/api/users",
        "/data/upload/../../api/users",
        "/data/upload/%2e%2e/%2e%2e/api/users",
        "/data/export/1.json",
    ]
    links = [f"{other}/data/upload/1/other.mp4", f"{other[5:]}/data/upload/1/other.mp4", *paths]

    predict(site, dict(enumerate(links, 10)))

    assert all("only from Label Studio's own storage" in result.error for result in newest_results(site))
    assert not [path for path in site.seen if "other" in path or "users" in path or "export" in path]


def test_pre_labels_are_the_jobs_result(site):
    predict(site, {29: "/data/upload/1/clip.mp4"})

    (result,) = newest_results(site)
    (pushed,) = (one["result"] for one in site.pushed if one["task"] == 29)
    assert [(*region["value"]["ranges"][0].values(), region["score"]) for region in pushed] == [
        (round(10 * one.start) + 1, round(10 * one.end), one.confidence)
        for one in result.records
        if one.label == "jump"
    ]


def drawn(*spans):
    return clips.studio_task(0, "", [(*span, "jump") for span in spans], 10)["annotations"][0]["result"]


def choice(region, control=SNAP_MARK):
    value = {"ranges": region["value"]["ranges"], "choices": ["Snap"]}
    return region | {"from_name": control, "type": "choices", "value": value}


def send(site, *results, **saved):
    return predict(site, {30: "/data/upload/1/clip.mp4"}, {"result": results}, **saved)[0]["result"]


@pytest.fixture
def rough(site, footage):
    """Two regions of a task whose features are ready."""
    until(lambda: predict(site, {30: "/data/upload/1/clip.mp4"}))
    return drawn(*((start + 0.3, end + 0.4) for start, end, _ in footage.truth["clip 5"][:3:2]))


def test_snapping_keeps_what_is_attached_and_stops_at_a_neighbour(site, footage, rough):
    start, end, _ = footage.truth["clip 5"][0]
    neighbour, region = drawn((start - 1, start + 0.2), (start + 0.3, end + 0.5))
    region["meta"] = {"text": ["mine"]}

    snapped, attached = send(site, neighbour, region, choice(region, "quality"), choice(region))

    first, last = snapped["value"]["ranges"][0].values()
    assert (snapped["id"], snapped["meta"]["text"]) == (region["id"], ["mine"])
    assert first > neighbour["value"]["ranges"][0]["end"]
    assert abs(last - 10 * end) <= 1
    assert attached == choice(region, "quality")


def test_only_the_marked_region_moves_and_it_does_not_creep(site, rough):
    assert send(site, *rough) == send(site, rough[0]) == send(site) == []

    (snapped,) = send(site, *rough, choice(rough[1]), annotations=rough)

    assert snapped["id"] == rough[1]["id"]
    assert snapped["value"] != rough[1]["value"]
    assert send(site, snapped, choice(snapped)) == [snapped]
    dragged = snapped | {"value": rough[1]["value"]}
    assert send(site, dragged, choice(dragged)) == [snapped]


def test_a_mark_that_was_left_behind_is_taken_off_and_moves_nothing(site, rough):
    left, other = rough

    assert send(site, *rough, choice(left), choice(other)) == rough
    for place in ("drafts", "annotations"):
        assert send(site, *rough, choice(left), **{place: [left, choice(left)]}) == [left]
    # A draft may be saved between the press and the call.
    assert send(site, *rough, choice(left), drafts=[*rough, choice(left)]) != [left]


def test_a_region_that_cannot_be_snapped_only_loses_its_mark(site, rough):
    (late,) = drawn((500, 600))

    assert send(site, late, choice(late)) == [late]
    assert predict(site, {31: "/data/upload/1/gone.mp4"}, {"result": [late, choice(late)]})[0]["result"] == [late]


def test_an_upload_that_label_studio_keeps_in_a_bucket_is_fetched(site):
    predict(site, {39: "upload/1/clip.mp4"})

    assert [result.error for result in newest_results(site)] == [None]


def test_cloud_storage_is_reached_without_the_token_and_tasks_of_one_name_stay_apart(site, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PLR_API_KEY", KEY)
    predict(site, {40: "s3://bucket/monday/cam.mp4", 41: "s3://bucket/tuesday/cam.mp4"})

    assert [result.error for result in newest_results(site)] == [None, None]
    cli("jobs", "results", site.client.jobs()[0].id, "--url", site.http.base_url, "--out", tmp_path / "found.json")
    assert list(json.loads((tmp_path / "found.json").read_text())["results"]) == ["40-cam.mp4", "41-cam.mp4"]


def test_setup_needs_the_key_and_a_config_that_fits(site):
    def setup(config, **options):
        return site.http.post("/setup", json={"project": "1.5", "schema": config}, **options)

    assert setup(site.http.get("/label-config").text).json() == {"model_version": site.client.info.model}
    assert setup(CONFIG, auth=("anyone", "wrong")).status_code == 401
    assert site.http.post("/webhook", json={}, auth=None, headers={"X-PLR-Webhook": KEY}).status_code == 401
    assert "no TimelineLabels" in setup("<View/>").json()["detail"]
    assert "rename them" in setup(CONFIG.replace("jump", "Jump")).json()["detail"]


@pytest.mark.parametrize(("given", "fps"), [(30, 30), ("29.97", 29.97), (0.04, 25), ("junk", 24), (None, 24), (0, 24)])
def test_the_frame_rate_is_read_as_the_editor_reads_it(given, fps):
    assert Config(CONFIG).task(1, 1, {"video": "a", "fps": given}).fps == fps

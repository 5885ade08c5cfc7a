"""The whole loop, with the real Label Studio and a browser."""

import json
import re
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

import clips
from helpers import run_plr, serving, until

pytestmark = pytest.mark.tools

KEY = "k3y-of-the-team"
PLAIN = """<View><TimelineLabels name="what" toName="film"><Label value="jump"/><Label value="run"/></TimelineLabels>
<Video name="film" value="$video"/></View>"""
SHORT = [(1.6, 4.4, "jump")]
TWO = [(1.0, 2.6, "jump"), (4.4, 6.6, "jump")]
# What the first release gave projects. Nothing in it says which region is meant.
WITHOUT_MARK = """<View><TimelineLabels name="actions" toName="video" smartOnly="true">
<Label value="jump"/><Label value="run"/></TimelineLabels>
<Labels name="tool" toName="video" smartOnly="true"><Label value="Snap" hotkey="s"/></Labels>
<Video name="video" value="$video" frameRate="30"/></View>"""


def upload(studio, project, path):
    files = {"file": (path.name, path.read_bytes())}
    return studio.api("POST", f"projects/{project}/import", files=files, params={"return_task_ids": True})["task_ids"][
        0
    ]


def connect(studio, project, url):
    secret = {"auth_method": "BASIC_AUTH", "basic_auth_user": "plr", "basic_auth_pass": KEY}
    studio.api("POST", "ml", json={"project": project, "url": url, "title": "plr", "is_interactive": True, **secret})
    until(lambda: any(hook["headers"] for hook in studio.api("GET", "webhooks/", params={"project": project})))


def frames(regions):
    return sorted((*region["value"]["ranges"][0].values(), *region["value"]["timelinelabels"]) for region in regions)


def open_task(studio, page, project, task):
    page.goto(f"{studio.url}/user/login")
    page.fill("input[name=email]", studio.user)
    page.fill("input[name=password]", studio.password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(lambda url: "login" not in url)
    # Through the list. A direct link loads list and task at once, and the list's row, which has no predictions or
    # annotations, sometimes replaces the task.
    page.goto(f"{studio.url}/projects/{project}/data")
    page.locator(".lsf-table-row").filter(has=page.get_by_label(f"Select Task {task}")).click(timeout=60_000)


@pytest.fixture(scope="module")
def team(studio, tmp_path_factory):
    """Four of five videos are labelled in Label Studio, exported, and trained on."""
    folder = tmp_path_factory.mktemp("team")
    (videos := folder / "videos").mkdir()
    truth = {f"clip ({number}).mp4": clips.random_actions(number) for number in range(5)}
    paths = [clips.write_actions(videos / name, own, 40, seed) for seed, (name, own) in enumerate(truth.items())]
    studio.wait()
    project = studio.api("POST", "projects", json={"title": "actions", "label_config": PLAIN})["id"]
    tasks = [upload(studio, project, path) for path in paths]
    for task, segments in zip(tasks[:4], truth.values(), strict=False):
        (annotation,) = clips.studio_task(task, "", segments, 24)["annotations"]
        result = [region | {"from_name": "what", "to_name": "film"} for region in annotation["result"]]
        studio.api("POST", f"tasks/{task}/annotations", json={"result": result})
    export = studio.api("GET", f"projects/{project}/export", params={"exportType": "JSON", "download_all_tasks": True})
    (folder / "export.json").write_text(json.dumps(export))

    settings = [f"--set={name}={value}" for name, value in (clips.QUICK | {"student_steps": 20}).items()]
    options = "--features", videos, "--encoder", clips.write_colour_encoder(folder / "e.onnx"), "--size", 16
    trained = run_plr("train", folder / "export.json", *options, "--fps", 24, "--out", folder / "model", *settings)
    assert "1 listed without annotations" in trained.stderr, trained.stderr
    return SimpleNamespace(folder=folder, project=project, unlabelled=tasks[4], truth=truth["clip (4).mp4"])


@pytest.fixture(scope="module")
def backend(studio, team):
    """With a personal access token; the test of pre-labels has a legacy one."""
    studio.api("POST", "jwt/settings", json={"api_tokens_enabled": True, "legacy_api_tokens_enabled": True})
    with served(studio, team, studio.api("POST", "token/")["token"], "personal") as url:
        yield url


def served(studio, team, token, store):
    settings = {"PLR_LABEL_STUDIO_URL": studio.url, "PLR_LABEL_STUDIO_TOKEN": token, "PLR_API_KEY": KEY}
    return serving(team.folder / "model", PLR_STORE=str(team.folder / store), **settings)


def test_from_videos_and_an_export_to_pre_labels_on_the_screen(studio, team, page):
    def predictions(task):
        return studio.api("GET", "predictions", params={"task": task})

    settings = {"PLR_LABEL_STUDIO_URL": studio.url, "PLR_LABEL_STUDIO_TOKEN": studio.token}
    assert "accepts the token" in run_plr("doctor", env=settings, cwd=team.folder).stdout
    with served(studio, team, studio.token, "legacy") as url:
        connect(studio, team.project, url)
        new = upload(studio, team.project, clips.write_actions(team.folder / "new.mp4", SHORT, 8, 9))
        retrieve = {"params": {"id": "retrieve_tasks_predictions", "project": team.project}}
        for _ in range(2):
            studio.api(
                "POST", "dm/actions", **retrieve, json={"selectedItems": {"all": False, "included": [team.unlabelled]}}
            )
        until(lambda: predictions(new) and predictions(team.unlabelled))

        open_task(studio, page, team.project, new)
        expect(page.locator("[class*=outliner]").get_by_text("jump").first).to_be_visible(timeout=60_000)

    for task, truth in ((new, SHORT), (team.unlabelled, team.truth)):
        (prediction,) = predictions(task)
        found = frames(prediction["result"])
        for start, end, label in truth:
            assert any(name == label and abs(a - 24 * start) + abs(b - 24 * end) < 12 for a, b, name in found), found


class Editor:
    """A task of a new project, open in the browser."""

    def __init__(self, studio, team, backend, page, config, submitted=(), fps=30):
        self.studio, self.page, self.rows = studio, page, page.locator(".lsf-outliner-item")
        project = studio.api("POST", "projects", json={"title": "snapping", "label_config": config})["id"]
        connect(studio, project, backend)
        self.task = upload(studio, project, clips.write_actions(team.folder / "two.mp4", TWO, 8, 9))
        # Pre-labels show that the features are ready. The editor opens an annotation in their place, even an empty one.
        until(lambda: studio.api("GET", "predictions", params={"task": self.task}))
        (annotation,) = clips.studio_task(0, "", submitted, fps)["annotations"]
        studio.api("POST", f"tasks/{self.task}/annotations", json=annotation)
        page.set_viewport_size({"width": 4400, "height": 1400})
        open_task(studio, page, project, self.task)
        expect(page.locator(".lsf-frames-control")).to_contain_text(f"of {8 * fps}", timeout=60_000)
        expect(self.rows).to_have_count(len(submitted))

    def draw(self, first, last):
        lane, row = self.page.locator(".lsf-timeline-frames__scroll").bounding_box(), self.rows.count()
        self.page.keyboard.press("1")
        for frame, button in ((first, self.page.mouse.down), (last, self.page.mouse.up)):
            self.page.mouse.move(lane["x"] + 150 + 16 * (frame - 0.5), lane["y"] + 12 + 24 * row, steps=4)
            button()
        expect(self.rows).to_have_count(row + 1)

    def select(self, row):
        if not self.page.locator(".lsf-tree-node-selected").filter(has_text=re.compile(f"^{row + 1}")).count():
            self.rows.nth(row).click()
        self.settle()

    def settle(self):
        self.page.evaluate("() => new Promise((done) => setTimeout(() => requestAnimationFrame(done), 100))")

    def press(self, key):
        """-> the regions that the backend sent back"""
        with self.page.expect_response("**/interactive-annotating*", timeout=60_000) as reply:
            self.page.keyboard.press(key)
        result = reply.value.json()["data"]["result"]
        self.settle()
        return result

    def submit(self):
        with self.page.expect_response(re.compile(r"/annotations/\d+")) as reply:
            self.page.get_by_role("button", name=re.compile("^(submit|update)", re.IGNORECASE)).click()
        assert reply.value.ok
        (annotation,) = self.studio.api("GET", f"tasks/{self.task}/annotations")
        return annotation["result"]


@pytest.fixture
def config(backend):
    return httpx.get(f"{backend}/label-config", headers={"X-API-Key": KEY}).text


@pytest.mark.parametrize("fps", [30, 24])
def test_the_key_snaps_the_selected_region_to_the_right_frames_and_no_other(studio, team, backend, config, page, fps):
    config = config if fps == 30 else config.replace(' frameRate="30"', "")
    editor = Editor(studio, team, backend, page, config, fps=fps)
    start, end = round(4.4 * fps) + 1, round(6.6 * fps)
    editor.draw(fps - 4, 3 * fps)
    editor.draw(start - 8, end + 9)

    editor.select(1)
    first, again, third = (editor.press("s") for _ in range(3))
    by_hand, snapped = editor.submit()

    assert frames([by_hand]) == [(fps - 4, 3 * fps, "jump")]
    assert not {"meta", "score"} & by_hand.keys()
    assert snapped["meta"]["plr"]["given"] == [{"start": start - 8, "end": end + 9}]
    ((*edges, _),) = frames([snapped])
    # Half a feature row, and a frame of rounding.
    assert np.abs(np.subtract(edges, (start, end))).max() <= fps / 10 + 1
    assert frames(first) == frames(again) == frames(third) == [(*edges, "jump")]


def test_changing_a_class_moves_no_edge_even_after_a_snap_was_undone(studio, team, backend, config, page):
    editor = Editor(studio, team, backend, page, config, [(0.8, 2.9, "run")])
    editor.draw(124, 207)
    editor.select(1)
    assert frames(editor.press("s")) != [(124, 207, "jump")]
    page.keyboard.press("Control+z")

    editor.select(0)
    assert editor.press("1") == []
    editor.select(1)
    assert editor.press("2") == []

    result = editor.submit()
    assert frames(result) == [(25, 87, "jump"), (124, 207, "run")]
    assert not any("meta" in region for region in result)


def test_a_choice_that_is_attached_to_a_region_moves_with_it(studio, team, backend, config, page):
    own = '<Choices name="quality" toName="video" perRegion="true"><Choice value="blurred" hotkey="b"/></Choices>'
    editor = Editor(studio, team, backend, page, config.replace("<Video", f"{own}<Video"), [(4.1, 6.9, "jump")])
    editor.select(0)
    page.keyboard.press("b")
    editor.press("s")

    region, attached = editor.submit()
    assert region["value"]["ranges"] != region["meta"]["plr"]["given"]
    assert attached["value"] == {"ranges": region["meta"]["plr"]["ranges"], "choices": ["blurred"]}


def test_a_press_that_got_no_answer_moves_nothing_later(studio, team, backend, config, page):
    editor = Editor(studio, team, backend, page, config, [(0.8, 2.9, "run"), (4.1, 6.9, "jump")])
    page.route("**/interactive-annotating*", lambda route: route.fulfill(json={"errors": ["plr is down"]}), times=1)
    editor.select(1)
    with page.expect_response("**/drafts*"):
        page.keyboard.press("s")

    editor.select(0)
    editor.press("1")

    assert frames(editor.submit()) == [(25, 87, "jump"), (124, 207, "jump")]


def test_a_project_whose_config_has_no_mark_moves_nothing(studio, team, backend, page):
    editor = Editor(studio, team, backend, page, WITHOUT_MARK, [(0.8, 2.9, "run")])
    editor.draw(124, 207)

    editor.select(0)
    assert editor.press("1") == editor.press("s") == []
    assert frames(editor.submit()) == [(25, 87, "jump"), (124, 207, "jump")]

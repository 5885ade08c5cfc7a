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


def signed_in(studio, page):
    page.goto(f"{studio.url}/user/login")
    page.fill("input[name=email]", studio.user)
    page.fill("input[name=password]", studio.password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(lambda url: "login" not in url)
    return page


@pytest.fixture(scope="module")
def team(studio, tmp_path_factory):
    """Four of five videos are labelled in Label Studio, exported, and trained on."""
    folder = tmp_path_factory.mktemp("team")
    (videos := folder / "videos").mkdir()
    truth = {f"clip {number}.mp4": clips.random_actions(number) for number in range(5)}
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
    return SimpleNamespace(folder=folder, project=project, unlabelled=tasks[4], truth=truth["clip 4.mp4"])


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

        # Through the list. A direct link loads list and task at once, and the list's row, which has no predictions,
        # sometimes replaces the task.
        signed_in(studio, page).goto(f"{studio.url}/projects/{team.project}/data")
        page.locator(".lsf-table-row").filter(has=page.get_by_label(f"Select Task {new}")).click(timeout=60_000)
        expect(page.locator("[class*=outliner]").get_by_text("jump").first).to_be_visible(timeout=60_000)

    for task, truth in ((new, SHORT), (team.unlabelled, team.truth)):
        (prediction,) = predictions(task)
        found = frames(prediction["result"])
        for start, end, label in truth:
            assert any(name == label and abs(a - 24 * start) + abs(b - 24 * end) < 12 for a, b, name in found), found


@pytest.mark.parametrize("fps", [30, 24])
def test_one_key_snaps_a_rough_region_to_the_right_frames_and_no_further(studio, team, backend, page, fps):
    config = httpx.get(f"{backend}/label-config", headers={"X-API-Key": KEY}).text
    config = config if fps == 30 else config.replace(' frameRate="30"', "")
    project = studio.api("POST", "projects", json={"title": f"snap {fps}", "label_config": config})["id"]
    task = upload(studio, project, clips.write_actions(team.folder / "short.mp4", SHORT, 8, 9))
    connect(studio, project, backend)
    studio.api("PATCH", f"projects/{project}", json={"show_collab_predictions": False, "model_version": ""})
    page.set_viewport_size({"width": 3400, "height": 1200})
    signed_in(studio, page).goto(f"{studio.url}/projects/{project}/data?task={task}")
    expect(page.locator(".lsf-frames-control")).to_contain_text(f"of {8 * fps}", timeout=60_000)
    start, end = round(1.6 * fps) + 1, round(4.4 * fps)
    lane = page.locator(".lsf-timeline-frames__scroll").bounding_box()

    def point_at(frame):
        page.mouse.move(lane["x"] + 150 + 16 * (frame - 0.5), lane["y"] + 12, steps=4)

    def press():
        with page.expect_response("**/interactive-annotating*", timeout=90_000) as reply:
            page.keyboard.press("s")
        return reply.value.request.post_data_json["context"]["result"], reply.value.json()["data"]["result"]

    page.keyboard.press("1")
    point_at(start - 10)
    page.mouse.down()
    point_at(end + 12)
    page.mouse.up()
    page.locator("[class*=outliner]").get_by_text("jump").first.click()
    (drawn,), _ = press()
    expect(page.locator("[class*=outliner]").get_by_text(re.compile(r"^[01]\.\d\d$")).first).to_be_visible()
    if not page.locator(".lsf-tree-node-selected").count():
        page.locator("[class*=outliner]").get_by_text("jump").first.click()
    (first,), again = press()
    page.get_by_role("button", name=re.compile("^submit", re.IGNORECASE)).click()

    ((region,),) = (one["result"] for one in until(lambda: studio.api("GET", f"tasks/{task}/annotations")))
    ((*edges, label),) = frames([region])
    assert frames([drawn]) == [(start - 10, end + 12, "jump")]
    # Half a feature row, and a frame of rounding.
    assert np.abs(np.subtract(edges, (start, end))).max() <= fps / 10 + 1
    assert (label, region["id"]) == ("jump", drawn["id"])
    assert (again, frames([first])) == ([], frames([region]))

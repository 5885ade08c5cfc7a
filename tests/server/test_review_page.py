import csv
import io
import zipfile

import pytest
from playwright.sync_api import expect

import plr
from helpers import serving, until

NAME = '=cmd|<img src=x onerror="window.ran=1">'


def rows(page):
    return [row.split("\t") for row in page.locator("#segments tr").all_inner_texts()]


def downloaded(page, format):
    page.get_by_label("Format").select_option(format)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    return download.value.path().read_bytes()


def test_a_job_is_reviewed_by_keyboard_and_mouse_and_downloaded(url, page, video):
    with plr.Client(url) as client:
        item = {"id": NAME, "features_id": client.upload(video.features), "candidates": video.candidates}
        job = client.submit([item, {"id": "lost", "features_id": "none"}], tolerance=0.15).id
        until(lambda: client.status(job).state == "done")
        segments = sorted(next(client.results(job)).segments, key=lambda segment: segment.confidence)
    page.goto(url)
    page.get_by_label("Job").select_option(job)
    expect(page.locator("#name")).to_have_text(NAME)
    assert [row[1] for row in rows(page)] == [f"{segment.start:.2f}" for segment in segments]

    for key in ("a", "r", "x", "Shift+ArrowRight", "a"):
        page.keyboard.press(key)
    bar, handle = (page.locator(f"#detail {part}").bounding_box() for part in (".now.selected", ".handle.start"))
    page.mouse.move(x := handle["x"] + handle["width"] / 2, y := handle["y"] + 9)
    page.mouse.down()
    page.mouse.move(x + bar["width"] / 4, y, steps=3)
    page.mouse.up()
    for key in ("ArrowDown", "x", "u"):
        page.keyboard.press(key)
    page.reload()
    expect(page.locator("#name")).to_have_text(NAME)
    table = list(csv.DictReader(io.StringIO(downloaded(page, "csv").decode())))

    assert [row[4] for row in rows(page)] == ["accepted", "reverted", "rejected", "moved", "moved", "unreviewed"]
    accepted, reverted, _, nudged, dragged, untouched = segments
    expected = [
        (accepted.start, accepted.end),
        (reverted.original.start, reverted.original.end),
        (nudged.start, nudged.end + 0.1),
        (dragged.start + (dragged.end - dragged.start) / 4, dragged.end),
        (untouched.start, untouched.end),
    ]
    assert [float(row[edge]) for row in table for edge in ("start", "end")] == pytest.approx(
        [edge for span in sorted(expected) for edge in span], abs=0.03
    )
    assert {row["video"] for row in table} == {f"'{NAME}"}
    assert len(zipfile.ZipFile(io.BytesIO(downloaded(page, "elan"))).namelist()) == 1
    page.get_by_role("button", name="lost").click()
    expect(page.get_by_role("status")).to_contain_text("there is no features_id")
    assert (page.evaluate("window.ran"), page.errors, page.elsewhere) == (None, [], [])


def test_the_demo_is_refined_on_the_spot_and_frames_need_a_rate(url, page):
    page.goto(url)
    with page.expect_response(f"{url}/refine") as reply:
        page.get_by_role("button", name="Try the demo").click()
    expect(page.locator("#overview .now")).to_have_count(len(reply.value.json()["segments"]))
    expect(page.locator("#detail .doubt")).to_have_count(2)

    page.get_by_label("Format").select_option("label-studio")
    page.get_by_role("button", name="Download").click()
    expect(page.get_by_role("status")).to_contain_text("fill in the frame rate")
    page.get_by_label("Frame rate").fill("25")
    assert b"timelinelabels" in downloaded(page, "label-studio")


def test_with_a_key_a_jobs_video_plays_beside_its_segments(footage, page, tmp_path):
    with (
        serving(footage.model, PLR_STORE=str(tmp_path), PLR_API_KEY="k3y") as url,
        plr.Client(url, api_key="k3y") as client,
    ):
        job = client.submit([{"id": "a", "features_id": client.upload_file(footage.videos / "clip 5.mp4")[0]}]).id
        until(lambda: client.status(job).state == "done")
        page.goto(f"{url}/#{job}")
        page.get_by_label("API key").fill("k3y")
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#player")).to_be_visible()
        page.keyboard.press("ArrowDown")

        start = float(rows(page)[1][1])
        until(lambda: page.evaluate("player.readyState >= 2"))
        assert page.evaluate("player.currentTime") == pytest.approx(start, abs=0.01)
        expect(page.get_by_role("button", name="Try the demo")).to_be_hidden()

        page.get_by_label("Label a file").set_input_files(footage.videos / "clip 4.mp4")
        expect(page.locator("#name")).to_have_text("clip 4")
        assert len(rows(page)) >= len(footage.truth["clip 4"])


def test_a_job_of_records_is_reviewed_too(url, page, video):
    with plr.Client(url) as client:
        job = client.submit([{"id": "a", "features_id": client.upload(video.features)}], records={}).id
        (result,) = until(lambda: list(client.results(job)))
    page.goto(url)
    page.get_by_label("Job").select_option(job)
    expect(page.locator("#name")).to_have_text("a")

    page.keyboard.press("x")
    table = list(csv.DictReader(io.StringIO(downloaded(page, "csv").decode())))

    least = min(result.records, key=lambda record: record.confidence)
    assert [float(row["start"]) for row in table] == [record.start for record in result.records if record != least]
    assert page.errors == []

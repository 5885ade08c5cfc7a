"""Label Studio's exports give no video labels that are not its own, or an emptiness that nobody stated."""

import csv
import io
import json
import random
import re
from dataclasses import replace

import pytest

from clips import studio_task
from plr.core.errors import InputError
from plr.core.names import VideoIds
from plr.formats.label_studio import dumps, loads
from plr.formats.options import FormatOptions

JUMP = {"ranges": [{"start": 25, "end": 48}], "timelinelabels": ["jump"]}
UNREAD = {
    "videorectangle": {"sequence": [{"frame": 25, "enabled": True, "x": 1, "y": 1}], "labels": ["run"]},
    "choices": {"choices": ["indoors", "dark"]},
    "timeserieslabels": {"start": 3, "end": 3, "instant": True, "timeserieslabels": ["step"]},
    "timelinelabels": JUMP,
}


def exported(layout, *tasks):
    """Each task is a dict of controls and their values. Its data has an empty list, which is no list of regions."""
    records = []
    for number, controls in enumerate(tasks, 1):
        data = {"video": f"/data/upload/1/0a1b2c3d-{number}.mp4", "tags": []}
        result = [{"from_name": name, "value": value} for name, values in controls.items() for value in values]
        flat = data | controls | {"annotation_id": number, "annotator": 1, "lead_time": 1}
        records.append(
            {"id": number} | ({"data": data, "annotations": [{"result": result}]} if layout == "json" else flat)
        )
    if layout != "csv":
        return json.dumps(records)
    writer = csv.DictWriter(text := io.StringIO(), sorted({key for record in records for key in record}))
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, list) else v for k, v in one.items()} for one in records)
    return text.getvalue()


@pytest.mark.parametrize("layout", ["json", "min", "csv"])
@pytest.mark.parametrize("kind", UNREAD)
def test_a_task_with_only_results_that_are_not_read_is_unlabelled(layout, kind, caplog):
    content = exported(layout, {"actions": [JUMP]}, {"other": [UNREAD[kind]]})

    read = loads(content, FormatOptions(fps=24, field="actions" if kind == "timelinelabels" else None))

    assert [segment.label for segment in read["1.mp4"].segments] == ["jump"]
    assert read["2.mp4"].segments is None
    assert re.search("Taken as unlabelled.*'2.mp4'", caplog.text)


@pytest.mark.parametrize("layout", ["json", "min", "csv"])
def test_choices_attached_to_a_region_are_no_segment(layout):
    content = exported(layout, {"actions": [JUMP], "quality": [{"ranges": JUMP["ranges"], "choices": ["a", "b"]}]})

    assert [segment.label for segment in loads(content, FormatOptions(fps=24))["1.mp4"].segments] == ["jump"]


def test_labels_are_refused_when_another_upload_has_their_files_name():
    tasks = [
        studio_task(1, "/data/upload/1/0a1b2c3d-cam.mp4", [(1, 2, "a")], 24),
        studio_task(2, "/data/upload/1/4e5f6a7b-cam.mp4", None, 24),
    ]

    with pytest.raises(InputError, match=r"several tasks have a file named 'cam\.mp4'"):
        loads(json.dumps(tasks), FormatOptions(fps=24))


# The names on the right are what Label Studio 1.23.2 made of these uploads.
@pytest.mark.parametrize(
    ("file", "upload"),
    [
        ("take (1)", "take_1.mp4"),
        ("cafe\u0301 & हिन्दी", "cafe__हनद.mp4"),
        (
            "a very long name (really) " * 5 + "x",
            "a_very_long_name_really_a_very_long_name_really_a_very_long_name_real_I2lgH2J.mp4",
        ),
    ],
)
def test_an_upload_finds_its_file(file, upload):
    assert VideoIds([file, "take", "take (11)", "take1", "a very long name"]).find(upload) == file


def test_any_punctuation_may_be_lost_in_an_upload():
    rng = random.Random(0)
    files = ["".join(rng.choices("ab é-_()[]&,'#+", k=12)) + str(number) for number in range(300)]
    uploads = ["".join(c for c in file.replace(" ", "_") if c.isalnum() or c in "-_") + ".mp4" for file in files]

    assert list(VideoIds(files).find_each(uploads).values()) == files
    assert list(VideoIds(uploads).find_each(files).values()) == uploads


@pytest.mark.parametrize("other", ["take 1", "take_1"])
def test_an_upload_that_could_be_either_file_is_refused_and_an_exact_id_is_not(other):
    ids = VideoIds(["take (1)", other])

    with pytest.raises(InputError, match="could be any of"):
        ids.find("take_1.mp4")
    assert [ids.find(name) for name in ("take (1)", "take (1).mp4", other)] == ["take (1)", "take (1)", other]


@pytest.mark.parametrize(
    ("name", "file"),
    [("take (1)", "take_1"), ("take (1).mp4", "take 1"), ("take 1.mp4", "take (1)"), ("take_morning.mp4", "take")],
)
def test_a_name_that_no_upload_explains_does_not_match(name, file):
    assert VideoIds([file]).find(name) is None


def test_two_videos_may_not_match_one_name():
    with pytest.raises(InputError, match="both match"):
        VideoIds(["a"]).find_each(["a.mp4", "a.avi"])
    with pytest.raises(InputError, match="both match"):
        VideoIds(["take_1.mp4"]).find_each(["take (1)", "take 1"])


@pytest.mark.parametrize("layout", ["json", "min"])
@pytest.mark.parametrize("frames", [(90, 60), (200, 900), (0, 7.5)], ids=["backwards", "beyond the end", "not whole"])
def test_a_region_that_was_not_refined_is_written_back_as_it_was(layout, frames):
    odd = {"ranges": [{"start": frames[0], "end": frames[1]}], "timelinelabels": ["jump", "odd"]}
    options = FormatOptions(fps=24, as_given=True)
    ((name, video),) = loads(exported(layout, {"actions": [JUMP, odd]}), options).items()
    first, known, unknown = video.segments
    segments = [replace(first, end=3), replace(known, end=9), replace(unknown, extra={"unrefined": "why"})]

    written = dumps({name: replace(video, segments=segments, duration=10)}, options, "timelinelabels", layout == "min")

    moved = JUMP | {"ranges": [{"start": 25, "end": 72}]}
    assert json.loads(written) == json.loads(exported(layout, {"actions": [moved, odd]}))

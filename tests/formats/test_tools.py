"""The formats of annotation tools."""

import json
import re
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clips import studio_task
from helpers import write_annotations
from plr.core.annotations import Segment, Video
from plr.core.errors import InputError
from plr.core.names import clean
from plr.formats.files import WRITTEN, files_to_write, label_files, output_format, read_annotations
from plr.formats.options import FormatOptions


def plain(annotations):
    return {
        name: video.segments and sorted((round(s.start, 6), round(s.end, 6), s.label) for s in video.segments)
        for name, video in annotations.items()
    }


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return plain(read_annotations(tmp_path / name, FormatOptions(**options)))

    return read


words = st.text(st.sampled_from(list("aZé語 0=+,;\"'<&/%?#.\\")), min_size=1, max_size=6).map(clean).filter(bool)
# Whole frames at 25 a second, in order and apart, which every format can hold.
videos = st.lists(st.tuples(st.integers(1, 50), st.integers(1, 50), words), max_size=4).map(
    lambda steps: Video(
        [
            Segment((before := sum(a + b for a, b, _ in steps[:index]) + gap) / 25, (before + length) / 25, label)
            for index, (gap, length, label) in enumerate(steps)
        ]
    )
)


@pytest.mark.parametrize("format", WRITTEN)
@settings(max_examples=25)
@given(st.lists(st.tuples(words, videos), min_size=1, max_size=3, unique_by=lambda pair: pair[0].casefold()))
def test_every_written_format_round_trips(format, pairs):
    name = {"elan": "folder", "frames": "folder", "csv": "x.csv", "tsv": "x.tsv"}.get(format, "x.json")

    with tempfile.TemporaryDirectory() as folder:
        write_annotations(Path(folder, name), dict(pairs), FormatOptions(25), format)
        found = read_annotations(Path(folder, name), FormatOptions(25))

        assert [path.name for path in Path(folder).iterdir()] == [name]
    assert plain(found) == plain(dict(pairs))


def test_a_timeline_counts_from_one_includes_its_end_and_needs_its_rate(read):
    export = [studio_task(1, "/data/upload/2/464b3e3c-my_clip.mp4", [(0.5, 2, "jump")], 24)]

    assert export[0]["annotations"][0]["result"][0]["value"]["ranges"] == [{"start": 13, "end": 48}]
    assert read("e.json", export, fps=24) == {"my_clip.mp4": [(0.5, 2, "jump")]}
    with pytest.raises(InputError, match="give --fps, the frameRate"):
        read("e.json", export)


def test_unannotated_and_cancelled_tasks_are_unlabelled_and_a_submitted_one_may_be_empty(read):
    tasks = [studio_task(n, f"/{n}.mp4", segments, 24) for n, segments in enumerate([None, [], [], [(0, 1, "a")]])]
    tasks[0]["predictions"] = tasks[3]["annotations"]
    tasks[1]["annotations"][0]["was_cancelled"] = True
    short = [{"video": "/0.mp4", "id": 1, "annotation_id": 1}, {"video": "/1.mp4", "id": 2, "actions": []}]

    assert read("e.json", tasks, fps=24) == {"0.mp4": None, "1.mp4": None, "2.mp4": [], "3.mp4": [(0, 1, "a")]}
    assert read("min.json", short, fps=24) == {"0.mp4": None, "1.mp4": []}


def test_of_several_annotations_the_ground_truth_is_read_and_two_tasks_of_one_name_are_refused(read, caplog):
    one, other = (studio_task(n, f"/data/upload/1/0000000{n}-a.mp4", [(n, 5, "a")], 24) for n in (1, 2))
    both = one | {"annotations": [one["annotations"][0] | {"ground_truth": True}, *other["annotations"]]}

    assert read("e.json", [both], fps=24) == {"a.mp4": [(1, 5, "a")]}
    assert "several annotations" in caplog.text
    with pytest.raises(InputError, match="several tasks"):
        read("e.json", [one, other], fps=24)


def test_a_models_output_is_written_as_predictions(tmp_path):
    write_annotations(
        tmp_path / "x.json", {"a": Video([Segment(0, 9, "a", 0.5)], duration=2)}, FormatOptions(24), "label-studio"
    )

    (task,) = json.loads((tmp_path / "x.json").read_text())
    assert task.keys() == {"data", "predictions"}
    assert task["predictions"][0]["result"][0]["value"]["ranges"] == [{"start": 1, "end": 48}]


EAF = """<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT AUTHOR="" DATE="2026-01-01T00:00:00+00:00" FORMAT="3.0" VERSION="3.0"
 xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="EAFv3.0.xsd">
<HEADER TIME_UNITS="milliseconds"><MEDIA_DESCRIPTOR MEDIA_URL="file:///d/my%20clip.mp4" TIME_ORIGIN="500"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="ts1" TIME_VALUE="1000"/><TIME_SLOT TIME_SLOT_ID="ts2" TIME_VALUE="2000"/>
<TIME_SLOT TIME_SLOT_ID="ts3" TIME_VALUE="3000"/><TIME_SLOT TIME_SLOT_ID="ts4" TIME_VALUE="4000"/></TIME_ORDER>
<TIER TIER_ID="walk" LINGUISTIC_TYPE_REF="t">{}{}</TIER>
<TIER TIER_ID="phase" PARENT_REF="walk" LINGUISTIC_TYPE_REF="t">{}</TIER>
<LINGUISTIC_TYPE LINGUISTIC_TYPE_ID="t" TIME_ALIGNABLE="true"/></ANNOTATION_DOCUMENT>
""".format(
    *(
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{n}" CVE_REF="e{n}" TIME_SLOT_REF1="ts{a}" '
        f'TIME_SLOT_REF2="ts{b}"><ANNOTATION_VALUE>{value}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>'
        for n, (a, b, value) in enumerate([(1, 3, "run"), (3, 4, ""), (2, 3, "flight")])
    )
)


def test_elan_is_written_back_with_its_ids_and_with_what_hangs_under_an_annotation(read, tmp_path):
    assert read("in.eaf", EAF) == {"my clip.mp4": [(1.5, 3.5, "run"), (3.5, 4.5, "walk")]}
    ((name, video),) = read_annotations(tmp_path / "in.eaf").items()
    moved = [replace(s, start=a, end=b) for s, (a, b) in zip(video.segments, [(2, 3), (3.25, 5)], strict=True)]

    write_annotations(tmp_path / "out.eaf", {name: replace(video, segments=moved)})

    root = ElementTree.parse(tmp_path / "out.eaf").getroot()
    times = {slot.get("TIME_SLOT_ID"): int(slot.get("TIME_VALUE")) for slot in root.iter("TIME_SLOT")}
    keys = "ANNOTATION_ID", "CVE_REF", "TIME_SLOT_REF1", "TIME_SLOT_REF2"
    found = [tuple(times.get(one.get(key), one.get(key)) for key in keys) for one in root.iter("ALIGNABLE_ANNOTATION")]
    assert found == [("a0", "e0", 1500, 2500), ("a1", "e1", 2750, 4500), ("a2", "e2", 2000, 2500)]
    assert list(times.values()) == sorted(times.values())


BORIS = "Observation id,o\n\nTime,Media file path,Subject,Behavior,Status\n"
VIA = "# CSV_HEADER = metadata_id,file_list,temporal_segment_start,temporal_segment_end,metadata\n"


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "b.csv",
            BORIS + "1,a.mp4,x,eat,START\n2,a.mp4,y,eat,START\n3,a.mp4,y,eat,STOP\n4,a.mp4,x,eat,STOP\n",
            [(1, 4, "eat"), (2, 3, "eat")],
        ),
        (
            "b.tsv",
            "Observation id\tMedia file name\tBehavior\tStart (s)\tStop (s)\n"
            "o\tC:\\d\\a.mp4\teat\t1,5\t2\no\tC:\\d\\a.mp4\tpeck\t3\t3\n",
            [(1.5, 2, "eat")],
        ),
        (
            "v.csv",
            VIA + 'i,"[""a.mp4""]",1,2,"{""Act"":""eat""}"\nj,"[""a.mp4""]",3,,"{""Thing"":""1""}"\n',
            [(1, 2, "eat")],
        ),
        ("Eat_Up_val.txt", "a.mp4  1.0 2.5\r\n", [(1, 2.5, "Eat_Up")]),
        ("a.mp4.txt", "background\neat\neat\nrest", [(0.5, 1.5, "eat"), (1.5, 2, "rest")]),
        (
            "e.csv",
            "video_id,start_timestamp,stop_timestamp,verb,noun\na.mp4,00:01:00.50,00:01:02.00,eat,pie\n",
            [(60.5, 62, "eat")],
        ),
    ],
    ids=["boris-tabular", "boris-aggregated", "via", "thumos", "frames", "epic-kitchens"],
)
def test_a_tools_file_is_recognised_and_read(read, name, content, expected):
    assert read(name, content, fps=2) == {"a.mp4": expected}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.csv", BORIS + "1,a.mp4,x,eat,START\n", "line 4: this START has no STOP"),
        ("b.csv", BORIS + "1,a.mp4,x,eat,STOP\n", "unpaired"),
        ("v.csv", VIA + "i,7,1,2,{}\n", "not as VIA 3 writes it"),
        ("a.txt", "eat\n\neat\n", "line 2 is empty"),
        ("a.txt", "v1 1.0 2.0 jump\n", "no header row"),
        ("a.txt", "1 jump\n2 long run\n", "a list of classes"),
        ("a.eaf", "<html/>", "not an ELAN file"),
        ("a.eaf", EAF.replace(' TIME_VALUE="1000"', ""), "without a time"),
        (
            "s.json",
            [{"csv": "/a", "l": [{"start": "10:00", "end": "10:01", "timeserieslabels": ["a"]}]}],
            "time of day",
        ),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(read, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(name, content, fps=2)


SAMPLES = {
    "activitynet/mmaction_action_test_anno.json": ("v_test1", (0.3, 0.6, "Rock climbing")),
    "activitynet/mmaction_gt.json": ("v_bYUmtLBL7W4", (11.553655, 57.068055, "Wakeboarding")),
    "activitynet/mmaction_result.json": ("bYUmtLBL7W4", (0, 206.346562, "Wakeboarding")),
    "activitynet/sample_detection_prediction.json": ("W_hux-Z6Ll0", (0.01, 0.02, "Skiing")),
    "boris/test_export_aggregated_events_test_full_1.tsv": ("observation #2", (227.765, 253.49, "s")),
    "boris/test_export_events_tabular.csv": ("video_test_25fps_360s.mp4", (38.425, 46.1, "s")),
    "elan/test.eaf": ("test.wav", (0.83, 5.2, "convo start")),
    "elan/test.eaf.tsv": "give the .eaf",
    "epic-kitchens/EPIC_100_validation.csv": ("P01_11", (327.28, 331.97, "wash")),
    "epic-kitchens/EPIC_100_video_info.csv": "no header row names the video, start and end",
    **{f"label-studio/audio{end}": ("a.wav", (1.25, 2.5, "jump")) for end in (".csv", ".json", ".min.json")},
    **{f"label-studio/timeseries{end}": ("a.csv", (1.25, 2.5, "jump")) for end in (".csv", ".json", ".min.json")},
    **{f"label-studio/timeline{end}": ("my_clip.mp4", (3.3, 5, "run")) for end in (".csv", ".json")},
    "label-studio/timeline_from_prediction.json": ("my_clip.mp4", (0.633333, 2, "jump")),
    "label-studio/wire_requests.json": "no video has",
    "thumos/Ambiguous_test.txt": ("video_test_0000278", (0, 1.4, "Ambiguous")),
    "thumos/BaseballPitch_test.txt": ("video_test_0000324", (49.2, 53.5, "BaseballPitch")),
    "thumos/detclasslist.txt": "a list of classes",
    "thumos": ("video_test_0000324", (49.2, 53.5, "BaseballPitch")),
    **{
        f"via/demo_{name}": ("Alioli_Wikimedia_Wardtmar.mp4", (2, 6.5, "1. break egg"))
        for name in ("project.json", "temporal_segments.csv", "via3.csv")
    },
}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_real_sample_is_read_or_refused_with_the_reason(real_data, name):
    path, expected = real_data / "formats" / name, SAMPLES[name]

    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_annotations(path, FormatOptions(30))
    else:
        assert expected[1] in plain(read_annotations(path, FormatOptions(30)))[expected[0]]


def test_convert_names_what_the_new_format_cannot_hold_and_never_overwrites_its_input(cli, tmp_path):
    labels = [{"segment": [0, 2], "label": "a"}, {"segment": [1, 3], "label": "b"}]
    database = {"one": {"subset": "train", "url": "u", "annotations": labels}, "two": {"subset": "test"}}
    (source := tmp_path / "in.json").write_text(json.dumps({"database": database}))

    lossy = cli("convert", source, tmp_path / "frames", "--to", "frames", "--fps", 1)
    cli("convert", source, tmp_path / "out.json", "--to", "same")

    assert (tmp_path / "frames/one.txt").read_text() == "a\nb\nb\n"
    assert all(note in lossy.notes for note in ("'two'", "no subsets", "segments that overlap"))
    assert json.loads((tmp_path / "out.json").read_text())["database"] == database
    assert "give --fps" in cli("convert", source, tmp_path / "x.json", "--to", "label-studio").error
    assert "would overwrite" in cli("convert", source, source).error
    assert (
        "would overwrite"
        in cli("convert", tmp_path / "frames/one.txt", tmp_path / "frames", "--to", "frames", "--fps", 1).error
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", "Who;File;Onset;Offset;Behaviour\r\nx;a.mp4;1,5;2,25;eat\r\n"),
        ("in.json", '{"taxonomy": [1], "results": {"a": [{"segment": [1.0, 2.0], "label": "eat", "by": "x"}]}}\n'),
    ],
)
def test_the_same_format_keeps_the_files_own_layout(cli, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())

    cli("convert", tmp_path / name, tmp_path / "out", "--to", "same")

    assert (tmp_path / "out").read_bytes().decode() == content


def test_tasks_may_have_their_own_rates_and_a_mistyped_control_is_refused(read, caplog):
    tasks = [studio_task(fps, f"/{fps}.mp4", [(1, 2, "a")], fps) for fps in (25, 50)]
    for task in tasks:
        task["data"]["fps"] = task["id"]

    assert read("e.json", tasks, fps_field="fps") == {"25.mp4": [(1, 2, "a")], "50.mp4": [(1, 2, "a")]}
    read("e.json", tasks, fps=25)
    assert "--fps-field fps" in caplog.text
    with pytest.raises(InputError, match="give --field one of 'actions'"):
        read("e.json", tasks, fps=25, field="action")


def test_a_video_with_only_instants_or_boxes_is_unlabelled(read, caplog):
    events = "Observation id,Media file name,Behavior,Start (s),Stop (s)\no,a.mp4,eat,1,2\np,b.mp4,peck,3,3\n"
    marks = VIA + 'i,"[""a.mp4""]",1,2,"{""Act"":""eat""}"\nj,"[""b.mp4""]",3,,"{""Thing"":""1""}"\n'

    for content in (events, marks):
        caplog.clear()
        assert read("x.csv", content) == {"a.mp4": [(1, 2, "eat")], "b.mp4": None}
        assert "only instants: 'b.mp4'" in caplog.text


def elan_times(content):
    root = ElementTree.fromstring(content)
    times = {slot.get("TIME_SLOT_ID"): int(slot.get("TIME_VALUE")) for slot in root.iter("TIME_SLOT")}
    return [tuple(times[one.get(f"TIME_SLOT_REF{n}")] for n in (1, 2)) for one in root.iter("ALIGNABLE_ANNOTATION")]


def test_elan_with_only_instants_is_unlabelled_and_goes_back_as_it_came(tmp_path):
    (tmp_path / "a.eaf").write_text(EAF)
    (tmp_path / "b.eaf").write_text(re.sub(r'TIME_VALUE="\d+"', 'TIME_VALUE="7"', EAF).replace("my%20", "other"))
    videos = read_annotations(tmp_path)

    files = files_to_write(Path("out"), videos, FormatOptions(as_given=True), "elan")

    assert videos["otherclip.mp4"].segments is None
    assert elan_times(files[Path("out/b.eaf")]) == [(7, 7)] * 3
    assert label_files(tmp_path) == [tmp_path / "a.eaf", tmp_path / "b.eaf"]


@pytest.mark.parametrize("end", [2500, 3000, 4000], ids=["backwards", "an instant", "ordinary"])
def test_elan_keeps_the_times_of_what_was_not_refined_when_its_neighbour_moves(tmp_path, end):
    (tmp_path / "a.eaf").write_text(EAF.replace('"4000"', f'"{end}"'))
    ((name, video),) = read_annotations(tmp_path / "a.eaf").items()
    first, *others = video.segments
    segments = [replace(first, end=3.0), *(replace(other, extra={"unrefined": "why"}) for other in others)]

    (content,) = files_to_write(tmp_path, {name: replace(video, segments=segments)}, FormatOptions(), "elan").values()

    assert elan_times(content)[:2] == [(1000, 2500), (3000, end)]


UNREFINED = [Segment(*row, extra={"unrefined": "why"}) for row in [(3, 4, "odd"), (5, 6, None), (9, 8, "run", 0.5)]]


@pytest.mark.parametrize("format", ["activitynet", "activitynet-database", "csv", "tsv", "elan", "label-studio-audio"])
def test_a_row_that_was_not_refined_is_written_as_it_came(tmp_path, format):
    segments = [Segment(1, 2, "run", 0.9), *UNREFINED]

    write_annotations(tmp_path / "out", {"a": Video(segments, duration=5)}, to=format)

    found = read_annotations(tmp_path / "out", format=format)
    assert plain(found) == plain({"a": Video(segments)})
    assert format.startswith(("elan", "label-studio")) or found["a"].segments == segments


def test_frames_are_written_although_they_cannot_show_every_row(tmp_path, caplog):
    write_annotations(tmp_path / "a.txt", {"a": Video([Segment(1, 2, "run", 0.9), *UNREFINED])}, FormatOptions(1))

    assert (tmp_path / "a.txt").read_text().split() == ["background", "run", "background", "odd"]
    assert "left out 2 segments" in caplog.text


@pytest.mark.parametrize(
    ("source", "to", "given", "unused"),
    [
        ("a.csv", "csv", {"fps": 25}, "--fps"),
        ("a.csv", "label-studio-audio", {"fps": 25}, "--fps"),
        ("a.csv", "csv", {"media": "/{}.mp4"}, "--media"),
        ("a.csv", "csv", {"fps_field": "fps"}, "--fps-field"),
        ("a.json", "csv", {"field": "label"}, "--field"),
        ("tasks.json", "csv", {"fps": 25, "fps_field": "fps"}, "--fps"),
        ("a.csv", "label-studio", {"fps": 25, "field": "Label", "media": "/{}.mp4"}, None),
        ("a.json", "frames", {"fps": 25}, None),
        ("tasks.json", "elan", {"fps_field": "fps", "field": "actions", "media": "/{}.mp4"}, None),
    ],
)
def test_an_option_that_nothing_uses_is_refused(tmp_path, source, to, given, unused):
    task = studio_task(1, "/a.mp4", [(1, 2, "run")], 25)
    (tmp_path / "tasks.json").write_text(json.dumps([task | {"data": task["data"] | {"fps": 25}}]))
    for name in ("a.csv", "a.json"):
        write_annotations(tmp_path / name, {"a": Video([Segment(1, 2, "run")])})
    read_annotations(tmp_path / source, options := FormatOptions(**given))
    output_format(tmp_path / "out", options, to)

    with pytest.raises(InputError, match=f"^{unused} would have no effect") if unused else nullcontext():
        options.refuse_unused()

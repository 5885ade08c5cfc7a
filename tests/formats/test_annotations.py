import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import write_annotations
from plr import InputError
from plr.core.annotations import Segment, Video
from plr.core.names import VideoIds, clean
from plr.formats import activitynet, table
from plr.formats.files import read_annotations, read_ids
from plr.formats.options import FormatOptions

JUMP = {"segment": [1.5, 62.5], "label": "jump"}


@pytest.fixture
def read(tmp_path):
    def read(content, name="labels.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_annotations(tmp_path / name)

    return read


@pytest.mark.parametrize(
    "document",
    [
        {"version": "1.3", "database": {"007": {"annotations": [JUMP]}}},
        {"results": {"007": [JUMP]}, "external_data": {}},
        {"007": {"annotations": [JUMP], "feature_frame": 30}},
        {"007": [{"segment": ["1.5", "0:01:02.5"], "label": " jump"}]},
    ],
)
def test_activitynet_layouts_read_alike(read, document):
    assert read(json.dumps(document), "a.JSON") == {"007": Video([Segment(1.5, 62.5, "jump")])}


def test_an_empty_list_is_labelled_and_a_missing_one_is_not(read):
    videos = read('{"database": {"a": {"annotations": []}, "b": {"duration_second": "4"}}}', "a.json")

    assert videos == {"a": Video([]), "b": Video(None, duration=4)}


@pytest.mark.parametrize(
    "content",
    [
        "video,start,end,label\n007,1.5,62.5,jump\n",
        "\ufeffvideo,start,end,label\r\n007,1.5,62.5,jump\r\n",
        "video;start;end;label\n007;1,5;62,500;jump",
        "```csv\nvideo,start,end,label\n007,1.5,62.5,jump\n```",
        "video\tstart\tend\tlabel\n007\t1.5\t62.5\tjump",
        'video,start,end,label\n"007","1,5","62,5","jump"',
        "My labels,,\n\n Class , End (s),Video ID,Start Time\n,,,\n jump ,0:01:02.5,007,00:01.5\n\n",
        "007,1.5,62.5,jump",
        "007,1.5,62.5,jump\nVideo,Start,End,Label",
        "video,start,end,Behavior\n007,1.5,62.5,\u00a0jump",
        "video,start,end,label,\n007,1.5,62.5,jump,,\nvideo,start,end,label,\n",
    ],
)
def test_tables_read_alike_however_they_were_saved(read, content):
    assert read(content) == {"007": Video([Segment(1.5, 62.5, "jump")])}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '{"a": {"timestamps": [[1, 2]]}}', 'no video has an "annotations"'),
        ("a.csv", "video,start,end\na,soon,2", "line 2: start is 'soon'"),
        ("a.csv", "video,start,end\na,1,nan", "finite"),
        ("a.csv", 'video,start,end\na,1.5,"1,250"', "thousands"),
        ("a.csv", "video;start;end\na;1,5;1.250", "thousands"),
        ("a.csv", "video,start,end,label\na,1,5,2,5,jump", "6 cells under 4 columns"),
        ("a.csv", 'video,start,end,label\na,1,2,"jump\nb,3,4,run\n', "quotation marks"),
        ("a.csv", "video,start_frame,end_frame\na,1,2", "no header row"),
        ("a.csv", "video,start,start,end\na,1,2,3", "two start columns"),
        ("a.csv", "video,start,end\n,1,2", "video cell is empty"),
        ("a.csv", "video,start,end,label\na,1,2,café".encode("latin-1"), "UTF-8"),
        ("a.json", '{"a": [], "a": []}', "'a' appears twice"),
        ("a.json", '{"a": [{"segment": [1]}]}', "video 'a': segment 1"),
        ("a.json", '{"a": [{"segment": [true, 2]}]}', "start is True"),
        ("a.json", '{"a": {"actions": [{"segment": [1, 2]}]}}', 'no "annotations"'),
        ("a.csv", "video,start,end,label\na,1,2,jump\nTotal,1,2,", "line 3: .* row of totals"),
        ("a.json", "[1, 2]", "neither ActivityNet JSON nor"),
        ("a.json", '{"a": ', "not valid JSON"),
        ("a.xlsx", "", "use one of '.json'"),
    ],
)
def test_bad_files_name_the_cause(read, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content, name)


names = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=8).map(clean).filter(bool)
segments = st.builds(
    lambda start, length, label, score: Segment(start, start + length, label, score),
    st.floats(-10, 1e5),
    st.floats(0, 1e3),
    st.none() | names,
    st.none() | st.floats(0, 1),
)
videos = st.builds(Video, st.lists(segments, max_size=3), trained_on=st.sampled_from([None, "labelled", "unlabelled"]))


@pytest.mark.parametrize("suffix", [".json", ".csv", ".tsv"])
@given(annotations=st.dictionaries(names, videos, max_size=3))
def test_what_is_written_reads_back(tmp_path_factory, suffix, annotations):
    path = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"

    write_annotations(path, annotations)

    assert read_annotations(path) == annotations


@given(st.text(',;\t"\n\r 0123.:a-', max_size=60))
def test_any_table_is_read_or_refused_clearly(body):
    try:
        videos = table.loads("video,start,end,label\n" + body, FormatOptions())
    except InputError as error:
        outcome = "line" in str(error)
    else:
        outcome = all(s.end - s.start < 1e99 for video in videos.values() for s in video.segments)
    assert outcome


def test_formulas_stay_text_in_a_spreadsheet():
    written = table.dumps({"=cmd()": Video([Segment(-1, 2, "@sum", extra={"note": "+1"})])}, FormatOptions(), ",")

    assert written.splitlines()[1] == "'=cmd(),-1,2,'@sum,'+1"


def test_unused_fields_are_written_back():
    entry = JUMP | {"id": 7, "notes": {"by": "tool"}}

    videos = activitynet.loads(json.dumps({"a": [entry]}), FormatOptions())

    assert json.loads(activitynet.dumps(videos, FormatOptions(), "results"))["results"] == {"a": [entry]}


def test_id_lists_ignore_blank_lines_and_repeats(tmp_path):
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbfa b \r\n\r\n007\r\na b\r\n")

    assert read_ids(tmp_path / "ids.txt") == ["a b", "007"]


@pytest.mark.parametrize(
    ("asked", "found"), [("x", "v_x"), ("a.1.MP4", "a.1"), ("caf\u00e9", "cafe\u0301"), ("a", None), ("7", None)]
)
def test_ids_match_across_spellings(asked, found):
    assert VideoIds(["v_x", "a.1", "cafe\u0301", "007"]).find(asked) == found


def test_an_ambiguous_id_is_refused():
    with pytest.raises(InputError, match="could be any of"):
        VideoIds(["a.mp4", "a.avi"]).find("a")


def test_published_layouts_are_read(real_data):
    files = sorted((real_data / "formats" / "activitynet").glob("*.json"))

    assert files
    for path in files:
        assert all(video.segments for video in read_annotations(path).values())


def test_a_label_column_under_an_unknown_name_is_pointed_out(read, caplog):
    read("video,start,end,what\na,1,2,jump")

    assert "If one of 'what' holds them" in caplog.text


def test_a_row_may_hold_the_words_of_a_header(read):
    assert read("video,start,end,label,phase\na,1,2,start,start")["a"].segments[0].label == "start"


def test_blank_and_repeated_column_names_lose_nothing(read):
    (segment,) = read("video,start,end,note,note,\na,1,2,x,y,z")["a"].segments

    assert sorted(segment.extra.values()) == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("fields", "fps"),
    [
        ({"fps": 25, "frame": 300, "duration": 10}, 25),
        ({"fps": "30000/1001"}, 30000 / 1001),
        ({"frame": 300, "duration": 10}, 30),
        ({"duration_frame": 48, "duration_second": "2"}, 24),
        ({"frame": 300, "duration": 0}, None),
        ({"frame": 300}, None),
        ({"fps": 0}, None),
        ({"fps": "N/A"}, None),
    ],
)
def test_frame_rates_are_read_and_never_guessed(read, fields, fps):
    assert read(json.dumps({"a": fields | {"annotations": []}}), "a.json")["a"].fps == fps


def test_an_unknown_training_mark_is_refused(read):
    with pytest.raises(InputError, match="line 2: model_trained_on is 'yes'"):
        read("video,start,end,model_trained_on\na,1,2,yes")

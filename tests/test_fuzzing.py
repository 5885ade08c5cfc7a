import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzing import TARGETS, attempt

ODD_TEXT = ["", "0", "-1", "1e999", "1e300", "nan", "9" * 30, "1,5", "0:61", "é", "\x00", "\n", "\r", '"', "<", "//["]
ODD_VALUES = [None, True, 0, -1, 1e-300, 1e300, 10**400, "\ud800", [], {}, [[]], [None], {"": None}, *ODD_TEXT]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@st.composite
def mutated(draw, name):
    """JSON has values swapped or taken out, and other text its words."""
    content = TARGETS[name][1]
    if name.endswith(".json"):
        document = json.loads(content)
        for holder, key in draw(st.lists(st.sampled_from(list(places(document))), min_size=1, max_size=2)):
            if isinstance(holder, dict) and draw(st.integers(0, 4)) == 4:
                holder.pop(key, None)
            else:
                holder[key] = draw(st.sampled_from(ODD_VALUES))
        return json.dumps(document).encode()
    words = re.findall(rb"[\w.]+|.", content, re.DOTALL)
    others = st.sampled_from([*(text.encode() for text in ODD_TEXT), b"\xff", *words])
    for place, other in draw(st.lists(st.tuples(st.integers(0, len(words) - 1), others), min_size=1, max_size=3)):
        words[place] = other
    return b"".join(words)


def test_the_good_inputs_are_taken():
    assert [name for name, (_, content) in TARGETS.items() if attempt(name, content)] == []


@pytest.mark.parametrize("name", TARGETS)
@given(data=st.data())
def test_damaged_input_is_read_or_refused_clearly(name, data):
    assert attempt(name, data.draw(mutated(name))) != ""


@pytest.mark.parametrize(
    ("name", "good", "bad", "cause"),
    [
        ("via.json", b"a.mp4", rb"\ud800", None),
        ("download-request.json", b'"duration": 3', b'"duration": "nan"', "duration is nan"),
        ("download-request.json", b'"duration": 3', b'"duration": 1e999', "duration is inf"),
        ("csv.csv", b"2.5", b"1e308", "give a finite number"),
    ],
)
def test_inputs_that_can_crash_a_writer(name, good, bad, cause):
    refusal = attempt(name, TARGETS[name][1].replace(good, bad))

    assert good in TARGETS[name][1]
    assert cause in refusal if cause else refusal is None

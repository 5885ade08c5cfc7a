"""Times, numbers and labels as people write them."""

import json
import re
from collections import Counter
from typing import Any, cast, get_args

from plr.core.annotations import TrainedOn
from plr.core.errors import InputError, quoted
from plr.core.names import clean

# The JSON key and the column that hold `Video.trained_on`.
TRAINED_ON_FIELD = "model_trained_on"
# Of any time or score, so that it can still be counted in frames.
LARGEST = 1e30

_CLOCK = re.compile(r"(?:(\d{1,6}):)?(\d{1,6}):([0-5]?\d(?:\.\d*)?)")


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?([\d.,]+(e[-+]?\d+)?|nan|inf)", cell, re.IGNORECASE))


def is_segment_row(cells: list[str]) -> bool:
    """As in a table without a header: a video, a start, an end, and perhaps a label."""
    return len(cells) in (3, 4) and all(re.fullmatch(r"-?[\d:.,]+", cell) for cell in cells[1:3])


def number(value: object, name: str) -> float:
    try:
        if isinstance(value, bool) or not isinstance(value, (str, int, float)):
            raise ValueError
        result = float(value)
    except (ValueError, OverflowError):
        raise InputError(f"{name} is {value!r:.60}; give a plain number, such as 12.5") from None
    if not abs(result) < LARGEST:
        raise InputError(f"{name} is {value!r:.60}; give a finite number, under {LARGEST:g}")
    return result


def seconds(value: object, name: str) -> float:
    """Seconds, m:ss.s or h:mm:ss.s."""
    if isinstance(value, str) and ":" in value and (clock := _CLOCK.fullmatch(value.strip())):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
    return number(value, name)


def frames_of(start: float, end: float, fps: float, duration: float | None = None) -> tuple[int, int]:
    """The first and the last, from 1 and within the video. Label Studio's editor loses regions that have any other."""
    most = max(round(duration * fps), 1) if duration else None
    first = min(max(round(start * fps) + 1, 1), most or 2**62)
    return first, min(max(first, round(end * fps)), most or 2**62)


def trained_on(value: object) -> TrainedOn | None:
    word = text(value, TRAINED_ON_FIELD)
    if word and word.casefold() not in get_args(TrainedOn):
        raise InputError(f"{TRAINED_ON_FIELD} is {word!r:.60}; give labelled or unlabelled, or leave it empty")
    return cast("TrainedOn | None", word and word.casefold())


def text(value: object, name: str) -> str | None:
    """A label or a subset; None where it is blank."""
    if isinstance(value, bool) or not (value is None or isinstance(value, (str, int))):
        raise InputError(f"{name} is {value!r:.60}; give one name, as text")
    return None if value is None else clean(str(value)) or None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # JSON parsers keep the last of two equal keys, which would drop a video's labels unseen.
    result = dict(pairs)
    if len(result) < len(pairs):
        twice = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        raise InputError(f"{quoted(twice)} appears twice in one object; merge the entries")
    return result


def objects_in(value: object) -> list[dict[str, Any]]:
    """Those of a JSON list. Anything else has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def parse_json(content: str) -> Any:
    try:
        return json.loads(content, object_pairs_hook=_unique_keys)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"this is not valid JSON ({error}); correct it or export it again") from None

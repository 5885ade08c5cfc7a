"""Times, numbers and labels as people write them."""

import json
import logging
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from plr.core.annotations import TRAINED_ON, Annotations, TrainedOn
from plr.core.errors import InputError, quoted
from plr.core.names import clean

log = logging.getLogger(__name__)

# The JSON key and the column that hold `Video.trained_on`.
TRAINED_ON_FIELD = "model_trained_on"
# Of any time or score, so that it can still be counted in frames.
LARGEST = 1e30

_CLOCK = re.compile(r"(?:(\d{1,6}):)?(\d{1,6}):([0-5]?\d(?:\.\d*)?)")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d:]*,\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[,.]\d{3}")


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?([\d.,]+(e[-+]?\d+)?|nan|inf)", cell, re.IGNORECASE))


@dataclass(frozen=True)
class Decimals:
    """Settles, from the whole file, whether 1,250 or 1.250 is a decimal or holds a thousands separator."""

    comma: bool
    point: bool

    @classmethod
    def seen_in(cls, cells: list[str], delimiter: str) -> "Decimals":
        clear = [cell for cell in cells if not _THOUSANDS.fullmatch(cell)]
        comma, point = any(_DECIMAL_COMMA.fullmatch(c) for c in clear), any("." in c for c in clear)
        if delimiter == ";" and not point:
            comma = comma or any("," in cell for cell in cells)
        return cls(comma, point or not comma)

    def with_point(self, cell: str) -> str:
        if not self.comma and "," not in cell:
            return cell
        if _THOUSANDS.fullmatch(cell) and (self.comma == self.point or ("," in cell) != self.comma):
            raise InputError(
                f"{cell!r} may be a decimal or hold a thousands separator; "
                "write all numbers with one decimal mark and no separators"
            )
        return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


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


def trained_on(value: object) -> TrainedOn | None:
    word = text(value, TRAINED_ON_FIELD)
    for kind in TRAINED_ON:
        if word and word.casefold() == kind:
            return kind
    if word:
        raise InputError(f"{TRAINED_ON_FIELD} is {word!r:.60}; give labelled or unlabelled, or leave it empty")
    return None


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


def parse_json(content: str) -> Any:
    try:
        return json.loads(content, object_pairs_hook=_unique_keys)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"this is not valid JSON ({error}); correct it or export it again") from None


def leave_out_points(annotations: Annotations) -> Annotations:
    """Tools also mark instants, which have no edges to learn or to move."""
    kept, points = dict(annotations), []
    for name, video in annotations.items():
        if video.segments:
            kept[name] = replace(video, segments=[s for s in video.segments if s.start != s.end])
            points += [s.label or "no label" for s in video.segments if s.start == s.end]
    if points:
        log.warning(
            "Left out %d marks that are instants, not intervals: %s.", len(points), quoted(dict.fromkeys(points))
        )
    return kept

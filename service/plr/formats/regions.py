"""Label Studio's regions, in its files and on the wire."""

from typing import Any, Literal

from plr.core.errors import InputError
from plr.core.values import number, text

Kind = Literal["timelinelabels", "labels", "timeserieslabels"]
Value = dict[str, Any]
# What can be attached to a region. Its value repeats the region's edges.
_ATTACHMENTS = {"text", "choices", "taxonomy", "rating", "number", "datetime"}


def kind_of(value: object) -> Kind | None:
    """None for a value that is no interval in time, such as a choice, a box or a span of text."""
    if not isinstance(value, dict) or not _ATTACHMENTS.isdisjoint(value):
        return None
    if "ranges" in value:
        return "timelinelabels"
    if "start" not in value or "end" not in value:
        return None
    if "timeserieslabels" in value or "instant" in value:
        return "timeserieslabels"
    return "labels" if "labels" in value else None


def labels_of(value: Value, kind: Kind) -> list[str]:
    given = value.get(kind) or []
    return [label for each in (given if isinstance(given, list) else [given]) if (label := text(each, "label"))]


def seconds_of(value: Value, fps: float | None) -> tuple[float, float]:
    """A timeline counts frames from 1 and includes its last. The other kinds have no `fps`."""
    if fps is None:
        if any(isinstance(value[edge], str) and ":" in value[edge] for edge in ("start", "end")):
            raise InputError(f"start is {value['start']!r:.40}, a time of day; label on a time column of seconds")
        return number(value["start"], "start"), number(value["end"], "end")
    if not isinstance(ranges := value["ranges"], list) or len(ranges) != 1 or not isinstance(ranges[0], dict):
        raise InputError("a region has no single range of frames; export it again")
    return (number(ranges[0].get("start"), "start") - 1) / fps, number(ranges[0].get("end"), "end") / fps


def frames_of(start: float, end: float, fps: float, duration: float | None = None) -> tuple[int, int]:
    """Whole frames within the video. Label Studio's editor loses regions that have any other."""
    most = max(round(duration * fps), 1) if duration else None
    first = min(max(round(start * fps) + 1, 1), most or 2**62)
    return first, min(max(first, round(end * fps)), most or 2**62)


def edges_of(start: float, end: float, fps: float | None, duration: float | None = None) -> Value:
    """The part of a value that `seconds_of` reads."""
    if fps is None:
        return {"start": start, "end": end}
    first, last = frames_of(start, end, fps, duration)
    return {"ranges": [{"start": first, "end": last}]}

"""Which of the labelled segments training can use."""

import logging
from collections.abc import Mapping

from plr.core.annotations import Annotations, Segment
from plr.core.errors import InputError
from plr.core.segments import check_interval

log = logging.getLogger(__name__)

# Published sets hold a few empty or misplaced segments. More than this share points to a mistake.
_STRAY_SHARE = 0.005
# Segments after the stated end of their video are no sign of a wrong rate. They come several to a video, so
# one such video can hold over 1% of a small split.
_LATE_SHARE = 0.05


def usable_segments(
    videos: Annotations, extents: Mapping[str, tuple[float, float]], unseen_s: float
) -> dict[str, list[Segment]]:
    """The segments of each video in `extents`, less a few that are empty or outside it. Many such are refused.

    A recording may go on for `unseen_s` after its last row. A label that lies there is no fault, and is not used.
    """
    usable: dict[str, list[Segment]] = {name: [] for name in extents}
    stray: list[str] = []
    late: list[str] = []
    for name, extent in extents.items():
        duration = videos[name].duration
        for number, segment in enumerate(videos[name].segments or (), 1):
            where = f"video {name!r}: segment {number}"
            if segment.label is None:
                raise InputError(f"{where} has no label; training needs a class for every segment")
            try:
                check_interval(segment.start, segment.end, (extent[0], extent[1] + unseen_s))
                usable[name] += [segment] * (segment.start < extent[1])
            except InputError as error:
                (late if duration and duration <= segment.start < segment.end else stray).append(f"{where}: {error}")
    count = len(stray) + len(late) + sum(map(len, usable.values()))
    for faults, share in ((stray, _STRAY_SHARE), (late, _LATE_SHARE)):
        if len(faults) > share * count:
            others = len(stray) + len(late) - 1
            raise InputError(faults[0] + (f" ({others} more segments are unusable)" if others else ""))
    for fault in stray + late:
        log.warning("Left out: %s.", fault)
    return usable

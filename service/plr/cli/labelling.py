"""What `refine` and `detect` share: run over a folder of videos, and write one file."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from plr.cli.terminal import progress_bar
from plr.core.annotations import Segment, Video
from plr.core.errors import InputError, about
from plr.formats.features import open_npy
from plr.formats.files import check_format, write_annotations
from plr.schemas import RefinedSegment

log = logging.getLogger(__name__)


def as_segment(refined: RefinedSegment, source: Segment | None = None) -> Segment:
    """A reply's segment for a file. What `source` held, the fields that we do not use too, goes with it."""
    extra = refined.model_dump(include={"predicted_label", "mie", "weight", "start_std", "end_std"})
    if source is not None:
        kept = dict(source.extra)
        # A file that was refined before already says where it began, and its other fields are ours.
        if "original_start" not in kept:
            replaced = {"start": source.start, "end": source.end, "score": source.score}
            replaced |= {key: kept.get(key) for key in extra}
            kept |= {f"original_{key}": value for key, value in replaced.items() if value is not None}
        extra = kept | extra
    return Segment(refined.start, refined.end, refined.label, refined.confidence, extra)


def label_videos(paths: dict[str, Path], width: int, label: Callable[[str, NDArray[Any]], Video], out: Path) -> None:
    # What can fail quickly does so before the first video is run.
    check_format(out)
    if out.is_dir():
        raise InputError(f"{out} is a folder; give --out a file name")
    out.parent.mkdir(parents=True, exist_ok=True)
    for path in paths.values():
        open_npy(path, width)

    videos: dict[str, Video] = {}
    with progress_bar() as report:
        for name, path in paths.items():
            with about(f"video {name!r}"):
                videos[name] = label(name, open_npy(path))
            report("videos", len(videos), len(paths), "")
    write_annotations(out, videos)
    count = sum(len(video.segments or ()) for video in videos.values())
    log.info("Wrote %d segments of %d videos to %s", count, len(videos), out)

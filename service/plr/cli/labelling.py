"""What `refine`, `detect` and `jobs` share: run over a folder of videos, and write one file."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from plr.cli.terminal import progress_bar
from plr.core.annotations import Annotations, Segment, Video, in_subset
from plr.core.errors import InputError, NotFoundError, about
from plr.core.grid import TimeGrid
from plr.core.names import VideoIds
from plr.core.timing import Timing, video_grids
from plr.engine.pipeline import Encoded
from plr.engine.refiner import Refiner
from plr.formats.features import FeatureFolder, open_npy
from plr.formats.files import check_format, read_annotations, read_ids, write_annotations
from plr.schemas import RefinedSegment

log = logging.getLogger(__name__)

# One video leaves cores idle in its small operators and in Python, which a second one fills.
_AT_ONCE = 2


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


def check_out(out: Path) -> None:
    check_format(out)
    if out.is_dir():
        raise InputError(f"{out} is a folder; give --out a file name")
    out.parent.mkdir(parents=True, exist_ok=True)


def check_not_input(out: Path, source: Path | None, role: str) -> None:
    if source and out.exists() and out.samefile(source):
        raise InputError(f"--out would overwrite the {role} in {source}; give another file")


def read_candidates(path: Path) -> Annotations:
    return {name: video for name, video in read_annotations(path).items() if video.segments is not None}


def chosen_paths(
    folder: FeatureFolder, videos: Path | None, among: Annotations | None, place: str, skip_missing: bool
) -> dict[str, Path]:
    """The files of the videos that `videos` lists, else of all in `among`, else of all. `place` names `among`."""
    names = read_ids(videos) if videos else folder.names
    if among is not None:
        names = VideoIds(among).resolve(names, "--videos", place) if videos else list(among)
    if not (paths := folder.paths(folder.present(names, skip_missing))):
        raise NotFoundError(f"{folder} has no feature file for any of the chosen videos; check --features")
    return paths


def read_facts(annotations: Path | None, subset: str | None) -> Annotations:
    if annotations is None:
        if subset is not None:
            raise InputError("--subset needs --annotations; give the file that says which subset each video is in")
        return {}
    facts = read_annotations(annotations, need_labels=False)
    return facts if subset is None else in_subset(facts, subset)


def described(names: Iterable[str], annotations: Annotations) -> Annotations:
    """What `annotations` say about each video, under its spelling in `names`."""
    ids = VideoIds(annotations)
    return {name: Video(None) if (match := ids.find(name)) is None else annotations[match] for name in names}


def label_videos(
    refiner: Refiner,
    paths: dict[str, Path],
    facts: Annotations,
    timing: Timing | TimeGrid,
    label: Callable[[str, Encoded], Video],
    out: Path,
) -> None:
    """`facts` holds each video's frame rate and duration, where they are known."""
    # What can fail quickly does so before the first video is run.
    check_out(out)
    rows = {name: len(open_npy(path, refiner.info.width)) for name, path in paths.items()}
    grids = video_grids(facts, rows, timing)
    for name, grid in grids.items():
        with about(f"video {name!r}"):
            refiner.grid(grid.rate, grid.offset)

    def labelled(name: str) -> Video:
        with about(f"video {name!r}"):
            video = label(name, refiner.open(open_npy(paths[name]), rate=grids[name].rate, offset=grids[name].offset))
        return replace(video, trained_on=refiner.trained_on(name))

    videos: dict[str, Video] = {}
    with progress_bar() as report, ExitStack() as stack:
        pool = ThreadPoolExecutor(_AT_ONCE)
        stack.callback(pool.shutdown, cancel_futures=True)
        for name, video in zip(paths, pool.map(labelled, paths), strict=True):
            videos[name] = video
            report("videos", len(videos), len(paths), "")
    write_videos(out, videos)


def write_videos(out: Path, videos: Annotations) -> None:
    write_annotations(out, videos)
    count = sum(len(video.segments or ()) for video in videos.values())
    log.info("Wrote %d segments of %d videos to %s", count, len(videos), out)

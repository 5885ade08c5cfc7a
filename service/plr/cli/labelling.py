"""What `refine`, `detect` and `records` share: running a model over a folder of videos."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from plr.cli.files import Output, chosen, described, read_facts, usable
from plr.cli.placing import Placing
from plr.cli.sources import features_for
from plr.cli.terminal import progress_bar
from plr.core.annotations import Annotations, Video
from plr.core.errors import errors_about
from plr.core.grid import TimeGrid
from plr.engine.pipeline import Encoded
from plr.engine.refiner import Refiner
from plr.inputs.grids import Timing, video_grids
from plr.inputs.npy import open_npy

# One video leaves cores idle in its small operators and in Python, which a second one fills.
_AT_ONCE = 2


def label_folder(
    model: Path,
    features: Path,
    out: Path,
    to: str | None,
    videos: Path | None,
    annotations: Path | None,
    subset: str | None,
    skip_missing: bool,
    placing: Placing,
    transposed: bool,
    label: Callable[[Refiner, str, Encoded], Video],
) -> None:
    """Label the chosen videos from scratch, and write the file."""
    facts = read_facts(annotations, subset, choices := placing.choices())
    output = Output.checked(out, to, choices, candidates=None, annotations=annotations, features=features)
    timing, refiner = placing.timing(choices), Refiner.load(model)
    folder, grid = features_for(refiner, features, placing, timing, transposed)
    names = chosen(folder, videos, None if subset is None else facts, f"subset {subset!r}", skip_missing)
    paths = usable(folder, names, skip_missing)
    output.write(label_videos(refiner, paths, described(paths, facts), grid, partial(label, refiner)))


def label_videos(
    refiner: Refiner,
    paths: dict[str, Path],
    facts: Annotations,
    timing: Timing | TimeGrid,
    label: Callable[[str, Encoded], Video],
) -> Annotations:
    """`facts` holds each video's frame rate and duration, where they are known."""
    # What can fail quickly does so before the first video is run.
    rows = {name: len(open_npy(path, refiner.info.width)) for name, path in paths.items()}
    grids = video_grids(facts, rows, timing)
    for name, grid in grids.items():
        with errors_about(f"video {name!r}"):
            refiner.grid(grid.rate, grid.offset)

    def labelled(name: str) -> Video:
        with errors_about(f"video {name!r}"):
            opened = refiner.open(open_npy(paths[name]), rate=grids[name].rate, offset=grids[name].offset)
            video = label(name, opened)
        return replace(video, duration=video.duration or opened.extent[1], trained_on=refiner.trained_on(name))

    videos: dict[str, Video] = {}
    with progress_bar() as report, ExitStack() as stack:
        pool = ThreadPoolExecutor(_AT_ONCE)
        stack.callback(pool.shutdown, cancel_futures=True)
        for name, video in zip(paths, pool.map(labelled, paths), strict=True):
            videos[name] = video
            report("videos", len(videos), len(paths), "")
    return videos

"""What `plr jobs` does: a folder into items, and results into a file."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import PydanticSerializationError

from plr.cli.files import Output
from plr.cli.terminal import print_table, progress_bar
from plr.client import Client
from plr.core.annotations import Annotations, Video
from plr.core.errors import InputError, PlrError, UnavailableError, errors_about
from plr.core.grid import TimeGrid
from plr.formats.replies import as_segment, as_video, names_of, notes_for, notes_of
from plr.inputs.folder import FeatureFolder
from plr.inputs.grids import Timing, video_grids
from plr.inputs.npy import open_npy
from plr.schemas.base import parse
from plr.schemas.jobs import MAX_ITEMS, JobItem, JobStatus

log = logging.getLogger(__name__)

# How long `watch` waits for a server that has gone, as it does in a restart.
_OUTAGE_SECONDS = 300


def uploaded_items(
    client: Client, files: FeatureFolder, facts: Annotations, timing: Timing | TimeGrid | None, rough: Annotations
) -> list[JobItem]:
    """For the videos of `facts`; files without a `timing` are the videos themselves.

    A file that is refused becomes an item that fails, so the job accounts for all.
    """
    if len(facts) > MAX_ITEMS:
        raise InputError(f"there are {len(facts):,} videos and a job takes {MAX_ITEMS:,}; choose some with --videos")
    items = {name: _item(name, rough.get(name)) for name in facts}
    refused: dict[str, str] = {}
    paths, width, rows, sent = files.paths(facts, refused), client.info.width, {}, 0
    grids: Mapping[str, TimeGrid | None] = dict.fromkeys(paths)
    if timing:
        for name, path in paths.items():
            try:
                rows[name] = len(open_npy(path, width))
            except (InputError, OSError) as error:
                refused[name] = str(error)
        grids = video_grids(facts, rows, timing) if rows else {}
    with progress_bar() as show:
        for done, (name, grid) in enumerate(grids.items(), 1):
            try:
                items[name].features_id, new = client.upload_file(paths[name], grid)
                sent += new
            except (InputError, OSError) as error:
                refused[name] = f"{paths[name]}: {error}"
            show("uploading", done, len(grids), "")
    if len(refused) == len(items):
        raise InputError(next(iter(refused.values()), "there are no videos to label"))
    for name, cause in refused.items():
        log.warning("Video %r will fail: %s", name, cause)
        items[name].notes = {"refused": cause}
    log.info("Uploaded %d files; the server had %d already.", sent, len(items) - len(refused) - sent)
    return list(items.values())


def _item(name: str, video: Video | None) -> JobItem:
    fields: dict[str, Any] = {"id": name, "features_id": ""}
    if video and video.segments is not None:
        fields["candidates"] = [(segment.start, segment.end, segment.label) for segment in video.segments]
        fields["notes"] = notes_for(video, video.segments)
    with errors_about(f"video {name!r}"):
        item = parse(JobItem, fields)
        try:
            item.model_dump_json()
        except PydanticSerializationError:
            raise InputError("its name or fields are not valid Unicode; rename the file, or save as UTF-8") from None
    return item


def watch(client: Client, job: str) -> JobStatus:
    status, answered, pause = client.status(job), time.monotonic(), 0.05
    with progress_bar() as show:
        while status.unfinished:
            show("videos", status.succeeded + status.failed, status.total, f"{status.state}, {status.failed} failed")
            time.sleep(pause := min(1.1 * pause, 2))
            try:
                status, answered = client.status(job), time.monotonic()
            except UnavailableError:
                if time.monotonic() - answered > _OUTAGE_SECONDS:
                    raise
    return status


def report(client: Client, status: JobStatus) -> None:
    """Names each video that failed, and is an error unless all succeeded."""
    for result in client.results(status.id) if status.failed else ():
        if result.error:
            log.warning("Video %r failed: %s", result.id, notes_of(result).get("refused", result.error))
    if status.state == "cancelled" or status.failed:
        left = status.total - status.succeeded - status.failed
        raise PlrError(
            f"of {status.total} videos, {status.succeeded} succeeded, {status.failed} failed, {left} never ran"
        )


def write_results(client: Client, status: JobStatus, output: Output, given: Annotations) -> None:
    """A video that failed is left out: an empty entry would teach `plr train` that nothing happens in it.

    `given` is the file of candidates, if it is at hand to be written back.
    """
    videos = {name: video for name, video in given.items() if video.segments is None}
    results = [result for result in client.results(status.id) if not result.error]
    for name, result in zip(names_of(results), results, strict=True):
        if source := given.get(name):
            segments = list(map(as_segment, result.segments or (), source.segments or ()))
            duration = source.duration or result.duration
            videos[name] = replace(source, segments=segments, duration=duration, trained_on=result.trained_on)
        else:
            videos[name] = as_video(result)
    output.write(videos)
    report(client, status)


def print_statuses(statuses: Sequence[JobStatus], as_json: bool) -> None:
    if as_json:
        print(*(status.model_dump_json() for status in statuses), sep="\n")
        return
    rows = (
        [
            s.id,
            s.state,
            s.model,
            f"{s.created.astimezone():%Y-%m-%d %H:%M}",
            *map(str, (s.total, s.succeeded, s.failed)),
        ]
        for s in statuses
    )
    print_table(["job", "state", "model", "created", "total", "succeeded", "failed"], rows)

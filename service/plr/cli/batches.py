"""What `plr jobs` does: a folder into items, and results into a file."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError

from plr.cli.labelling import as_segment, write_videos
from plr.cli.terminal import print_table, progress_bar
from plr.client import Client
from plr.core.annotations import Annotations, Segment, Video
from plr.core.errors import InputError, PlrError, UnavailableError, about
from plr.core.grid import TimeGrid
from plr.core.timing import Timing, video_grids
from plr.formats.features import open_npy
from plr.job_schemas import MAX_ITEMS, JobItem, JobResult, JobStatus
from plr.schemas import parse

log = logging.getLogger(__name__)

# How long `watch` waits for a server that has gone, as it does in a restart.
_OUTAGE_SECONDS = 300


def uploaded_items(
    client: Client, paths: dict[str, Path], facts: Annotations, timing: Timing | TimeGrid, rough: Annotations
) -> list[JobItem]:
    """A file that is refused becomes an item that fails, so the job accounts for every video."""
    if len(paths) > MAX_ITEMS:
        raise InputError(f"there are {len(paths):,} videos and a job takes {MAX_ITEMS:,}; choose some with --videos")
    items = {name: _item(name, rough.get(name)) for name in paths}
    width, rows, refused, sent = client.info.width, {}, {}, 0
    for name, path in paths.items():
        try:
            rows[name] = len(open_npy(path, width))
        except (InputError, OSError) as error:
            refused[name] = str(error)
    with progress_bar() as show:
        for done, (name, grid) in enumerate(video_grids(facts, rows, timing).items() if rows else (), 1):
            try:
                items[name].features_id, new = client.upload_file(paths[name], grid)
                sent += new
            except InputError as error:
                refused[name] = f"{paths[name]}: {error}"
            show("uploading", done, len(rows), "")
    if len(refused) == len(paths):
        raise InputError(next(iter(refused.values()), "there are no videos to label"))
    for name, cause in refused.items():
        log.warning("Video %r will fail: %s", name, cause)
        items[name].notes = {"refused": cause}
    log.info("Uploaded %d files; the server had %d already.", sent, len(paths) - len(refused) - sent)
    return list(items.values())


def _item(name: str, video: Video | None) -> JobItem:
    """The notes carry what the candidates' file held besides, for the results."""
    fields: dict[str, Any] = {"id": name, "features_id": ""}
    if video and video.segments is not None:
        fields["candidates"] = [(segment.start, segment.end, segment.label) for segment in video.segments]
        others = [[segment.score, dict(segment.extra)] for segment in video.segments]
        if video.subset or any(score is not None or extra for score, extra in others):
            fields["notes"] = {"subset": video.subset, "carried": others}
        else:
            fields["notes"] = {"carried": []}
    with about(f"video {name!r}"):
        item = parse(JobItem, fields)
        try:
            item.model_dump_json()
        except PydanticSerializationError:
            raise InputError("its name or fields are not valid Unicode; rename the file, or save as UTF-8") from None
    return item


def _notes(result: JobResult) -> dict[str, Any]:
    return result.notes if isinstance(result.notes, dict) else {}


def _video(result: JobResult) -> Video:
    notes, refined = _notes(result), result.segments or []
    if "carried" not in notes:
        return Video([as_segment(segment) for segment in refined], trained_on=result.trained_on)
    segments = [
        as_segment(segment, Segment(segment.original.start, segment.original.end, None, score, extra))
        for segment, (score, extra) in zip(refined, notes["carried"] or [(None, {})] * len(refined), strict=True)
    ]
    return Video(segments, notes.get("subset"), trained_on=result.trained_on)


def watch(client: Client, job: str) -> JobStatus:
    status, answered, pause = client.status(job), time.monotonic(), 0.05
    with progress_bar() as show:
        while status.state in ("queued", "running"):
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
            log.warning("Video %r failed: %s", result.id, _notes(result).get("refused", result.error))
    if status.state == "cancelled" or status.failed:
        left = status.total - status.succeeded - status.failed
        raise PlrError(
            f"of {status.total} videos, {status.succeeded} succeeded, {status.failed} failed, {left} never ran"
        )


def write_results(client: Client, status: JobStatus, out: Path) -> None:
    """A video that failed is left out: an empty entry would teach `plr train` that nothing happens in it."""
    write_videos(out, {str(result.id): _video(result) for result in client.results(status.id) if not result.error})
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

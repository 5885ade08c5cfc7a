"""Labelling a folder as a job on a server."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic_core import PydanticSerializationError

from plr.core.annotations import Annotations
from plr.core.errors import InputError, NotFoundError, PlrError, UnavailableError, errors_about, try_each
from plr.core.progress import counted, show_progress
from plr.formats.output import Output
from plr.formats.replies import notes_for, notes_of
from plr.inputs.folder import warn_of_dropouts
from plr.inputs.recording import NO_MODEL, ModelInput, Recording
from plr.labelling.folder import Labelling
from plr.schemas.base import parse
from plr.schemas.jobs import MAX_ITEMS, JobItem, JobStatus

if TYPE_CHECKING:
    from plr.client import Client

log = logging.getLogger(__name__)

# How long `wait_for` waits for a server that has gone, as it does in a restart.
_OUTAGE_SECONDS = 300


def upload_items(client: "Client", work: Labelling) -> list[JobItem]:
    """Sends what the server lacks. A file that is refused becomes an item that fails, so the job accounts for all."""
    if len(work.facts) > MAX_ITEMS:
        raise InputError(f"there are {len(work.facts):,} videos and a job takes {MAX_ITEMS:,}; choose with --videos")
    wanted, faults = NO_MODEL, work.faults
    with suppress(NotFoundError):
        wanted = ModelInput.of(client.info)
    items = {name: _item(name, work) for name in (*work.facts, *faults)}
    work.folder.kind.refuse_unused(work.folder.options.given())

    def if_raw(name: str) -> Recording | None:
        """Videos and signals go as they are, for the server to make their features."""
        recording = work.folder.recording(name)
        with errors_about(recording.source):
            return recording.settled(wanted) if not recording.needs_converting and recording.is_raw(wanted) else None

    def upload(name: str) -> bool:
        with errors_about(recordings[name].source):
            items[name].features_id, sent = client.upload_recording(recordings[name])
        return sent

    raw = try_each(work.facts, if_raw, faults)
    arrays = work.arrays({name: work.facts[name] for name in raw if not raw[name]}, wanted, go_on=True)
    arrays = {name: replace(array, made_by=wanted.made_by) for name, array in arrays.items()}
    recordings = {name: recording for name in raw if (recording := raw[name] or arrays.get(name))}
    if not (sent := try_each(counted("uploading", recordings), upload, faults)):
        raise InputError(next(iter(faults.values()), "there are no videos to label"))
    for name, cause in faults.items():
        log.warning("Video %r cannot be used: %s", name, cause)
        items[name].notes = notes_of(items[name]) | {"refused": cause}
        if work.selection.skip_missing and not work.candidates:
            del items[name]
    log.info("Uploaded %d files; the server had %d already.", sum(sent.values()), len(sent) - sum(sent.values()))
    return list(items.values())


def _item(name: str, work: Labelling) -> JobItem:
    fields: dict[str, Any] = {"id": name, "features_id": ""}
    if video := work.candidates.get(name):
        fields |= {"candidates": work.spans(name), "notes": notes_for(video, video.segments or ())}
    with errors_about(f"video {name!r}"):
        item = parse(JobItem, fields)
        try:
            item.model_dump_json()
        except PydanticSerializationError:
            raise InputError("its name or fields are not valid Unicode; rename the file, or save as UTF-8") from None
    return item


def wait_for(client: "Client", job: str) -> JobStatus:
    status, answered, pause = client.status(job), time.monotonic(), 0.05
    while status.unfinished:
        done = status.succeeded + status.failed
        show_progress("videos", done, status.total, f"{status.state}, {status.failed} failed")
        time.sleep(pause := min(1.1 * pause, 2))
        try:
            status, answered = client.status(job), time.monotonic()
        except UnavailableError:
            if time.monotonic() - answered > _OUTAGE_SECONDS:
                raise
    return status


def collect(client: "Client", status: JobStatus, output: Output | None, candidates: Annotations) -> None:
    """Writes the results and names each video that failed. It is an error unless all succeeded."""
    failed = status.state == "cancelled" or status.failed > 0
    results = list(client.results(status.id)) if output or status.failed else []
    for result in results:
        if result.error:
            log.warning("Video %r failed: %s", result.id, notes_of(result).get("refused", result.error))
        warn_of_dropouts(result.id, [[gap.start, gap.end] for gap in result.dropouts or ()])
    if output:
        output.write_results(results, candidates, failed=failed)
    if failed:
        left = status.total - status.succeeded - status.failed
        counts = f"{status.succeeded} succeeded, {status.failed} failed, {left} never ran"
        raise PlrError(f"of {status.total} videos, {counts}")

"""`plr jobs`: batch jobs on a running server."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from plr.cli.options import (
    FileOut,
    FitDuration,
    Fps,
    MaxShift,
    MinConfidence,
    Offset,
    OffsetFrames,
    Rate,
    SkipMissing,
    Stride,
    Subset,
    Tolerance,
    VideoFacts,
    Videos,
    Window,
)
from plr.core.errors import InputError

jobs = Typer(help="Label many videos on a server. Uses PLR_API_KEY.", no_args_is_help=True, rich_markup_mode=None)

Url = Annotated[str, Option("--url", envvar="PLR_URL", metavar="URL", help="The server.")]
JobId = Annotated[str, Argument(metavar="JOB", help="The id that submit printed.")]
Wait = Annotated[bool, Option("--wait", help="Show progress until the job ends.")]
_LOCAL = "http://127.0.0.1:8000"


@jobs.command()
def submit(
    folder: Annotated[Path | None, Argument(metavar="DIR", help="Folder of <video id>.npy arrays.")] = None,
    features: Annotated[Path | None, Option(metavar="DIR", help="The same, as an option.")] = None,
    candidates: Annotated[
        Path | None, Option(metavar="FILE", help="Rough intervals to refine. Without them, videos are labelled anew.")
    ] = None,
    videos: Videos = None,
    wait: Wait = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Wait, and write the results here.")] = None,
    key: Annotated[str | None, Option(metavar="TEXT", help="Idempotency key: repeating it makes no new job.")] = None,
    tolerance: Tolerance = None,
    max_shift: MaxShift = None,
    min_confidence: MinConfidence = None,
    annotations: VideoFacts = None,
    subset: Subset = None,
    skip_missing: SkipMissing = False,
    rate: Rate = None,
    offset: Offset = None,
    stride: Stride = None,
    window: Window = None,
    offset_frames: OffsetFrames = None,
    fps: Fps = None,
    fit_duration: FitDuration = False,
    url: Url = _LOCAL,
) -> None:
    """Upload what the server lacks, start a job and print its id."""
    from plr.cli.batches import report, uploaded_items, watch, write_results
    from plr.cli.labelling import check_not_input, check_out, chosen_paths, described, read_candidates, read_facts
    from plr.client import Client
    from plr.core.grid import TimeGrid
    from plr.core.timing import timing_of
    from plr.formats.features import FeatureFolder
    from plr.job_schemas import JobOptions
    from plr.schemas import parse

    if (folder is None) == (features is None):
        raise InputError("give the folder of features once, as DIR or as --features DIR")
    given = {"tolerance": tolerance, "max_shift": max_shift, "min_confidence": min_confidence}
    options = {name: value for name, value in given.items() if value is not None}
    parse(JobOptions, options)
    timing = timing_of(rate, offset, stride, window, offset_frames, fps, fit_duration)
    files = FeatureFolder(folder or features or Path())
    rough, facts = read_candidates(candidates) if candidates else {}, read_facts(annotations, subset)
    if candidates and subset is not None:
        raise InputError("--candidates and --subset both choose the videos; give one of them")
    among, place = (
        (rough, "the candidates") if candidates else (None if subset is None else facts, f"subset {subset!r}")
    )
    paths = chosen_paths(files, videos, among, place, skip_missing)
    facts = described(paths, facts if annotations else rough)
    if out:
        check_out(out)
        check_not_input(out, candidates, "candidates")
        check_not_input(out, annotations, "annotations")
    with Client(url) as client:
        info = client.info
        grid = timing or TimeGrid(info.rate, info.offset).overridden(rate, offset)
        status = client.submit(uploaded_items(client, paths, facts, grid, rough), idempotency_key=key, **options)
        print(status.id, flush=True)
        if out:
            write_results(client, watch(client, status.id), out)
        elif wait:
            report(client, watch(client, status.id))


@jobs.command()
def status(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="Default: the newest jobs.")] = None,
    wait: Wait = False,
    as_json: Annotated[bool, Option("--json", help="Print a JSON line for each job.")] = False,
    url: Url = _LOCAL,
) -> None:
    """Show how far a job has come, or list the jobs."""
    from plr.cli.batches import print_statuses, watch
    from plr.client import Client

    with Client(url) as client:
        statuses = client.jobs() if job is None else [watch(client, job) if wait else client.status(job)]
    print_statuses(statuses, as_json)


@jobs.command()
def results(
    job: JobId,
    out: FileOut,
    wait: Wait = False,
    partial: Annotated[bool, Option("--partial", help="Write what an unfinished job has so far.")] = False,
    url: Url = _LOCAL,
) -> None:
    """Write a job's labels to a file, and name the videos that failed."""
    from plr.cli.batches import watch, write_results
    from plr.cli.labelling import check_out
    from plr.client import Client

    check_out(out)
    with Client(url) as client:
        now = watch(client, job) if wait else client.status(job)
        if now.state in ("queued", "running") and not partial:
            raise InputError(f"the job is still {now.state}; give --wait, or --partial for the results so far")
        write_results(client, now, out)


@jobs.command()
def cancel(job: JobId, url: Url = _LOCAL) -> None:
    """Run no more of a job's videos. Its results so far stay."""
    from plr.cli.batches import print_statuses
    from plr.client import Client

    with Client(url) as client:
        print_statuses([client.cancel(job)], as_json=False)

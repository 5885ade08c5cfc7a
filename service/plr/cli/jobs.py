"""`plr jobs`: batch jobs on a running server."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from plr.cli.options import (
    Field,
    FileOut,
    FitDuration,
    Fps,
    LabelFps,
    MaxShift,
    MinConfidence,
    Offset,
    OffsetFrames,
    PolicyChanges,
    PolicyName,
    Rate,
    SkipMissing,
    Stride,
    Subset,
    To,
    Tolerance,
    Transposed,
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
    folder: Annotated[Path | None, Argument(metavar="DIR", help="Folder of videos, or of an array for each.")] = None,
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
    records: Annotated[bool, Option("--records", help="One timeline for each, as plr records makes.")] = False,
    policy: PolicyName = None,
    settings: PolicyChanges = None,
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
    transposed: Transposed = False,
    field: Field = None,
    to: To = None,
    url: Url = _LOCAL,
) -> None:
    """Upload what the server lacks, start a job and print its id."""
    from plr.cli.batches import report, uploaded_items, watch, write_results
    from plr.cli.files import Output, chosen, described, read_facts
    from plr.cli.placing import Placing
    from plr.cli.records import record_options
    from plr.cli.sources import arrays_for
    from plr.client import Client
    from plr.core.annotations import only_labelled
    from plr.formats.files import read_annotations
    from plr.inputs.video.folder import VideoFiles, holds_videos
    from plr.schemas.base import parse
    from plr.schemas.jobs import JobOptions

    if (folder is None) == (features is None):
        raise InputError("give the folder of features once, as DIR or as --features DIR")
    given = {"tolerance": tolerance, "max_shift": max_shift, "min_confidence": min_confidence}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if records or policy or settings:
        if candidates:
            raise InputError("records are made from scratch; leave out --candidates")
        options["records"] = record_options(policy, settings, None)
    parse(JobOptions, options)
    placing = Placing(rate, offset, stride, window, offset_frames, fps, fit_duration)
    choices, source = placing.choices(field), folder or features or Path()
    everything = read_annotations(candidates, choices) if candidates else {}
    rough, facts = only_labelled(everything), read_facts(annotations, subset, choices)
    output = out and Output.checked(out, to, choices, candidates=candidates, annotations=annotations, features=source)
    timing = placing.timing(choices)
    if candidates and subset is not None:
        raise InputError("--candidates and --subset both choose the videos; give one of them")
    among = rough if candidates else None if subset is None else facts
    with Client(url) as client:
        files, grid = (
            (VideoFiles(source), None)
            if holds_videos(source)
            else arrays_for(client.info, source, placing, timing, transposed, field)
        )
        names = chosen(files, videos, among, "the candidates" if candidates else f"subset {subset!r}", skip_missing)
        items = uploaded_items(client, files, described(names, facts if annotations else rough), grid, rough)
        status = client.submit(items, idempotency_key=key, **options)
        print(status.id, flush=True)
        if output:
            write_results(client, watch(client, status.id), output, everything)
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
    to: To = None,
    fps: LabelFps = None,
    url: Url = _LOCAL,
) -> None:
    """Write a job's labels to a file, and name the videos that failed."""
    from plr.cli.batches import watch, write_results
    from plr.cli.files import Output
    from plr.client import Client
    from plr.formats.options import FormatOptions

    output = Output.checked(out, to, FormatOptions(fps))
    with Client(url) as client:
        now = watch(client, job) if wait else client.status(job)
        if now.unfinished and not partial:
            raise InputError(f"the job is still {now.state}; give --wait, or --partial for the results so far")
        write_results(client, now, output, {})


@jobs.command()
def cancel(job: JobId, url: Url = _LOCAL) -> None:
    """Run no more of a job's videos. Its results so far stay."""
    from plr.cli.batches import print_statuses
    from plr.client import Client

    with Client(url) as client:
        print_statuses([client.cancel(job)], as_json=False)

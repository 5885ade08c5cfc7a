"""`plr jobs`: batch jobs on a running server."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import plr
from plr.cli.options import Changes, FileOut, LabelFps, PolicyName, To, policy_fields, with_options
from plr.cli.terminal import print_table, progress_bar
from plr.core.errors import InputError
from plr.formats.options import FormatOptions
from plr.formats.output import Output
from plr.labelling.folder import Labelling
from plr.labelling.remote import collect, upload_items, wait_for
from plr.schemas.base import parse
from plr.schemas.inputs import InputOptions, Selection
from plr.schemas.jobs import JobStatus, TaskOptions, kind_of_task
from plr.settings import LOCAL_URL

jobs = Typer(help="Label many videos on a server. Uses PLR_API_KEY.", no_args_is_help=True, rich_markup_mode=None)

Url = Annotated[str, Option("--url", envvar="PLR_URL", metavar="URL", help="The server.")]
JobId = Annotated[str, Argument(metavar="JOB", help="The id that submit printed.")]
Wait = Annotated[bool, Option("--wait", help="Show progress until the job ends.")]


@jobs.command()
@with_options
def submit(
    options: TaskOptions,
    selection: Selection,
    inputs: InputOptions,
    folder: Annotated[Path | None, Argument(metavar="DIR", help="Folder of videos, signals, poses or arrays.")] = None,
    features: Annotated[Path | None, Option(metavar="DIR", help="The same, as an option.")] = None,
    candidates: Annotated[Path | None, Option(metavar="FILE", help="Refine these, in place of detecting.")] = None,
    records: Annotated[bool, Option("--records", help="One timeline for each, as plr records makes.")] = False,
    policy: PolicyName = None,
    changes: Changes = None,
    wait: Wait = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Wait, and write the results here.")] = None,
    to: To = None,
    key: Annotated[str | None, Option(metavar="TEXT", help="Idempotency key: repeating it makes no new job.")] = None,
    url: Url = LOCAL_URL,
) -> None:
    """Upload what the server lacks, start a job and print its id."""
    if (folder is None) == (features is None):
        raise InputError("give the folder of features once, as DIR or as --features DIR")
    if to and not out:
        raise InputError("--to is the format of --out; give that too")
    timeline, policy_file = policy_fields(policy, changes)
    fields = options.model_dump(exclude_unset=True) | ({"keep_unusable": True} if candidates else {})
    fields |= {"records": timeline} if records or policy or changes else {}
    options = parse(TaskOptions, fields)
    options.refuse_unused([kind_of_task(options.records, candidates)])
    work = Labelling(folder or features or Path(), inputs, selection, candidates)
    output = work.output(out, to, None, policy_file) if out else None
    work.formats.refuse_unused()
    with plr.Client(url) as client:
        with progress_bar():
            status = client.submit(upload_items(client, work), idempotency_key=key, **fields)
        print(status.id, flush=True)
        if output or wait:
            collect(client, _wait(client, status.id), output, work.given)


@jobs.command()
def status(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="Default: the newest jobs.")] = None,
    wait: Wait = False,
    as_json: Annotated[bool, Option("--json", help="Print a JSON line for each job.")] = False,
    url: Url = LOCAL_URL,
) -> None:
    """Show how far a job has come, or list the jobs."""
    if wait and job is None:
        raise InputError("--wait waits for one job; give its id")
    with plr.Client(url) as client:
        _print(client.jobs() if job is None else [_wait(client, job) if wait else client.status(job)], as_json)


@jobs.command()
def results(
    job: JobId,
    out: FileOut,
    wait: Wait = False,
    partial: Annotated[bool, Option("--partial", help="Write what an unfinished job has so far.")] = False,
    to: To = None,
    fps: LabelFps = None,
    url: Url = LOCAL_URL,
) -> None:
    """Write a job's labels to a file, and name the videos that failed."""
    output = Output(out, to, FormatOptions(fps), None)
    with plr.Client(url) as client:
        now = _wait(client, job) if wait else client.status(job)
        if now.unfinished and not partial:
            raise InputError(f"the job is still {now.state}; give --wait, or --partial for the results so far")
        collect(client, now, output, {})


@jobs.command()
def cancel(job: JobId, url: Url = LOCAL_URL) -> None:
    """Run no more of a job's videos. Its results so far stay."""
    with plr.Client(url) as client:
        _print([client.cancel(job)], as_json=False)


def _wait(client: "plr.Client", job: str) -> JobStatus:
    with progress_bar():
        return wait_for(client, job)


def _print(statuses: Sequence[JobStatus], as_json: bool) -> None:
    if as_json:
        print(*(status.model_dump_json() for status in statuses), sep="\n")
        return
    rows = (
        [s.id, s.state, s.model, f"{s.created.astimezone():%Y-%m-%d %H:%M}", s.total, s.succeeded, s.failed]
        for s in statuses
    )
    print_table(["job", "state", "model", "created", "total", "succeeded", "failed"], rows)

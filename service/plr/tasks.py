"""Running a task. HTTP, jobs, the command line, Python and Label Studio all come through `run`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeGuard, overload

from plr.core.errors import InputError, errors_about
from plr.core.progress import in_parallel
from plr.engine.evidence import callers_evidence, own_evidence
from plr.engine.model import Model
from plr.engine.pipeline import Encoded
from plr.engine.refine import refine, rough_of
from plr.engine.untrained import Opened
from plr.inputs.recording import Recording
from plr.refining.annotator import estimate
from plr.refining.candidates import why_unmoved
from plr.refining.rough import Rough
from plr.schemas.base import Identifier
from plr.schemas.jobs import JobResult
from plr.schemas.records import Records, Timeline
from plr.schemas.tasks import Detect, Refine, Reply, Task
from plr.schemas.tolerance import Told
from plr.timeline.layer import dropouts_of, policy_of, timeline

# One recording leaves cores idle in its small operators and in Python, which a second one fills.
_AT_ONCE = 2

# A file's or a job's tolerance is worked out from at most this many of its recordings.
_MOST_JUDGED = 64

Given = Recording | Opened | None


@overload
def run(task: Refine | Detect, recording: Given, model: Model) -> Reply: ...
@overload
def run(task: Records, recording: Given, model: Model) -> Timeline: ...
def run(task: Task, recording: Given, model: Model) -> Reply | Timeline:
    """Only records from the caller's own posteriors can go without a recording."""
    if isinstance(task, Records) and task.posteriors:
        spec, video = model.pipeline.spec if model.name else None, model.encoded(recording) if recording else None
        evidence, policy = callers_evidence(task.posteriors, task.classes, spec, video)
        return timeline(evidence, policy_of(task, policy), model.name)
    if not recording:
        raise InputError("give exactly one of features, features_id and a file; records can also be made of posteriors")
    if isinstance(task, Refine):
        segments, tolerance = refine(opened := model.opened(recording), task)
        dropouts = dropouts_of(opened.trace if isinstance(opened, Encoded) else None)
        said = {"tolerance": tolerance, "unmoved": why_unmoved(segments, task), "dropouts": dropouts}
        return Reply(model=model.name, segments=segments, **said)
    video = model.encoded(recording)
    if isinstance(task, Records):
        return timeline(own_evidence(video), policy_of(task, model.pipeline.spec.policy), model.name)
    return Reply(model=model.name, segments=model.pipeline.detect(video, task), dropouts=dropouts_of(video.trace))


def shared_tolerance(count: int, fetch: Callable[[int], tuple[Task, Given]], model: Model) -> Told:
    """What `auto` comes to for the `count` recordings of a file or a job, as more labels show an error more surely.

    Those that `fetch` gives with another task or tolerance, and those that cannot be used, have no say.
    """

    def rough(index: int) -> Rough | None:
        with suppress(InputError):
            task, recording = fetch(index)
            if recording and is_auto(task):
                return rough_of(model.opened(recording), task)
        return None

    indices = range(0, count, max(-(-count // _MOST_JUDGED), 1))
    found = [each for each in in_parallel("judging", rough, indices, _AT_ONCE) if each]
    return estimate(found) if found else "auto"


def is_auto(task: Task) -> TypeGuard[Refine]:
    return isinstance(task, Refine) and task.tolerance == "auto"


def result_of(name: Identifier, task: Task, recording: Given, model: Model) -> JobResult:
    """`run`, as one line of a job's or a folder's results."""
    video = model.opened(recording) if recording else None
    reply = run(task, video, model)
    known = {"duration": video and video.extent[1], "trained_on": model.trained_on(str(name))}
    empty = {"dropouts": None} if isinstance(reply, Reply) and not reply.dropouts else {}
    return JobResult(id=name, **known | dict(reply) | empty)


def run_each(
    recordings: Mapping[str, Given], task_for: Callable[[str], Task], model: Model, *, go_on: bool
) -> list[JobResult]:
    """The loop over a folder. With `go_on`, a recording that cannot be used gets a result with its error."""

    def attempt(name: str) -> JobResult:
        try:
            return result_of(name, task_for(name), recordings[name], model)
        except InputError as error:
            if not go_on:
                with errors_about(f"video {name!r}"):
                    raise
            return JobResult(id=name, error=str(error))

    return in_parallel("videos", attempt, recordings, _AT_ONCE)

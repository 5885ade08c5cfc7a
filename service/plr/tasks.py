"""Running a task. HTTP, jobs, the command line, Python and Label Studio all come through `run`."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import overload

from plr.core.errors import InputError, errors_about
from plr.core.progress import cancellable, counted
from plr.engine.evidence import callers_evidence, own_evidence
from plr.engine.model import Model
from plr.engine.pipeline import Encoded
from plr.inputs.recording import Recording
from plr.refining.candidates import why_unmoved
from plr.schemas.base import Identifier
from plr.schemas.jobs import JobResult
from plr.schemas.records import Records, Timeline
from plr.schemas.tasks import Detect, Refine, Reply, Task
from plr.timeline.layer import dropouts_of, policy_of, timeline

# One recording leaves cores idle in its small operators and in Python, which a second one fills.
_AT_ONCE = 2

Given = Recording | Encoded | None


@overload
def run(task: Refine | Detect, recording: Given, model: Model | None) -> Reply: ...
@overload
def run(task: Records, recording: Given, model: Model | None) -> Timeline: ...
def run(task: Task, recording: Given, model: Model | None) -> Reply | Timeline:
    """Only records from the caller's own posteriors can go without a recording, or without a model."""
    video = model.opened(recording) if model and recording else None
    if isinstance(task, Records) and task.posteriors:
        spec, name = (model.pipeline.spec, model.info.model) if model else (None, None)
        evidence, policy = callers_evidence(task.posteriors, task.classes, spec, video)
        return timeline(evidence, policy_of(task, policy), name)
    if not (model and video):
        raise InputError("give exactly one of features, features_id and a file; records can also be made of posteriors")
    if isinstance(task, Records):
        return timeline(own_evidence(video), policy_of(task, model.pipeline.spec.policy), model.info.model)
    if isinstance(task, Detect):
        segments, unmoved = model.pipeline.detect(video, task), None
    else:
        segments = model.pipeline.refine(video, task)
        unmoved = why_unmoved(segments, task, model.pipeline.spec.calibration.evidence_scale)
    return Reply(model=model.info.model, segments=segments, dropouts=dropouts_of(video.trace), unmoved=unmoved)


def result_of(name: Identifier, task: Task, recording: Given, model: Model | None) -> JobResult:
    """`run`, as one line of a job's or a folder's results."""
    video = model.opened(recording) if model and recording else None
    reply = run(task, video, model)
    known = {"duration": video and video.extent[1], "trained_on": model and model.trained_on(str(name))}
    empty = {"dropouts": None} if isinstance(reply, Reply) and not reply.dropouts else {}
    return JobResult(id=name, **known | dict(reply) | empty)


def run_each(
    recordings: Mapping[str, Given], task_for: Callable[[str], Task], model: Model | None, *, go_on: bool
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

    with cancellable() as stop, ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            pending = [pool.submit(copy_context().run, attempt, name) for name in recordings]
            return [future.result() for future in counted("videos", pending)]
        finally:
            # After an error or Ctrl-C, the recordings in hand stop at their next chunk.
            stop.set()
            pool.shutdown(cancel_futures=True)

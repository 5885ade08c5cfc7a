"""`plr refine`, `plr detect` and `plr records`: a task over a folder, in this process."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from plr.cli.options import Changes, Features, FileOut, Model, OptionalModel, PolicyName, To, policy_fields
from plr.cli.terminal import progress_bar
from plr.core.errors import InputError
from plr.labelling.folder import Labelling, PosteriorFolders
from plr.schemas.base import parse
from plr.schemas.inputs import InputOptions, Selection
from plr.schemas.records import Records
from plr.schemas.tasks import Detect, RefineOptions


def refine(
    candidates: Annotated[Path, Argument(help="Rough intervals, in any format that plr convert reads.")],
    features: Features,
    out: FileOut,
    options: RefineOptions,
    inputs: InputOptions,
    model: OptionalModel = None,
    annotations: Annotated[Path | None, Option(metavar="FILE", help="Gives frame rates and durations.")] = None,
    to: To = None,
) -> None:
    """Tighten the intervals in a file, with a model or without. What cannot be judged is left as it is, and marked."""
    work = Labelling(features, inputs, Selection(annotations=annotations), candidates)
    with progress_bar():
        work.refine(options, model, work.output(out, to, model))


def detect(
    model: Model, features: Features, out: FileOut, task: Detect, chosen: Selection, inputs: InputOptions, to: To = None
) -> None:
    """Label videos from scratch."""
    work = Labelling(features, inputs, chosen)
    with progress_bar():
        work.run(lambda _: task, model, work.output(out, to, model))


def records(
    out: FileOut,
    floor: Detect,
    selection: Selection,
    inputs: InputOptions,
    model: OptionalModel = None,
    features: Annotated[Path | None, Option(metavar="DIR", help="Folder of videos, signals, poses or arrays.")] = None,
    policy: PolicyName = None,
    changes: Changes = None,
    posteriors: Annotated[
        list[str] | None, Option(metavar="[SECONDS=]DIR", help="Your own chances [steps, classes], for each window.")
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B,C", help="Their columns. Default: background, then the model's classes.")
    ] = None,
    hop: Annotated[float | None, Option(metavar="S", help="Seconds between their steps. Default: 1.")] = None,
    fit: Annotated[Path | None, Option(metavar="LABELS", help="Fit a policy for them, saved beside --out.")] = None,
    to: To = None,
) -> None:
    """One timeline for each video or recording: records with a confidence, and no overlaps."""
    fields, policy_file = policy_fields(policy, changes)
    task = parse(Records, fields | {"min_confidence": floor.min_confidence})
    if not (posteriors or (model and features)) or (features and not model):
        raise InputError("give --model and --features, or --posteriors, or all three")
    if fit and policy:
        raise InputError("--fit makes the policy; leave out --policy, or change the fitted one with --set")
    if not posteriors and (fit or classes or hop is not None):
        raise InputError("--fit, --classes and --hop are for --posteriors; a model's own policy is fitted by plr train")
    with progress_bar():
        if posteriors:
            given = PosteriorFolders(posteriors, classes, hop, model)
            given.label(given.labelling(features, inputs, selection), task, fit, out, to, policy_file)
        elif features:
            work = Labelling(features, inputs, selection)
            work.run(lambda _: task, model, work.output(out, to, model, policy_file))

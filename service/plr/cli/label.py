"""`plr refine`, `plr detect` and `plr records`: a task over a folder, in this process."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from plr.cli.options import Changes, Features, FileOut, Model, OptionalModel, PolicyName, To, parse_changes
from plr.cli.terminal import progress_bar
from plr.core.errors import InputError, errors_about
from plr.core.files import refuse_overwriting, write_file
from plr.core.tables import read_text
from plr.formats.files import label_files, read_annotations
from plr.schemas.base import as_json, parse
from plr.schemas.inputs import InputOptions, Selection
from plr.schemas.records import Policy, Records
from plr.schemas.tasks import Detect, Refine, RefineOptions

log = logging.getLogger(__name__)


def refine(
    candidates: Annotated[Path, Argument(help="Rough intervals, in any format that plr convert reads.")],
    model: Model,
    features: Features,
    out: FileOut,
    options: RefineOptions,
    inputs: InputOptions,
    annotations: Annotated[
        Path | None, Option(metavar="FILE", help="Gives frame rates and durations, in place of CANDIDATES.")
    ] = None,
    to: To = None,
) -> None:
    """Tighten the intervals in a file. One that cannot be judged comes back unchanged and marked."""
    from plr.labelling.folder import Labelling

    work = Labelling(features, inputs, Selection(annotations=annotations), candidates)
    output, fields = work.output(out, to, model), dict(options) | {"keep_unusable": True}
    with progress_bar():
        results = work.run(lambda name: parse(Refine, fields | {"candidates": work.spans(name)}), model)
    output.write_results(results, work.given)


def detect(
    model: Model,
    features: Features,
    out: FileOut,
    task: Detect,
    selection: Selection,
    inputs: InputOptions,
    to: To = None,
) -> None:
    """Label videos from scratch."""
    from plr.labelling.folder import Labelling

    output = (work := Labelling(features, inputs, selection)).output(out, to, model)
    with progress_bar():
        results = work.run(lambda _: task, model)
    output.write_results(results, {})


def policy_fields(policy: str | None, changes: list[str] | None) -> tuple[dict[str, Any], Path | None]:
    """--policy and --set as fields of a request -> those, and the file that was read"""
    if not (policy and policy.lower().endswith(".json")):
        return {"policy": parse_changes(changes)} | ({"preset": policy} if policy else {}), None
    with errors_about(policy):
        saved = parse(Policy, read_text(Path(policy)).encode())
    return {"policy": saved.model_dump(mode="json", exclude_unset=True) | parse_changes(changes)}, Path(policy)


def records(
    out: FileOut,
    floor: Detect,
    selection: Selection,
    inputs: InputOptions,
    model: OptionalModel = None,
    features: Annotated[Path | None, Option(metavar="DIR", help="Folder of videos, signals or arrays.")] = None,
    policy: PolicyName = None,
    changes: Changes = None,
    posteriors: Annotated[
        list[str] | None,
        Option(metavar="[SECONDS=]DIR", help="Your own chances [steps, classes], once for each length of window."),
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B,C", help="Their columns. Default: background, then the model's classes.")
    ] = None,
    hop: Annotated[
        float | None, Option(metavar="S", help="Seconds from one of their steps to the next. Default: 1.")
    ] = None,
    fit: Annotated[
        Path | None, Option(metavar="LABELS", help="Fit a policy for them on these labels, and save it beside --out.")
    ] = None,
    to: To = None,
) -> None:
    """One timeline for each video or recording: records with a confidence, and no overlaps."""
    from plr.labelling.folder import Labelling
    from plr.labelling.posteriors import PosteriorFolders

    fields, policy_file = policy_fields(policy, changes)
    parse(Records, fields := fields | {"min_confidence": floor.min_confidence})
    if not (posteriors or (model and features)) or (features and not model):
        raise InputError("give --model and --features, or --posteriors, or all three")
    if fit and policy:
        raise InputError("--fit makes the policy; leave out --policy, or change the fitted one with --set")
    if not posteriors and (fit or classes or hop is not None):
        raise InputError("--fit, --classes and --hop are for --posteriors; a model's own policy is fitted by plr train")
    given = PosteriorFolders(posteriors, classes, hop, model) if posteriors else None
    work = Labelling(features or (given.first.path if given else Path()), inputs, selection)
    if not features and work.folder.options.given():
        raise InputError("the grid options are for --features; place posteriors with --hop and SECONDS=DIR")
    labels, saved = read_annotations(fit, work.formats) if fit else {}, out.with_name(f"{out.stem}.policy.json")
    output = work.output(
        out, to, model, policy_file, *(given.files if given else ()), *(label_files(fit) if fit else ())
    )
    if fitted := given.fit(labels) if given and fit else None:
        refuse_overwriting([saved], output.inputs)
        fields["policy"] = fitted.model_dump(mode="json") | fields["policy"]
    with progress_bar():
        results = work.run(
            lambda name: parse(Records, fields | (given.of(name) if given else {})), model, features=bool(features)
        )
    output.write_results(results, {})
    if fitted:
        write_file(saved, as_json(fitted))
        log.info("Reuse the fitted policy with --policy %s", saved)

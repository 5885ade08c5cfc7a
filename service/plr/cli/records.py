from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from plr.cli.options import (
    FileOut,
    FitDuration,
    Fps,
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
    Transposed,
    VideoFacts,
    Videos,
    Window,
    parse_changes,
)
from plr.core.errors import InputError, errors_about

if TYPE_CHECKING:
    from plr.engine.pipeline import Encoded


def record_options(policy: str | None, settings: list[str] | None, min_confidence: float | None) -> dict[str, Any]:
    from plr.core.tables import read_text
    from plr.schemas.base import parse
    from plr.schemas.records import Policy, RecordOptions

    options: dict[str, Any] = {"policy": parse_changes(settings or []), "min_confidence": min_confidence}
    if policy and policy.lower().endswith(".json"):
        with errors_about(policy):
            saved = parse(Policy, read_text(Path(policy)).encode())
        options["policy"] = saved.model_dump(mode="json", exclude_unset=True) | options["policy"]
    elif policy:
        options["preset"] = policy
    parse(RecordOptions, options)
    return options


def records(
    out: FileOut,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="A model bundle, from plr train.")] = None,
    features: Annotated[Path | None, Option(metavar="DIR", help="Folder of videos, signals or arrays.")] = None,
    videos: Videos = None,
    policy: PolicyName = None,
    settings: PolicyChanges = None,
    min_confidence: MinConfidence = None,
    posteriors: Annotated[
        list[str] | None,
        Option(metavar="[SECONDS=]DIR", help="Your own chances [steps, classes], once for each length of window."),
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B,C", help="Their columns. Default: background, then the model's classes.")
    ] = None,
    hop: Annotated[float, Option(metavar="S", help="Seconds from one of their steps to the next.")] = 1.0,
    fit: Annotated[
        Path | None, Option(metavar="LABELS", help="Fit a policy for them on these labels, and save it beside --out.")
    ] = None,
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
    to: To = None,
) -> None:
    """One timeline for each video or recording: records with a confidence, and no overlaps."""
    from plr.cli.files import Output, chosen, read_facts
    from plr.cli.labelling import label_folder
    from plr.cli.placing import Placing
    from plr.cli.posteriors import PosteriorFolders
    from plr.core.annotations import Video
    from plr.engine.refiner import Refiner
    from plr.formats.replies import timeline_video

    options = record_options(policy, settings, min_confidence)
    placing = Placing(rate, offset, stride, window, offset_frames, fps, fit_duration)
    if not (posteriors or (model and features)) or (features and not model):
        raise InputError("give --model and --features, or --posteriors, or all three")
    if (fit or classes) and not posteriors:
        raise InputError("--fit and --classes are for --posteriors; a model's own policy is fitted by plr train")
    if fit and policy:
        raise InputError("--fit makes the policy; leave out --policy, or change the fitted one with --set")
    if not features and (rate, offset, stride, window, offset_frames) != (None,) * 5:
        raise InputError("the grid options are for --features; place posteriors with --hop and SECONDS=DIR")
    given = PosteriorFolders(posteriors, classes, hop, model) if posteriors else None
    if given and fit:
        options["policy"] = (
            given.fit(fit, placing.choices(), out.with_name(f"{out.stem}.policy.json")) | options["policy"]
        )

    def label(refiner: Refiner, name: str, video: "Encoded | None") -> Video:
        return timeline_video(refiner.records(video, **options, **(given.of(name) if given else {})))

    if model and features:
        label_folder(model, features, out, to, videos, annotations, subset, skip_missing, placing, transposed, label)
    elif given:
        facts = read_facts(annotations, subset, choices := placing.choices())
        output = Output.checked(out, to, choices, candidates=None, annotations=annotations, labels=fit)
        names = chosen(given.first, videos, None if subset is None else facts, f"subset {subset!r}", skip_missing)
        refiner, found = model and Refiner.load(model), {}
        for name in names:
            with errors_about(f"video {name!r}"):
                found[name] = label(refiner, name, None) if refiner else timeline_video(given.decode(name, options))
        output.write(found)

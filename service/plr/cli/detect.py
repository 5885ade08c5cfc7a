from typing import Annotated

from typer import Option

from plr.cli.options import (
    Features,
    FileOut,
    FitDuration,
    Fps,
    MinConfidence,
    Model,
    Offset,
    OffsetFrames,
    Rate,
    SkipMissing,
    Stride,
    VideoFacts,
    Videos,
    Window,
)
from plr.core.errors import InputError, NotFoundError


def detect(
    model: Model,
    features: Features,
    out: FileOut,
    videos: Videos = None,
    annotations: VideoFacts = None,
    subset: Annotated[
        str | None, Option(metavar="NAME", help="With --annotations: label this subset's videos.")
    ] = None,
    skip_missing: SkipMissing = False,
    min_confidence: MinConfidence = None,
    rate: Rate = None,
    offset: Offset = None,
    stride: Stride = None,
    window: Window = None,
    offset_frames: OffsetFrames = None,
    fps: Fps = None,
    fit_duration: FitDuration = False,
) -> None:
    """Label videos from scratch."""
    from plr.cli.labelling import as_segment, check_not_input, described, label_videos
    from plr.core.annotations import Video, in_subset
    from plr.core.names import VideoIds
    from plr.core.timing import timing_of
    from plr.engine.pipeline import Encoded
    from plr.engine.refiner import Refiner
    from plr.formats.features import FeatureFolder
    from plr.formats.files import read_annotations, read_ids
    from plr.schemas import DetectOptions, parse

    parse(DetectOptions, {"min_confidence": min_confidence})
    timing = timing_of(rate, offset, stride, window, offset_frames, fps, fit_duration)
    if subset is not None and annotations is None:
        raise InputError("--subset needs --annotations; give the file that says which subset each video is in")
    folder = FeatureFolder(features)
    facts = read_annotations(annotations, need_labels=False) if annotations else {}
    check_not_input(out, annotations, "annotations")
    names = read_ids(videos) if videos else folder.names
    if subset is not None:
        facts = in_subset(facts, subset)
        names = VideoIds(facts).resolve(names, "--videos", f"subset {subset!r}") if videos else list(facts)
    paths = folder.paths(folder.present(names, skip_missing))
    if not paths:
        raise NotFoundError(f"{features} has no feature file for any of the chosen videos; check --features")
    refiner = Refiner.load(model)

    def label(_: str, video: Encoded) -> Video:
        reply = refiner.detect(video, min_confidence=min_confidence)
        return Video([as_segment(segment) for segment in reply.segments])

    label_videos(refiner, paths, described(paths, facts), timing or refiner.grid(rate, offset), label, out)

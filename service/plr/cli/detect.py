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
    Subset,
    VideoFacts,
    Videos,
    Window,
)


def detect(
    model: Model,
    features: Features,
    out: FileOut,
    videos: Videos = None,
    annotations: VideoFacts = None,
    subset: Subset = None,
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
    from plr.cli.labelling import as_segment, check_not_input, chosen_paths, described, label_videos, read_facts
    from plr.core.annotations import Video
    from plr.core.timing import timing_of
    from plr.engine.pipeline import Encoded
    from plr.engine.refiner import Refiner
    from plr.formats.features import FeatureFolder
    from plr.schemas import DetectOptions, parse

    parse(DetectOptions, {"min_confidence": min_confidence})
    timing = timing_of(rate, offset, stride, window, offset_frames, fps, fit_duration)
    facts = read_facts(annotations, subset)
    check_not_input(out, annotations, "annotations")
    among = None if subset is None else facts
    paths = chosen_paths(FeatureFolder(features), videos, among, f"subset {subset!r}", skip_missing)
    refiner = Refiner.load(model)

    def label(_: str, video: Encoded) -> Video:
        reply = refiner.detect(video, min_confidence=min_confidence)
        return Video([as_segment(segment) for segment in reply.segments])

    label_videos(refiner, paths, described(paths, facts), timing or refiner.grid(rate, offset), label, out)

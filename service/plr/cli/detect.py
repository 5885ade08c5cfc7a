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
    To,
    Transposed,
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
    transposed: Transposed = False,
    to: To = None,
) -> None:
    """Label videos from scratch."""
    from plr.cli.files import Output, choices_for, chosen, described, read_facts, usable
    from plr.cli.labelling import label_videos
    from plr.cli.sources import features_for
    from plr.core.annotations import Video
    from plr.core.timing import timing_of
    from plr.engine.pipeline import Encoded
    from plr.engine.refiner import Refiner
    from plr.formats.replies import as_segment
    from plr.schemas import DetectOptions, parse

    parse(DetectOptions, {"min_confidence": min_confidence})
    facts = read_facts(annotations, subset, choices := choices_for(fps, stride))
    output = Output.checked(out, to, choices, candidates=None, annotations=annotations)
    timing = timing_of(
        rate, offset, stride, window, offset_frames, None if choices.counts_frames else fps, fit_duration
    )
    refiner = Refiner.load(model)
    folder = features_for(refiner.bundle, features, transposed)
    grid = timing or folder.grid(refiner.grid()).overridden(rate, offset)
    names = chosen(folder, videos, None if subset is None else facts, f"subset {subset!r}", skip_missing)
    paths = usable(folder, names, skip_missing)

    def label(_: str, video: Encoded) -> Video:
        reply = refiner.detect(video, min_confidence=min_confidence)
        return Video([as_segment(segment) for segment in reply.segments])

    output.write(label_videos(refiner, paths, described(paths, facts), grid, label))

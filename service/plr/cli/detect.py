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
    from plr.cli.labelling import label_folder
    from plr.cli.placing import Placing
    from plr.core.annotations import Video
    from plr.engine.pipeline import Encoded
    from plr.engine.refiner import Refiner
    from plr.formats.replies import as_segment
    from plr.schemas.base import parse
    from plr.schemas.tasks import DetectOptions

    def label(refiner: Refiner, _: str, video: Encoded) -> Video:
        reply = refiner.detect(video, min_confidence=min_confidence)
        return Video([as_segment(segment) for segment in reply.segments])

    parse(DetectOptions, {"min_confidence": min_confidence})
    placing = Placing(rate, offset, stride, window, offset_frames, fps, fit_duration)
    label_folder(model, features, out, to, videos, annotations, subset, skip_missing, placing, transposed, label)

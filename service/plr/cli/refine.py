from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument

from plr.cli.options import (
    Features,
    FileOut,
    FitDuration,
    Fps,
    MaxShift,
    Model,
    Offset,
    OffsetFrames,
    Rate,
    Stride,
    Tolerance,
    VideoFacts,
    Window,
)


def refine(
    candidates: Annotated[Path, Argument(help="Rough intervals: ActivityNet JSON, CSV or TSV.")],
    model: Model,
    features: Features,
    out: FileOut,
    tolerance: Tolerance = None,
    max_shift: MaxShift = None,
    annotations: VideoFacts = None,
    rate: Rate = None,
    offset: Offset = None,
    stride: Stride = None,
    window: Window = None,
    offset_frames: OffsetFrames = None,
    fps: Fps = None,
    fit_duration: FitDuration = False,
) -> None:
    """Tighten the intervals in a file."""
    from plr.cli.labelling import as_segment, check_not_input, described, label_videos, read_candidates, read_facts
    from plr.core.annotations import Video
    from plr.core.timing import timing_of
    from plr.engine.pipeline import Encoded
    from plr.engine.refiner import Refiner
    from plr.formats.features import FeatureFolder
    from plr.schemas import RefineOptions, parse

    given = {"max_shift": max_shift} | ({} if tolerance is None else {"tolerance": tolerance})
    options = parse(RefineOptions, {"candidates": [], **given}).model_dump(exclude={"candidates"})
    timing = timing_of(rate, offset, stride, window, offset_frames, fps, fit_duration)
    rough = read_candidates(candidates)
    facts = described(rough, read_facts(annotations, None)) if annotations else rough
    check_not_input(out, candidates, "candidates")
    check_not_input(out, annotations, "annotations")
    paths = FeatureFolder(features).paths(rough)
    refiner = Refiner.load(model)

    def label(name: str, video: Encoded) -> Video:
        sources = rough[name].segments or ()
        reply = refiner.refine(video, [(source.start, source.end, source.label) for source in sources], **options)
        return replace(rough[name], segments=list(map(as_segment, reply.segments, sources)))

    label_videos(refiner, paths, facts, timing or refiner.grid(rate, offset), label, out)

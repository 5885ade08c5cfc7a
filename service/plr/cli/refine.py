from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument

from plr.cli.options import (
    Features,
    Field,
    FileOut,
    FitDuration,
    Fps,
    MaxShift,
    Model,
    Offset,
    OffsetFrames,
    Rate,
    Stride,
    To,
    Tolerance,
    Transposed,
    VideoFacts,
    Window,
)


def refine(
    candidates: Annotated[Path, Argument(help="Rough intervals, in any format that plr convert reads.")],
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
    transposed: Transposed = False,
    field: Field = None,
    to: To = None,
) -> None:
    """Tighten the intervals in a file."""
    from plr.cli.files import Output, described, read_facts
    from plr.cli.labelling import label_videos
    from plr.cli.placing import Placing
    from plr.cli.sources import features_for
    from plr.core.annotations import Video, only_labelled
    from plr.engine.pipeline import Encoded
    from plr.engine.refiner import Refiner
    from plr.formats.files import read_annotations
    from plr.formats.replies import as_segment
    from plr.schemas.base import parse
    from plr.schemas.tasks import RefineOptions

    given = {"max_shift": max_shift} | ({} if tolerance is None else {"tolerance": tolerance})
    options = parse(RefineOptions, {"candidates": [], **given}).model_dump(exclude={"candidates"})
    placing = Placing(rate, offset, stride, window, offset_frames, fps, fit_duration)
    rough = only_labelled(everything := read_annotations(candidates, choices := placing.choices(field)))
    facts = described(rough, read_facts(annotations, None, choices)) if annotations else rough
    output = Output.checked(out, to, choices, candidates=candidates, annotations=annotations, features=features)
    timing, refiner = placing.timing(choices), Refiner.load(model)
    folder, grid = features_for(refiner, features, placing, timing, transposed, field)

    def label(name: str, video: Encoded) -> Video:
        sources = rough[name].segments or ()
        reply = refiner.refine(video, [(source.start, source.end, source.label) for source in sources], **options)
        return replace(rough[name], segments=list(map(as_segment, reply.segments, sources)))

    output.write(everything | label_videos(refiner, folder.paths(rough), facts, grid, label))

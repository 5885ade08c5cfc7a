from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from plr.cli.options import Features, FileOut, Model, Offset, Rate
from plr.core.errors import InputError


def refine(
    candidates: Annotated[Path, Argument(help="Rough intervals: ActivityNet JSON, CSV or TSV.")],
    model: Model,
    features: Features,
    out: FileOut,
    tolerance: Annotated[
        float | None,
        Option(metavar="X", help="Expected error of each edge, as a share of the length. Default: 0.1."),
    ] = None,
    max_shift: Annotated[float | None, Option(metavar="S", help="Cap on how far an edge moves, in seconds.")] = None,
    rate: Rate = None,
    offset: Offset = None,
) -> None:
    """Tighten the intervals in a file."""
    from plr.cli.labelling import as_segment, label_videos
    from plr.core.annotations import Video
    from plr.engine.refiner import Refiner
    from plr.formats.features import FeatureFolder
    from plr.formats.files import read_annotations
    from plr.schemas import RefineOptions, parse

    given = {"max_shift": max_shift} | ({} if tolerance is None else {"tolerance": tolerance})
    options = parse(RefineOptions, {"candidates": [], **given}).model_dump(exclude={"candidates"})
    rough = {name: video for name, video in read_annotations(candidates).items() if video.segments is not None}
    if out.exists() and out.samefile(candidates):
        raise InputError(f"--out would overwrite the candidates in {candidates}; give another file")
    paths = FeatureFolder(features).paths(rough)
    refiner = Refiner.load(model)
    refiner.grid(rate, offset)

    def label(name: str, array: Any) -> Video:
        sources = rough[name].segments or ()
        intervals = [(source.start, source.end, source.label) for source in sources]
        reply = refiner.refine(array, intervals, rate=rate, offset=offset, **options)
        return replace(rough[name], segments=list(map(as_segment, reply.segments, sources)))

    label_videos(paths, refiner.info.width, label, out)

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from plr.cli.options import Features, FileOut, Model, Offset, Rate


def detect(
    model: Model,
    features: Features,
    out: FileOut,
    videos: Annotated[
        Path | None, Option(metavar="IDS.txt", help="One video id a line. Default: every file in the folder.")
    ] = None,
    min_confidence: Annotated[
        float | None, Option(metavar="X", help="Default: the model's. 0 keeps everything, for mAP.")
    ] = None,
    rate: Rate = None,
    offset: Offset = None,
) -> None:
    """Label videos from scratch."""
    from plr.cli.labelling import as_segment, label_videos
    from plr.core.annotations import Video
    from plr.engine.refiner import Refiner
    from plr.formats.features import FeatureFolder
    from plr.formats.files import read_ids
    from plr.schemas import DetectOptions, parse

    parse(DetectOptions, {"min_confidence": min_confidence})
    folder = FeatureFolder(features)
    paths = folder.paths(read_ids(videos) if videos else folder.names)
    refiner = Refiner.load(model)
    refiner.grid(rate, offset)

    def label(_: str, array: Any) -> Video:
        reply = refiner.detect(array, rate=rate, offset=offset, min_confidence=min_confidence)
        return Video([as_segment(segment) for segment in reply.segments])

    label_videos(paths, refiner.info.width, label, out)

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from plr.cli.options import DEFAULT_RATE, Encoder, Size
from plr.core.errors import InputError, PlrError

log = logging.getLogger(__name__)


def extract(
    videos: Annotated[Path, Argument(metavar="DIR", help="Folder of videos. Each one's id is its file's name.")],
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the features.")],
    encoder: Encoder = None,
    size: Size = None,
    rate: Annotated[float | None, Option(metavar="HZ", help=f"Rows a second. Default: {DEFAULT_RATE:g}.")] = None,
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="In place of those three: extract as this model does.")
    ] = None,
) -> None:
    """Turn videos into features. The same command goes on where it stopped, and does the videos that are new."""
    from plr.cli.sources import frame_encoder, video_folder
    from plr.engine.bundle import Bundle
    from plr.extract.extractor import extraction_of
    from plr.extract.videos import video_files

    video_files(videos)
    if model is None:
        extraction, graph = frame_encoder(encoder, size, rate)
    elif (encoder, size, rate) != (None, None, None):
        raise InputError("--model has its own encoder, size and rate; give it alone")
    else:
        extraction, graph = extraction_of(bundle := Bundle.read(model)), bundle.graphs["frames"]
    folder, faults = video_folder(videos, out, extraction, graph), dict[str, str]()
    done = len(folder.paths(folder.names, faults))
    log.info("%s has the features of %d videos, %d of them new, from %s.", out, done, folder.extracted, extraction)
    for cause in faults.values():
        log.warning("%s", cause)
    if faults:
        raise PlrError(f"{len(faults)} of {len(folder.names)} videos could not be read; see the warnings")

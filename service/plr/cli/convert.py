import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from plr.cli.options import LabelFps
from plr.core.errors import InputError, quoted
from plr.formats.files import read_annotations
from plr.formats.options import FormatOptions
from plr.labelling.output import Output
from plr.schemas.inputs import UploadOptions

log = logging.getLogger(__name__)


def convert(
    source: Annotated[Path, Argument(metavar="IN", help="A file, or a folder of .eaf or .txt files or signals.")],
    out: Annotated[Path, Argument(metavar="OUT", help="A file, or a folder for a format with a file for each video.")],
    from_: Annotated[str | None, Option("--from", metavar="FORMAT", help="Default: what IN looks like.")] = None,
    to: Annotated[str | None, Option("--to", metavar="FORMAT", help="Default: by OUT's ending.")] = None,
    fps: LabelFps = None,
    fps_field: Annotated[str | None, Option(metavar="NAME", help="For Label Studio: a frameRate of $NAME.")] = None,
    field: Annotated[str | None, Option(metavar="NAME", help=UploadOptions.model_fields["field"].description)] = None,
    media: Annotated[str, Option(metavar="LINK", help="For Label Studio and ELAN: links, with {} for the id.")] = "{}",
) -> None:
    """Change an annotation file's format.

    Read and written: activitynet, activitynet-database, csv, tsv, elan, frames, and label-studio, label-studio-audio
    and label-studio-series, each also with -min. Only read: boris, epic-kitchens, label-studio-csv, thumos, via,
    and signal: the labels on the rows of a sensor's table.
    """
    if "{}" not in media:
        raise InputError(f"--media is {media!r}; put {{}} where the id goes, as in /data/local-files/?d=clips/{{}}.mp4")
    options = FormatOptions(fps, field, media, fps_field)
    videos = read_annotations(source, options, format=from_)
    output = Output(out, to, options, source)
    holds_all = output.format.startswith(("activitynet-database", "label-studio"))
    if not holds_all and (unlabelled := [name for name, video in videos.items() if video.segments is None]):
        log.warning("Left out, as they are unlabelled and this format would call them empty: %s.", quoted(unlabelled))
    if output.format not in ("activitynet-database", "csv", "tsv") and any(video.subset for video in videos.values()):
        log.warning("This format has no subsets; activitynet-database and csv keep them.")
    output.write(videos)

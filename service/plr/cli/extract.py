import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from plr.cli.options import DEFAULT_RATE, Channels, Encoder, Field, SampleRate, Size, Transposed
from plr.core.errors import InputError, PlrError

if TYPE_CHECKING:
    from plr.engine.bundle import Bundle
    from plr.inputs.folder import FeatureFolder

log = logging.getLogger(__name__)


def extract(
    source: Annotated[Path, Argument(metavar="DIR", help="Folder of videos or signals. An id is its file's name.")],
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the features.")],
    rate: Annotated[
        float | None, Option(metavar="HZ", help=f"Rows a second. Default: {DEFAULT_RATE:g}, and for signals 2.5.")
    ] = None,
    encoder: Encoder = None,
    size: Size = None,
    sample_rate: SampleRate = None,
    channels: Channels = None,
    field: Field = None,
    transposed: Transposed = False,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="Extract as this model does.")] = None,
) -> None:
    """Turn videos or sensor signals into features. Videos that are done already are not done again."""
    from plr.cli.sources import signal_recipe
    from plr.engine.bundle import Bundle
    from plr.inputs.folder import ARRAYS, SENSING, files_in
    from plr.inputs.signals.folder import SignalFolder, holds_signals
    from plr.inputs.signals.table import SIGNAL_ENDINGS
    from plr.inputs.video.folder import VIDEOS

    if model and (encoder, size, rate, channels) != (None,) * 4:
        raise InputError("--model has its own encoder, size, channels and rate; give it alone")
    bundle = Bundle.read(model) if model else None
    signal_spec = bundle.manifest.signal_spec if bundle else None
    only_data = source.is_dir() and not files_in(source, VIDEOS) and files_in(source, (*ARRAYS, *SIGNAL_ENDINGS))
    if not (signal_spec or only_data or (source.is_file() and holds_signals(source))):
        _finish(_videos(source, out, bundle, encoder, size, rate), out, "videos")
    elif (source / SENSING).exists():
        raise InputError(f"{source} holds features already; give the signals")
    elif encoder or size or (bundle and not signal_spec):
        raise InputError(f"{source} holds signals, and --encoder, --size and this --model are for videos")
    else:
        recipe = signal_recipe(sample_rate, rate, channels, field)
        _finish(SignalFolder(source, recipe, signal_spec, transposed=transposed, out=out), out, "recordings")


def _videos(
    source: Path, out: Path, bundle: "Bundle | None", encoder: str | None, size: int | None, rate: float | None
) -> "FeatureFolder":
    from plr.cli.sources import frame_encoder, video_folder
    from plr.inputs.video.extractor import video_spec_of
    from plr.inputs.video.folder import video_files

    video_files(source)
    if bundle:
        return video_folder(source, out, video_spec_of(bundle), bundle.graphs["frames"])
    return video_folder(source, out, *frame_encoder(encoder, size, rate))


def _finish(folder: "FeatureFolder", out: Path, kind: str) -> None:
    faults: dict[str, str] = {}
    if done := len(folder.paths(folder.names, faults)):
        made = folder.video_spec or folder.signal_spec
        log.info("%s has the features of %d %s, %d of them new, from %s.", out, done, kind, folder.extracted, made)
    for cause in faults.values():
        log.warning("%s", cause)
    if faults:
        raise PlrError(f"{len(faults)} of {len(folder.names)} {kind} could not be read; see the warnings")

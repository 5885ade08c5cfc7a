import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from plr.cli.terminal import progress_bar
from plr.core.annotations import Video
from plr.core.errors import InputError, PlrError
from plr.schemas.inputs import ExtractOptions, FeatureOptions, InputOptions

log = logging.getLogger(__name__)


def extract(
    source: Annotated[Path, Argument(metavar="DIR", help="Folder of videos or signals. An id is its file's name.")],
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the features.")],
    making: FeatureOptions,
    inputs: ExtractOptions,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="Extract as this model does.")] = None,
) -> None:
    """Turn videos or sensor signals into features. Videos that are done already are not done again."""
    from plr.inputs.folder import RecordingFolder
    from plr.inputs.recording import NewModel
    from plr.refiner import Refiner
    from plr_train.train import export_frame_encoder

    if model and (making.model_fields_set or inputs.rate):
        raise InputError("--model has its own encoder, size, channels and rate; give it alone")
    folder, faults = RecordingFolder(source, InputOptions.of(inputs), out), dict[str, str]()
    if inputs.field and "field" not in folder.kind.takes:
        raise InputError("--field names a column of signals' tables; leave it out")
    if folder.made_by:
        raise InputError(f"{source} holds features already; give the videos or the signals")
    new = NewModel(making, export_frame_encoder)
    wanted = Refiner.load(model).input if model else folder.model_input(folder.names, new)
    with progress_bar():
        done = len(folder.arrays(dict.fromkeys(folder.names, Video(None)), wanted, faults)[0])
    if done:
        new_ones, made_by = folder.extracted.new, wanted.made_by
        log.info("%s has the features of %d recordings, %d of them new, from %s.", out, done, new_ones, made_by)
    for cause in faults.values():
        log.warning("%s", cause)
    if faults:
        raise PlrError(f"{len(faults)} of {len(folder.names)} recordings could not be read; see the warnings")

"""What --features names: arrays, signals, or videos and the encoder that makes arrays of them."""

import hashlib
from pathlib import Path
from urllib.parse import quote

from plr.cli.options import DEFAULT_ENCODER, DEFAULT_RATE, DEFAULT_SIZE
from plr.cli.placing import Placing
from plr.cli.terminal import progress_bar
from plr.core.errors import InputError
from plr.core.files import write_file
from plr.core.grid import TimeGrid
from plr.core.names import clean
from plr.engine.refiner import Refiner
from plr.inputs.folder import SENSING, FeatureFolder
from plr.inputs.grids import Timing
from plr.inputs.signals.folder import Recipe, SignalFolder
from plr.inputs.video.extractor import video_spec_of
from plr.inputs.video.folder import VideoFolder, cache_for, holds_videos
from plr.schemas.base import parse
from plr.schemas.models import ModelInfo, VideoFeatureSpec
from plr.settings import Settings


def features_for(
    refiner: Refiner, path: Path, placing: Placing, timing: Timing | None, transposed: bool, field: str | None = None
) -> tuple[FeatureFolder, Timing | TimeGrid]:
    """Videos go through the model's own encoder."""
    if not holds_videos(path):
        return arrays_for(refiner.info, path, placing, timing, transposed, field)
    folder = video_folder(path, None, video_spec_of(refiner.bundle), refiner.bundle.graphs["frames"])
    return folder, timing or folder.grid(refiner.grid()).overridden(placing.rate, placing.offset)


def arrays_for(
    model: ModelInfo, path: Path, placing: Placing, timing: Timing | None, transposed: bool, field: str | None = None
) -> tuple[FeatureFolder, Timing | TimeGrid]:
    """Features as they are, or for a sensor model those of signals, whose samples a second are --rate."""
    if model.signal_spec and not (path / SENSING).is_file():
        if timing or placing.offset is not None:
            raise InputError("a signal has its own times; of the grid options, give only --rate, for .npy files")
        recipe = Recipe(placing.rate, field=field)
        return SignalFolder(path, recipe, model.signal_spec, transposed=transposed), model.signal_spec.grid
    folder = FeatureFolder(path, transposed=transposed)
    wanted, found = model.video_spec, folder.video_spec
    if wanted and found and (found.encoder, found.size) != (wanted.encoder, wanted.size):
        raise InputError(f"{folder} is from {found} and the model from {wanted}; give it the videos themselves")
    if model.signal_spec and folder.signal_spec != model.signal_spec:
        raise InputError(f"{folder} was not extracted as the model's signals were; give it the signals themselves")
    return folder, timing or folder.grid(TimeGrid(model.rate, model.offset)).overridden(placing.rate, placing.offset)


def signal_recipe(sample_rate: float | None, rate: float | None, channels: str | None, field: str | None) -> Recipe:
    for name, value in (("--sample-rate", sample_rate), ("--rate", rate)):
        if value is not None and not 1e-3 <= value <= 1e6:
            raise InputError(f"{name} is {value:g}; give a positive number a second")
    names = tuple(filter(None, map(clean, (channels or "").split(","))))
    return Recipe(sample_rate, rate, names, field)


def video_folder(videos: Path, out: Path | None, video_spec: VideoFeatureSpec, graph: bytes) -> VideoFolder:
    """The features go into `out`, or else into the user's cache."""
    settings = Settings.load()
    files = VideoFolder(
        videos, out or cache_for(videos, settings.cache_dir, video_spec), settings.compute, progress_bar
    )
    files.prepare(video_spec, graph)
    return files


def frame_encoder(name: str | None, size: int | None, rate: float | None) -> tuple[VideoFeatureSpec, bytes]:
    """An .onnx file as it is, or a pretrained model as a graph. That is made once, and kept in the user's cache."""
    name = name or DEFAULT_ENCODER
    fields = {"encoder": name, "size": size or DEFAULT_SIZE, "rate": DEFAULT_RATE if rate is None else rate}
    asked = parse(VideoFeatureSpec, fields | {"graph": "0" * 64})
    if name.endswith(".onnx"):
        graph, fields["encoder"] = Path(name).read_bytes(), Path(name).name
    else:
        kept = Settings.load().cache_dir.expanduser() / "encoders" / f"{quote(name, safe='')}-{asked.size}.onnx"
        # A folder's weights may have changed.
        if Path(name).is_dir() or not kept.is_file():
            from plr_train.export.frame_encoder import export_frame_encoder

            write_file(kept, export_frame_encoder(name, asked.size))
        graph = kept.read_bytes()
    return parse(VideoFeatureSpec, fields | {"graph": hashlib.sha256(graph).hexdigest()}), graph

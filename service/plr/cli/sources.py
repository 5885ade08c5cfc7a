"""What --features names: arrays, or videos and the encoder that makes arrays of them."""

import hashlib
from pathlib import Path
from urllib.parse import quote

from plr.cli.options import DEFAULT_ENCODER, DEFAULT_RATE, DEFAULT_SIZE
from plr.cli.terminal import progress_bar
from plr.core.errors import InputError
from plr.core.files import write_file
from plr.engine.bundle import Bundle
from plr.extract.extractor import extraction_of
from plr.extract.videos import VideoFolder, cache_for, holds_videos
from plr.formats.folder import FeatureFolder
from plr.schemas import Extraction, parse
from plr.settings import Settings


def features_for(bundle: Bundle, path: Path, transposed: bool) -> FeatureFolder:
    """Videos go through the model's own encoder."""
    if not holds_videos(path):
        return fitting(FeatureFolder(path, transposed=transposed), bundle.manifest.extraction)
    return video_folder(path, None, extraction_of(bundle), bundle.graphs["frames"])


def video_folder(videos: Path, out: Path | None, extraction: Extraction, graph: bytes) -> VideoFolder:
    """The features go into `out`, or else into the user's cache."""
    settings = Settings.load()
    files = VideoFolder(
        videos, out or cache_for(videos, settings.cache_dir, extraction), settings.compute, progress_bar
    )
    files.prepare(extraction, graph)
    return files


def frame_encoder(name: str | None, size: int | None, rate: float | None) -> tuple[Extraction, bytes]:
    """An .onnx file as it is, or a pretrained model as a graph. That is made once, and kept in the user's cache."""
    name = name or DEFAULT_ENCODER
    fields = {"encoder": name, "size": size or DEFAULT_SIZE, "rate": DEFAULT_RATE if rate is None else rate}
    asked = parse(Extraction, fields | {"graph": "0" * 64})
    if name.endswith(".onnx"):
        graph, fields["encoder"] = Path(name).read_bytes(), Path(name).name
    else:
        kept = Settings.load().cache_dir.expanduser() / "encoders" / f"{quote(name, safe='')}-{asked.size}.onnx"
        # A folder's weights may have changed.
        if Path(name).is_dir() or not kept.is_file():
            from plr_train.frame_encoder import export_frame_encoder

            write_file(kept, export_frame_encoder(name, asked.size))
        graph = kept.read_bytes()
    return parse(Extraction, fields | {"graph": hashlib.sha256(graph).hexdigest()}), graph


def fitting(folder: FeatureFolder, wanted: Extraction | None) -> FeatureFolder:
    if wanted and (found := folder.extraction) and (found.encoder, found.size) != (wanted.encoder, wanted.size):
        raise InputError(f"{folder} is from {found} and the model from {wanted}; give it the videos themselves")
    return folder

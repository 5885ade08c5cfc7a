"""Choosing how a new model's videos become features: the families, the encoder and the rates."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from plr.core.arrays import FloatArray
from plr.core.errors import InputError
from plr.core.files import write_file
from plr.core.grid import rate_for_labels, short_label
from plr.schemas.base import parse
from plr.schemas.inputs import DEFAULT_ENCODER, DEFAULT_SIZE, FeatureOptions
from plr.schemas.models import VideoFeatureSpec
from plr.settings import Settings

# Turns a pretrained model's name and a picture size into a graph. It needs torch, so the caller brings it.
ExportEncoder = Callable[[str, int], bytes]

_RATES, DEFAULT_RATE = (5.0, 10.0, 15.0, 30.0, 60.0), 15.0
# What serves with no model, where nothing says how short the labels are.
MOTION_ALONE = VideoFeatureSpec(encoder=None, size=None, graph=None, rate=30, motion=1)
# The encoder looks at least once a second, once in this many rows, and once in a short label.
_MOST_ROWS_A_PICTURE = 15


def choose_features(
    options: FeatureOptions, rate: float | None, label_lengths_s: FloatArray, fps: float | None, export: ExportEncoder
) -> tuple[VideoFeatureSpec, bytes]:
    """-> also the encoder's graph. Without a `rate`, it follows from the labels, up to the videos' own `fps`."""
    if rate is None:
        rate = rate_for_labels(label_lengths_s, _RATES) if len(label_lengths_s) else DEFAULT_RATE
        rate = min(rate, max(round(fps or rate), 1))
    fields: dict[str, object] = {"rate": rate, "motion": int(options.see != "appearance")}
    if options.see == "motion":
        if options.encoder or options.size:
            raise InputError("--see motion uses no encoder; leave out --encoder and --size")
        return parse(VideoFeatureSpec, MOTION_ALONE.model_dump() | fields), b""
    if fields["motion"]:
        apart_s = min(short_label(label_lengths_s), 1) if len(label_lengths_s) else 1
        fields["rows_a_picture"] = min(max(math.floor(apart_s * rate), 1), _MOST_ROWS_A_PICTURE)
    name, graph = _encoder(options.encoder or DEFAULT_ENCODER, size := options.size or DEFAULT_SIZE, export)
    fields |= {"encoder": name, "size": size, "graph": hashlib.sha256(graph).hexdigest()}
    return parse(VideoFeatureSpec, fields), graph


def _encoder(name: str, size: int, export: ExportEncoder) -> tuple[str, bytes]:
    """An .onnx file as it is, or a pretrained model as a graph. That is made once, and kept in the user's cache."""
    if name.endswith(".onnx"):
        return Path(name).name, Path(name).read_bytes()
    kept = Settings.load().cache_dir.expanduser() / "frame-encoders" / f"{quote(name, safe='')}-{size}.onnx"
    # A folder's weights may have changed.
    if Path(name).is_dir() or not kept.is_file():
        write_file(kept, export(name, size))
    return name, kept.read_bytes()


def agrees_with(spec: VideoFeatureSpec, options: FeatureOptions, rate: float | None) -> bool:
    """Whether nothing that a caller has asked for speaks against features that are there already."""
    name = options.encoder and (Path(options.encoder).name if options.encoder.endswith(".onnx") else options.encoder)
    sees = "appearance" if not spec.motion else "both" if spec.encoder else "motion"
    pairs = (name, spec.encoder), (options.size, spec.size), (rate, spec.rate), (options.see, sees)
    return all(asked in (None, present) for asked, present in pairs)

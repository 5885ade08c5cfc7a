"""Uploaded features, kept in a folder under an id made from their content and time grid."""

import hashlib
import json
import re
import threading
from dataclasses import asdict
from pathlib import Path

from cachetools import LRUCache, cached

from plr.core.arrays import as_features
from plr.core.errors import NotFoundError, some
from plr.core.files import write_file
from plr.core.grid import TimeGrid
from plr.engine.pipeline import Encoded
from plr.engine.refiner import Refiner
from plr.formats.features import open_npy, parse_npy
from plr.schemas import StoredFeatures


class FeatureStore:
    """Holds `<id>.npy` as uploaded and `<id>.json`, its grid. Recent videos stay encoded in memory."""

    def __init__(self, root: Path, refiner: Refiner, cache_bytes: int) -> None:
        self._folder, self._refiner = root / "features", refiner
        latents: LRUCache[object, Encoded] = LRUCache(cache_bytes, getsizeof=lambda video: video.latent.nbytes)
        self._encode = cached(latents, condition=threading.Condition())(self._encode_file)

    def put(self, data: bytes | bytearray, rate: float | None, offset: float | None) -> StoredFeatures:
        grid = self._refiner.grid(rate, offset)
        rows, width = as_features(parse_npy(data, self._refiner.info.width)).shape
        described = json.dumps(asdict(grid)).encode()
        digest = hashlib.sha256(described)
        digest.update(data)
        features_id = digest.hexdigest()[:32]
        # The grid is written last, and its file is what makes an id exist.
        write_file(self._folder / f"{features_id}.npy", data)
        write_file(self._grid_file(features_id), described)
        return StoredFeatures(features_id=features_id, rows=rows, width=width, **asdict(grid))

    def encoded(self, features_id: str, rate: float | None, offset: float | None) -> Encoded:
        path = self._grid_file(features_id)
        try:
            grid = TimeGrid(**json.loads(path.read_bytes())).overridden(rate, offset)
            return self._encode(path.with_suffix(".npy"), grid)
        except FileNotFoundError:
            raise _unknown(features_id) from None

    def delete(self, features_id: str) -> None:
        path = self._grid_file(features_id)
        try:
            path.unlink()
        except FileNotFoundError:
            raise _unknown(features_id) from None
        path.with_suffix(".npy").unlink(missing_ok=True)

    def _grid_file(self, features_id: str) -> Path:
        if not re.fullmatch("[0-9a-f]{32}", features_id):
            raise _unknown(features_id)
        return self._folder / f"{features_id}.json"

    def _encode_file(self, path: Path, grid: TimeGrid) -> Encoded:
        return self._refiner.encode(open_npy(path), rate=grid.rate, offset=grid.offset)


def _unknown(features_id: str) -> NotFoundError:
    return NotFoundError(f"there is no features_id {some([features_id])}; upload the array with POST /features")

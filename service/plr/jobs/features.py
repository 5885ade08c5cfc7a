"""Uploaded features, kept under an id made from their content and time grid."""

import re
import threading
from contextlib import suppress
from dataclasses import asdict
from typing import IO

from cachetools import LRUCache, cached

from plr.core.arrays import check_values
from plr.core.errors import NotFoundError, some
from plr.core.grid import TimeGrid
from plr.engine.pipeline import Encoded
from plr.engine.refiner import Refiner
from plr.formats.features import features_id_of, map_npy
from plr.jobs.blobs import Blobs
from plr.schemas import StoredFeatures, as_json


class FeatureStore:
    """Holds `<id>.npy` as uploaded and `<id>.json`, its shape and grid. Recent videos stay encoded in memory."""

    def __init__(self, blobs: Blobs, refiner: Refiner, cache_bytes: int) -> None:
        self._blobs, self._refiner = blobs, refiner
        latents: LRUCache[object, Encoded] = LRUCache(cache_bytes, getsizeof=lambda video: video.latent.nbytes)
        self._encode = cached(latents, condition=threading.Condition())(self._encode_file)

    def put(self, file: IO[bytes], rate: float | None, offset: float | None) -> StoredFeatures:
        grid = self._refiner.grid(rate, offset)
        array = map_npy(file, self._refiner.info.width)
        check_values(array)
        features_id = features_id_of(file, grid)
        stored = StoredFeatures(features_id=features_id, rows=len(array), width=array.shape[1], **asdict(grid))
        # The description is written last, and is what makes an id exist.
        self._blobs.write(_key(features_id, "npy"), file)
        self._blobs.write(_key(features_id, "json"), as_json(stored))
        return stored

    def describe(self, features_id: str) -> StoredFeatures:
        # A power cut can leave an empty description, and uploading again is then the cure too.
        with suppress(FileNotFoundError, ValueError):
            return StoredFeatures.model_validate_json(self._blobs.read(_key(features_id, "json")))
        raise _unknown(features_id)

    def encoded(self, features_id: str, rate: float | None, offset: float | None) -> Encoded:
        stored = self.describe(features_id)
        try:
            return self._encode(features_id, TimeGrid(stored.rate, stored.offset).overridden(rate, offset))
        except FileNotFoundError:
            raise _unknown(features_id) from None

    def delete(self, features_id: str) -> None:
        self.describe(features_id)
        for suffix in ("json", "npy"):
            self._blobs.delete([_key(features_id, suffix)])

    def _encode_file(self, features_id: str, grid: TimeGrid) -> Encoded:
        with self._blobs.open(_key(features_id, "npy")) as file:
            return self._refiner.encode(map_npy(file), rate=grid.rate, offset=grid.offset)


def _key(features_id: str, suffix: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", features_id):
        raise _unknown(features_id)
    return f"features/{features_id}.{suffix}"


def _unknown(features_id: str) -> NotFoundError:
    return NotFoundError(f"there is no features_id {some([features_id])}; upload the array with POST /features")

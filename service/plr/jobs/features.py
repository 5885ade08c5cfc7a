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
from plr.engine.manifest import CHUNK_ROWS
from plr.engine.pipeline import Encoded
from plr.engine.refiner import Refiner
from plr.formats.features import features_id_of, map_npy
from plr.jobs.blobs import Blobs
from plr.schemas import StoredFeatures, as_json

# A video that is only partly encoded keeps its file open, so it counts as at least this share of the cache.
_OPEN_FILE_SHARE = 1 / 128


class FeatureStore:
    """Holds `<id>.npy` as uploaded and `<id>.json`, its shape and grid. Recent videos stay encoded in memory."""

    def __init__(self, blobs: Blobs, refiner: Refiner, cache_bytes: int) -> None:
        def size(video: Encoded) -> float:
            return max(video.latent.nbytes, 0 if video.latent.complete else _OPEN_FILE_SHARE * cache_bytes)

        self._blobs, self._refiner, self._guard = blobs, refiner, threading.Condition()
        self._latents: LRUCache[tuple[str, TimeGrid], Encoded] = LRUCache(cache_bytes, getsizeof=size)
        self._cached = cached(self._latents, lambda *key: key, condition=self._guard)(self._encode)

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
        return _describe(self._blobs, features_id)

    def encoded(self, features_id: str, rate: float | None, offset: float | None) -> Encoded:
        return self._cached(features_id, _grid(self._blobs, features_id, rate, offset))

    def delete(self, features_id: str) -> None:
        self.describe(features_id)
        for suffix in ("json", "npy"):
            self._blobs.delete([_key(features_id, suffix)])
        with self._guard:
            for key in [key for key in self._latents if key[0] == features_id]:
                del self._latents[key]

    def _encode(self, features_id: str, grid: TimeGrid) -> Encoded:
        """A short video whole, as more requests are likely to follow; a long one as they need it."""
        video = _open(self._blobs, self._refiner, features_id, grid)
        if len(video.latent) <= CHUNK_ROWS:
            video.latent.whole()
        return video


def open_stored(blobs: Blobs, refiner: Refiner, features_id: str, rate: float | None, offset: float | None) -> Encoded:
    """For one use."""
    return _open(blobs, refiner, features_id, _grid(blobs, features_id, rate, offset))


def _describe(blobs: Blobs, features_id: str) -> StoredFeatures:
    # A power cut can leave an empty description, and uploading again is then the cure too.
    with suppress(FileNotFoundError, ValueError):
        return StoredFeatures.model_validate_json(blobs.read(_key(features_id, "json")))
    raise _unknown(features_id)


def _grid(blobs: Blobs, features_id: str, rate: float | None, offset: float | None) -> TimeGrid:
    stored = _describe(blobs, features_id)
    return TimeGrid(stored.rate, stored.offset).overridden(rate, offset)


def _open(blobs: Blobs, refiner: Refiner, features_id: str, grid: TimeGrid) -> Encoded:
    with suppress(FileNotFoundError), blobs.open(_key(features_id, "npy")) as file:
        return refiner.open(map_npy(file), rate=grid.rate, offset=grid.offset)
    raise _unknown(features_id)


def _key(features_id: str, suffix: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", features_id):
        raise _unknown(features_id)
    return f"features/{features_id}.{suffix}"


def _unknown(features_id: str) -> NotFoundError:
    return NotFoundError(f"there is no features_id {some([features_id])}; upload the array with POST /features")

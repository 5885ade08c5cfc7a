"""Uploaded features, kept under an id made from their content and time grid."""

import hashlib
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from io import BytesIO
from typing import IO

from cachetools import LRUCache, cached

from plr.core.arrays import check_layout, check_values
from plr.core.errors import NotFoundError, quoted
from plr.core.grid import TimeGrid
from plr.engine.manifest import CHUNK_ROWS
from plr.engine.pipeline import Encoded
from plr.engine.refiner import Refiner
from plr.inputs.npy import features_id_of, map_npy, to_npy
from plr.inputs.video.extractor import Extractor, video_grid, video_spec_of
from plr.schemas.base import as_json
from plr.schemas.replies import StoredFeatures
from plr.store.blobs import Blobs, is_id
from plr.store.videos import VideoStore

# A video that is only partly encoded keeps its file open, so it counts as at least this share of the cache.
_OPEN_FILE_SHARE = 1 / 128


class FeatureStore:
    """Holds `<id>.npy` as uploaded and `<id>.json`, its shape and grid. Recent videos stay encoded in memory.

    A stored video's id stands for its features. Those are extracted on first use, and kept beside it.
    """

    def __init__(self, blobs: Blobs, refiner: Refiner, cache_bytes: int) -> None:
        def size(video: Encoded) -> float:
            return max(video.nbytes, 0 if video.latent.complete else _OPEN_FILE_SHARE * cache_bytes)

        self.refiner, self.videos = refiner, VideoStore(blobs)
        self._blobs, self._guard = blobs, threading.Condition()
        self._latents: LRUCache[tuple[str, TimeGrid], Encoded] = LRUCache(cache_bytes, getsizeof=size)
        self._cached = cached(self._latents, lambda *key: key, condition=self._guard)(self._encode)

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor.of(self.refiner.bundle, self.refiner.compute)

    def put(self, file: IO[bytes], rate: float | None, offset: float | None) -> StoredFeatures:
        """Of a signal, its features are kept."""
        array, grid = self.refiner.features_of(given := map_npy(file), rate, offset)
        check_layout(array.shape, array.dtype, self.refiner.info.width)
        check_values(array)
        if array.shape != given.shape:
            file = BytesIO(to_npy(array))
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

    def encoded(self, features_id: str, rate: float | None = None, offset: float | None = None) -> Encoded:
        return self._cached(*self._place(features_id, rate, offset))

    def opened(self, features_id: str, rate: float | None, offset: float | None) -> Encoded:
        """For one use."""
        return self._open(*self._place(features_id, rate, offset))

    def is_extracted(self, video_id: str) -> bool:
        return self._blobs.exists(self._extracted(video_id))

    def delete(self, features_id: str) -> None:
        if self.videos.find(features_id):
            self.videos.delete(features_id)
        else:
            self.describe(features_id)
            self._blobs.delete([_key(features_id, "json")])
            self._blobs.delete([_key(features_id, "npy")])
        with self._guard:
            for key in [key for key in self._latents if features_id in key[0]]:
                del self._latents[key]

    def _place(self, features_id: str, rate: float | None, offset: float | None) -> tuple[str, TimeGrid]:
        """The array's key in the store, and its grid."""
        try:
            stored = self.describe(features_id)
        except NotFoundError:
            if not self.videos.find(features_id):
                raise
            return self._extracted(features_id), video_grid(self.refiner.bundle, rate, offset)
        return _key(features_id, "npy"), TimeGrid(stored.rate, stored.offset).overridden(rate, offset)

    def _extracted(self, video_id: str) -> str:
        recipe = hashlib.sha256(as_json(video_spec_of(self.refiner.bundle))).hexdigest()[:16]
        return f"videos/{video_id}/{recipe}.npy"

    def _open(self, key: str, grid: TimeGrid) -> Encoded:
        kind, name, *_ = key.removesuffix(".npy").split("/")
        with suppress(FileNotFoundError):
            if kind == "videos" and not self._blobs.exists(key):
                with self.videos.open(name) as video:
                    self._blobs.write(key, to_npy(self.extractor.extract(video)))
            with self._blobs.open(key) as file:
                return self.refiner.open(map_npy(file), rate=grid.rate, offset=grid.offset)
        raise _unknown(name)

    def _encode(self, key: str, grid: TimeGrid) -> Encoded:
        """A short video whole, as more requests are likely to follow; a long one as they need it."""
        video = self._open(key, grid)
        if len(video.latent) <= CHUNK_ROWS:
            video.latent.whole()
        return video


def _key(features_id: str, suffix: str) -> str:
    if not is_id(features_id):
        raise _unknown(features_id)
    return f"features/{features_id}.{suffix}"


def _unknown(features_id: str) -> NotFoundError:
    return NotFoundError(f"there is no features_id {quoted([features_id])}; upload the array with POST /features")

"""Uploads, kept as they came under an id made from their content, so that each model makes its own features.

features/ID.npy, features/ID.json    an array, and its description
ROUTE/ID/file, ROUTE/ID/about        any other kind, such as videos
ROUTE/ID/HASH.npy                    the features that plr made of it, for each way of making them
changing/ROUTE.ID.N                  an upload or a deletion is under way
"""

import hashlib
import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from cachetools import LRUCache, cached

from plr.core.errors import NotFoundError, quoted
from plr.engine.manifest import CHUNK_ROWS
from plr.engine.model import Model
from plr.engine.untrained import Opened
from plr.inputs.kinds import KINDS, ArrayRecording
from plr.inputs.recording import MadeBy, Recording
from plr.schemas.base import as_json
from plr.schemas.inputs import GridOptions, InputOptions, StoredRecording
from plr.store.blobs import Blobs, is_id

# A recording that is only partly encoded keeps its file open, so it counts as at least this share of the cache.
_OPEN_FILE_SHARE = 1 / 128
# A change that has not ended after this long was cut off.
_ABANDONED = timedelta(hours=1)


class _Description(StoredRecording):
    # What the uploader said about a source that is not features yet.
    options: InputOptions | None = None
    # How the model that took an array of features makes its own.
    made_by: MadeBy | None = None


class _Stored(NamedTuple):
    kind: type[Recording]
    source: str
    description: _Description


class Recordings:
    """Recently used ones stay encoded in memory."""

    def __init__(self, blobs: Blobs, cache_bytes: int = 0) -> None:
        def size(video: Opened) -> float:
            return max(video.nbytes, 0 if video.latent.complete else _OPEN_FILE_SHARE * cache_bytes)

        def key(stored: _Stored, options: InputOptions, model: Model) -> tuple[str, str, Model]:
            return stored.source, options.model_dump_json() + stored.description.model_dump_json(), model

        self._blobs, self._guard = blobs, threading.Condition()
        self._encoded: LRUCache[tuple[str, str, Model], Opened] = LRUCache(cache_bytes, getsizeof=size)
        self._cached = cached(self._encoded, key, condition=self._guard)(self._encode)

    def put(self, recording: Recording, model: Model) -> StoredRecording:
        """Refuses one that this model cannot use. `recording.source` is an open file."""
        facts, wanted = recording.describe(model.input), model.input
        settled = recording.settled(wanted)
        known = {"options": settled.options} if recording.is_raw(wanted) else {"made_by": settled.made_by}
        description = _Description.model_validate(facts | known | {"features_id": settled.content_id()})
        source, about = _keys(type(recording), description.features_id)
        with self._changing(type(recording), description.features_id):
            self._blobs.write(source, recording.source)
            self._blobs.write(about, as_json(description))
        return StoredRecording(**dict(description))

    def describe(self, features_id: str, kind: type[Recording]) -> StoredRecording:
        return StoredRecording(**dict(self._find(features_id, kind).description))

    def find(self, features_id: str, kind: type[Recording]) -> StoredRecording | None:
        with suppress(NotFoundError):
            return self.describe(features_id, kind)
        return None

    def source(self, features_id: str, kind: type[Recording]) -> AbstractContextManager[IO[bytes]]:
        return self._blobs.open(self._find(features_id, kind).source)

    def has_features(self, features_id: str, model: Model) -> bool:
        """Whether a costly recording's are made already."""
        return self._blobs.exists(_features_key(self._find(features_id), model))

    def opened(self, features_id: str, model: Model, given: GridOptions | None = None, reuse: bool = True) -> Opened:
        """A grid that is `given` replaces the upload's. With `reuse`, more requests are likely to follow."""
        stored = self._find(features_id)
        description = stored.description
        options = description.options or InputOptions(rate=description.rate, offset=description.offset)
        names = given.given() if given else []
        # An upload of samples is answered with the grid of their features, and sending that back changes nothing.
        echoed = description.options and all(getattr(given, name) == vars(description).get(name) for name in names)
        if names and not echoed:
            earlier = options.model_dump() if names == ["offset"] else {"field": options.field}
            options = InputOptions(**earlier | {name: getattr(given, name) for name in names})
        try:
            return (self._cached if reuse else self._open)(stored, options, model)
        except FileNotFoundError:
            raise _unknown(features_id) from None

    def delete(self, features_id: str) -> None:
        """With all the features that were made from it."""
        stored = self._find(features_id)
        with self._changing(stored.kind, features_id):
            self._remove(stored.kind, features_id)
        with self._guard:
            for cached_key in [each for each in self._encoded if each[0] == stored.source]:
                del self._encoded[cached_key]

    def remove_abandoned(self) -> None:
        """What a process left that was killed in the middle of an upload or a deletion."""
        for entry in self._blobs.files("changing"):
            if datetime.now(UTC) - entry.written > _ABANDONED:
                route, features_id, *_ = entry.name.split(".")
                self._remove_if_partial(next(kind for kind in KINDS if kind.route == route), features_id)
                self._blobs.delete([f"changing/{entry.name}"])

    @contextmanager
    def _changing(self, kind: type[Recording], features_id: str) -> Iterator[None]:
        mark = f"changing/{kind.route}.{features_id}.{secrets.token_hex(4)}"
        # A full disk must not stand in the way of freeing it.
        with suppress(OSError):
            self._blobs.write(mark, b"", durable=False)
        try:
            yield
        except OSError:
            self._remove_if_partial(kind, features_id)
            raise
        finally:
            self._blobs.delete([mark])

    def _remove_if_partial(self, kind: type[Recording], features_id: str) -> None:
        if not self.find(features_id, kind):
            self._remove(kind, features_id)

    def _remove(self, kind: type[Recording], features_id: str) -> None:
        for key in reversed(_keys(kind, features_id)):
            self._blobs.delete([key])
        self._blobs.delete_folder(f"{kind.route}/{features_id}")

    def _find(self, features_id: str, only: type[Recording] | None = None) -> _Stored:
        """It takes both files, so a deletion that races an upload leaves all of a recording or none."""
        for kind in ([only] if only else KINDS) if is_id(features_id) else ():
            source, about = _keys(kind, features_id)
            # A power cut can leave an empty description, and uploading again is then the cure too.
            with suppress(FileNotFoundError, ValueError):
                if kind.route and self._blobs.exists(source):
                    return _Stored(kind, source, _Description.model_validate_json(self._blobs.read(about)))
        raise _unknown(features_id)

    def _open(self, stored: _Stored, options: InputOptions, model: Model) -> Opened:
        recording, key = stored.kind(None, options, made_by=stored.description.made_by), stored.source
        stored.kind.refuse_unused(options.given())
        # The features that plr makes are kept, if they lie on the model's own grid.
        as_uploaded = options == stored.description.options and options.offset is None
        if grid := model.input.video_spec().grid if stored.kind.costly else as_uploaded and model.input.grid:
            if not self._blobs.exists(key := _features_key(stored, model)):
                with self._blobs.open(stored.source) as file, TemporaryFile() as made:
                    replace(recording, source=file).write_features(model.input, made)
                    self._blobs.write(key, made)
            recording = ArrayRecording(None).on_grid(grid)
        with self._blobs.open(key) as file:
            return model.opened(replace(recording, source=file))

    def _encode(self, stored: _Stored, options: InputOptions, model: Model) -> Opened:
        """A short one whole; a long one as requests need it."""
        if len((video := self._open(stored, options, model)).latent) <= CHUNK_ROWS:
            video.latent.whole()
        return video


def _keys(kind: type[Recording], features_id: str) -> tuple[str, str]:
    """Of the source and of its description."""
    if kind is ArrayRecording:
        return f"features/{features_id}.npy", f"features/{features_id}.json"
    return f"{kind.route}/{features_id}/file", f"{kind.route}/{features_id}/about"


def _features_key(stored: _Stored, model: Model) -> str:
    spec = stored.kind.feature_spec(model.input)
    return f"{stored.kind.route}/{stored.description.features_id}/{hashlib.sha256(as_json(spec)).hexdigest()[:16]}.npy"


def _unknown(features_id: str) -> NotFoundError:
    return NotFoundError(f"there is no features_id {quoted([features_id])}; upload it with POST /features or /videos")

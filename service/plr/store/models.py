"""The models of a server or a worker: the one that it serves, and those that the store keeps for their jobs."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from plr.engine.bundle import MANIFEST, Bundle
from plr.engine.model import Model
from plr.store.blobs import Blobs


class Models:
    """A request or a job takes `current` once and ends on it, so assigning another model swaps them safely."""

    def __init__(self, blobs: Blobs, current: Model) -> None:
        self._blobs, self.current = blobs, current
        self._loaded = lru_cache(maxsize=2)(self._load)

    def keep(self, model: Model) -> str:
        """Put a copy in the store, for any worker to load -> its checksum, which is empty for no model"""
        if model.bundle is None:
            return ""
        checksum = model.bundle.manifest.checksum
        if not self._blobs.exists(f"models/{checksum}/{MANIFEST}"):
            for name, content in model.bundle.files().items():
                self._blobs.write(f"models/{checksum}/{name}", content)
        return checksum

    def with_checksum(self, checksum: str) -> Model:
        current = self.current
        return current if current.bundle and checksum == current.bundle.manifest.checksum else self._loaded(checksum)

    def _load(self, checksum: str) -> Model:
        if not checksum:
            return Model(None, self.current.compute)
        with TemporaryDirectory() as scratch:
            for entry in self._blobs.files(folder := f"models/{checksum}"):
                (Path(scratch) / Path(entry.name).name).write_bytes(self._blobs.read(f"{folder}/{entry.name}"))
            # CUDA graphs cannot be recorded while requests are using the GPU.
            return Model(Bundle.read(Path(scratch)), replace(self.current.compute, cuda_graphs=False))

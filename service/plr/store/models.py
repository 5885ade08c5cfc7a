"""The store keeps a copy of each job's model, so that a job ends on the model that it began with."""

from pathlib import Path
from tempfile import TemporaryDirectory

from plr.engine.bundle import MANIFEST, Bundle
from plr.store.blobs import Blobs


def keep_model(blobs: Blobs, bundle: Bundle) -> None:
    folder = f"models/{bundle.manifest.checksum}"
    if not blobs.exists(f"{folder}/{MANIFEST}"):
        for name, content in bundle.files().items():
            blobs.write(f"{folder}/{name}", content)


def kept_model(blobs: Blobs, checksum: str) -> Bundle:
    with TemporaryDirectory() as scratch:
        for entry in blobs.files(f"models/{checksum}"):
            (Path(scratch) / Path(entry.name).name).write_bytes(blobs.read(f"models/{checksum}/{entry.name}"))
        return Bundle.read(Path(scratch))

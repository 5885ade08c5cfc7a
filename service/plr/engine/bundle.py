"""A model bundle on disk: `manifest.json` and the ONNX graphs that it names."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plr.core.errors import BundleError, InputError, TooNewError
from plr.core.files import write_file
from plr.engine.manifest import FORMAT_VERSION, Manifest, ModelSpec
from plr.schemas.base import as_json, parse

MANIFEST = "manifest.json"
_REPAIR = "copy the bundle again, or make a new one with plr export"


def _checksum(fields: dict[str, Any]) -> str:
    """Of the values as stored, so that neither their layout in the file nor a newer schema changes it."""
    others = {name: value for name, value in fields.items() if name != "checksum"}
    return hashlib.sha256(json.dumps(others, sort_keys=True).encode()).hexdigest()


def refuse_newer(where: Path | str, fields: object, newest: int) -> None:
    """Comes before validation, which would call a newer format's fields damage."""
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > newest:
        raise TooNewError(
            f"{where} has format version {version}, newer than the {newest} that this plr reads; upgrade plr"
        )


def read_manifest(folder: Path) -> Manifest:
    try:
        content = (folder / MANIFEST).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise BundleError(
            f"{folder} is not a model bundle, as it has no {MANIFEST}; give the --out folder of plr train"
        ) from None
    try:
        fields = json.loads(content)
        refuse_newer(folder, fields, FORMAT_VERSION)
        manifest = parse(Manifest, content)
        if manifest.checksum != _checksum(fields):
            raise InputError("it was changed after export")
        return manifest
    except ValueError as error:
        raise BundleError(f"{folder / MANIFEST} is damaged ({error}); {_REPAIR}") from None


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    graphs: dict[str, bytes]

    @classmethod
    def of(cls, spec: ModelSpec, graphs: dict[str, bytes]) -> "Bundle":
        hashes = {graph: hashlib.sha256(content).hexdigest() for graph, content in graphs.items()}
        fields = spec.model_dump(mode="json") | {"format_version": FORMAT_VERSION, "graphs": hashes}
        return cls(Manifest.model_validate(fields | {"checksum": _checksum(fields)}), graphs)

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        manifest = read_manifest(folder)

        def content(graph: str) -> bytes:
            path = folder / manifest.file_name(graph)
            if not path.is_file():
                raise BundleError(f"the bundle is damaged: {path} is missing; {_REPAIR}")
            if hashlib.sha256(found := path.read_bytes()).hexdigest() != manifest.graphs[graph]:
                raise BundleError(f"the bundle is damaged: {path} does not match its hash; {_REPAIR}")
            return found

        with ThreadPoolExecutor() as pool:
            return cls(manifest, dict(zip(manifest.graphs, pool.map(content, manifest.graphs), strict=True)))

    def files(self) -> dict[str, bytes]:
        """In the order to write them: the manifest is last."""
        graphs = {self.manifest.file_name(graph): content for graph, content in self.graphs.items()}
        # The checksum is of the fields that were stored, so a newer schema's defaults must not join them.
        return graphs | {MANIFEST: as_json(self.manifest, exclude_unset=True)}

    def write(self, folder: Path) -> None:
        """In place of any model there, so that `folder` holds one whole model at every moment. Other files stay."""
        check_destination(folder)
        files, earlier = self.files(), set()
        with suppress(BundleError):
            manifest = read_manifest(folder)
            earlier = {manifest.file_name(graph) for graph in manifest.graphs}
        for name, content in files.items():
            write_file(folder / name, content)
        for name in earlier - files.keys():
            (folder / name).unlink(missing_ok=True)


def bundle_files(folder: Path) -> list[Path]:
    """With the runs that it was made from."""
    return [folder / MANIFEST, *folder.glob("*.onnx"), *folder.glob("runs/*/*")]


def check_destination(folder: Path) -> None:
    """Refuse a place where writing a bundle would overwrite something else."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --out a folder for the model")
    if (folder / MANIFEST).exists() and not any(folder.glob("encoder-*.onnx")):
        raise InputError(f"{folder} holds a {MANIFEST} that is not a plr model's; give --out another folder")

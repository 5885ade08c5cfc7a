"""A training run on disk: `run.json` says what it is, and one file holds all its tensors."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, PositiveInt
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from plr.core.errors import BundleError, some
from plr.core.files import replacing
from plr.engine.manifest import ModelSpec
from plr.schemas import parse
from plr_train.options import Options

FORMAT_VERSION = 1
_RECORD, _CHECKPOINT = "run.json", "checkpoint.safetensors"


class Record(BaseModel):
    format_version: PositiveInt
    options: Options
    spec: ModelSpec
    steps: PositiveInt
    data_digest: str


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record

    @classmethod
    def under(cls, parent: Path, record: Record) -> "Run":
        """Named by data and options: the same command resumes it, and no other can overwrite it."""
        content = record.model_dump_json(indent=2) + "\n"
        folder = parent / hashlib.sha256(content.encode()).hexdigest()[:12]
        with replacing(folder / _RECORD) as scratch:
            scratch.write_text(content, encoding="utf-8")
        return cls(folder, record)

    @classmethod
    def find(cls, folder: Path) -> "Run":
        """Open a run, given its folder, the folder of runs, or the model that they lie in."""
        found = [path for depth in ("", "*/", "runs/*/") for path in sorted(folder.glob(depth + _RECORD))]
        if not found:
            raise BundleError(f"{folder} holds no training run; give the run folder that plr train named")
        if len(found) > 1:
            raise BundleError(f"{folder} holds several runs; give one of {some(str(p.parent) for p in found)}")
        content = found[0].read_bytes()
        try:
            if (version := json.loads(content)["format_version"]) > FORMAT_VERSION:
                raise BundleError(f"{found[0]} has format version {version}, newer than this plr reads; upgrade plr")
            return cls(found[0].parent, parse(Record, content))
        except (ValueError, KeyError, TypeError) as error:
            raise BundleError(f"{found[0]} is damaged ({error}); run plr train again to restore it") from None

    def save(self, state: dict[str, Tensor]) -> None:
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}
        with replacing(self.folder / _CHECKPOINT) as scratch:
            save_file(tensors, scratch, {"sha256": _digest(tensors)})

    def load(self) -> dict[str, Tensor] | None:
        """The last checkpoint, if there is one."""
        path = self.folder / _CHECKPOINT
        if not path.exists():
            return None
        damaged = BundleError(f"{path} is damaged; restore it from a copy, or delete it to train from the start")
        try:
            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
                if file.metadata() != {"sha256": _digest(tensors)}:
                    raise damaged
        except SafetensorError:
            raise damaged from None
        return tensors


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].numpy().data)
    return digest.hexdigest()

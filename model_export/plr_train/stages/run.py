"""A training run on disk: `run.json` says what it is, each stage has a checkpoint, and `result.json` ends it."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, PositiveInt
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from plr.core.errors import BundleError, quoted
from plr.core.files import replacing, write_file
from plr.engine.bundle import refuse_newer
from plr.engine.manifest import ModelSpec
from plr.schemas.base import as_json, parse
from plr_train.options import FirstStage, Options

FORMAT_VERSION = 1
_RECORD, _RESULT, _FRAMES = "run.json", "result.json", "frames.onnx"


class Record(BaseModel):
    format_version: PositiveInt
    plr_version: str
    options: Options
    spec: ModelSpec
    folds: PositiveInt
    # Digests of the labelled videos and of the others.
    data: str
    unlabelled_data: str

    @property
    def last_stage(self) -> str:
        """The stage whose detector is exported."""
        return "student" if self.spec.unlabelled_ids or self.options.student_steps else "detector"

    @property
    def first_stage(self) -> tuple[object, ...]:
        """Runs that agree in this have the same detector and edge model before any student."""
        return self.plr_version, self.data, self.options.model_dump(include=set(FirstStage.model_fields))


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record

    @classmethod
    def under(cls, parent: Path, record: Record) -> "Run":
        """Named by data, options and plr's version: the same command resumes it, and no other can overwrite it."""
        content = as_json(record)
        folder = parent / hashlib.sha256(content).hexdigest()[:12]
        write_file(folder / _RECORD, content)
        return cls(folder, record)

    @classmethod
    def find(cls, folder: Path) -> "Run":
        """Open a run, given its folder, the folder of runs, or the model that they lie in."""
        found = [path for depth in ("", "*/", "runs/*/") for path in sorted(folder.glob(depth + _RECORD))]
        if not found:
            raise BundleError(f"{folder} holds no training run; give the run folder that plr train named")
        if len(found) > 1:
            raise BundleError(f"{folder} holds several runs; give one of {quoted(str(p.parent) for p in found)}")
        content = found[0].read_bytes()
        try:
            refuse_newer(found[0], json.loads(content), FORMAT_VERSION)
            return cls(found[0].parent, parse(Record, content))
        except ValueError as error:
            raise BundleError(f"{found[0]} is damaged ({error}); run plr train again to restore it") from None

    @property
    def finished(self) -> bool:
        stages = [self.record.last_stage, *(["edges"] if self.record.options.refiner == "edges" else [])]
        return (self.folder / _RESULT).exists() and all(self._checkpoint(stage).exists() for stage in stages)

    def unfinish(self) -> None:
        (self.folder / _RESULT).unlink(missing_ok=True)

    def finish(self, spec: ModelSpec) -> None:
        write_file(self.folder / _RESULT, as_json(spec))
        for served_its_turn in self.folder.glob("detector-without-*.safetensors"):
            served_its_turn.unlink()

    def result(self) -> ModelSpec:
        """The calibrated model's description."""
        if not self.finished:
            raise BundleError(f"the run in {self.folder} has not finished; its plr train command resumes it")
        try:
            return parse(ModelSpec, (self.folder / _RESULT).read_bytes())
        except ValueError as error:
            raise BundleError(f"{self.folder / _RESULT} is damaged ({error}); delete it and train again") from None

    def keep_frame_encoder(self, source: Path) -> None:
        """A bundle takes videos by itself, and can be exported when the features have gone."""
        write_file(self.folder / _FRAMES, self.frame_encoder(source)["frames"])

    def frame_encoder(self, path: Path | None = None) -> dict[str, bytes]:
        """As a bundle's graph, if the model has one."""
        if (video_spec := self.record.spec.video_spec) is None:
            return {}
        path = path or self.folder / _FRAMES
        if not path.is_file() or hashlib.sha256(graph := path.read_bytes()).hexdigest() != video_spec.graph:
            raise BundleError(f"{path} is missing or damaged; restore it, or extract and train again")
        return {"frames": graph}

    def share_first_stage(self) -> None:
        """Start from the checkpoints of a finished run beside this one that had the same first stage."""
        for path in sorted(self.folder.parent.glob(f"*/{_RESULT}")):
            # Whatever is wrong with that run is no reason to stop this one.
            with suppress(BundleError, OSError):
                other = Run.find(path.parent)
                for stage in ("detector", "edges") if other.record.first_stage == self.record.first_stage else ():
                    if not self._checkpoint(stage).exists() and (state := other.load(stage)):
                        self.save(stage, state)

    def save(self, stage: str, state: dict[str, Tensor]) -> None:
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}
        with replacing(self._checkpoint(stage)) as scratch:
            save_file(tensors, scratch, {"sha256": _digest(tensors)})

    def load(self, stage: str) -> dict[str, Tensor] | None:
        """A stage's last checkpoint, if there is one."""
        path = self._checkpoint(stage)
        if not path.exists():
            return None
        damaged = BundleError(f"{path} is damaged; restore it from a copy, or delete it to train that stage again")
        try:
            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
                if file.metadata() != {"sha256": _digest(tensors)}:
                    raise damaged
        except SafetensorError:
            raise damaged from None
        return tensors

    def _checkpoint(self, stage: str) -> Path:
        return self.folder / f"{stage}.safetensors"


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].numpy().data)
    return digest.hexdigest()

"""A training run on disk: `run.json` says what it is, each stage has a checkpoint, and `result.json` ends it."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, PositiveInt
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from plr.core.errors import BundleError, quoted
from plr.core.files import replacing, write_file
from plr.engine.bundle import MANIFEST, read_manifest, refuse_newer
from plr.engine.manifest import ModelSpec
from plr.schemas.base import as_json, parse
from plr_train.model import Learner
from plr_train.options import FirstStage, Options
from plr_train.refiner.edges import EdgeModel

FORMAT_VERSION = 1
# The edge model once it has also learnt from pseudo-labels. A run without any has only the stage "edges".
STUDENT_EDGES = "student-edges"
_CONFIG, _RESULT, _FRAMES = "run.json", "result.json", "frames.onnx"
# What checkpoints of this format version call some of their tensors.
_STORED_NAMES = {"feature_sketch": "look", "class_sketch": "mix", "cue_nets": "window_nets", "evidence_scale": "trust"}


class RunConfig(BaseModel):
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

    def new_edge_model(self, learner: Learner) -> EdgeModel | None:
        """Untrained. The paper's refiner has none."""
        sizes = learner.encoder.width, len(self.spec.classes), self.folds
        return EdgeModel(*sizes) if self.options.refiner == "edges" else None

    @property
    def first_stage(self) -> tuple[object, ...]:
        """Runs that agree in this have the same detector and edge model before any student."""
        # The blend of a video's features also depends on the unlabelled videos.
        others = self.spec.video_spec and self.spec.video_spec.motion and self.unlabelled_data
        return self.plr_version, self.data, others, self.options.model_dump(include=set(FirstStage.model_fields))


@dataclass(frozen=True)
class Run:
    folder: Path
    config: RunConfig

    @classmethod
    def open(cls, runs: Path, config: RunConfig) -> "Run":
        """Data, options and plr's version decide the folder: the same command resumes it; no other overwrites it."""
        content, fields = as_json(config), config.model_dump()
        # By content and not by name, which changes with the order of the fields.
        same = (run.folder for run in cls._readable(runs.glob(f"*/{_CONFIG}")) if run.config.model_dump() == fields)
        folder = next(same, runs / hashlib.sha256(content).hexdigest()[:12])
        write_file(folder / _CONFIG, content)
        return cls(folder, config)

    @classmethod
    def find(cls, folder: Path, *, as_exported: bool = False) -> "Run":
        """Open a run, given its folder, the folder of runs, or their model: `as_exported`, the one that made it."""
        found = [path for depth in ("", "*/", "runs/*/") for path in sorted(folder.glob(depth + _CONFIG))]
        if as_exported and (folder / MANIFEST).exists():
            spec = read_manifest(folder).model_dump(include=set(ModelSpec.model_fields))
            finished = (run for run in cls._readable(found) if run.finished)
            found = [run.folder / _CONFIG for run in finished if run.result().model_dump() == spec]
        if not found:
            raise BundleError(f"{folder} holds no training run; give the run folder that plr train named")
        if len(found) > 1:
            raise BundleError(f"{folder} holds several runs; give one of {quoted(str(p.parent) for p in found)}")
        return cls._read(found[0])

    @classmethod
    def _read(cls, path: Path) -> "Run":
        content = path.read_bytes()
        try:
            refuse_newer(path, json.loads(content), FORMAT_VERSION)
            return cls(path.parent, parse(RunConfig, content))
        except ValueError as error:
            raise BundleError(f"{path} is damaged ({error}); run plr train again to restore it") from None

    @classmethod
    def _readable(cls, paths: Iterable[Path]) -> Iterator["Run"]:
        """Whatever is wrong with another run is no reason to stop this one."""
        for path in sorted(paths):
            with suppress(BundleError, OSError):
                yield cls._read(path)

    @property
    def finished(self) -> bool:
        stages = [self.config.last_stage, *(["edges"] if self.config.options.refiner == "edges" else [])]
        return (self.folder / _RESULT).exists() and all(self._checkpoint(stage).exists() for stage in stages)

    def unfinish(self) -> None:
        (self.folder / _RESULT).unlink(missing_ok=True)

    def finish(self, spec: ModelSpec) -> None:
        write_file(self.folder / _RESULT, as_json(spec))
        for holdout_detector in self.folder.glob("detector-without-*.safetensors"):
            holdout_detector.unlink()

    def result(self) -> ModelSpec:
        """The calibrated model's description."""
        if not self.finished:
            raise BundleError(f"the run in {self.folder} has not finished; its plr train command resumes it")
        try:
            return parse(ModelSpec, (self.folder / _RESULT).read_bytes())
        except ValueError as error:
            raise BundleError(f"{self.folder / _RESULT} is damaged ({error}); delete it and train again") from None

    def keep_frame_encoder(self, graph: bytes) -> None:
        """A bundle takes videos by itself, and can be exported when the features have gone."""
        write_file(self.folder / _FRAMES, graph)

    def frame_encoder(self) -> dict[str, bytes]:
        """As a bundle's graph, if the model has one."""
        if (video_spec := self.config.spec.video_spec) is None or not video_spec.graph:
            return {}
        path = self.folder / _FRAMES
        if not path.is_file() or hashlib.sha256(graph := path.read_bytes()).hexdigest() != video_spec.graph:
            raise BundleError(f"{path} is missing or damaged; restore it, or extract and train again")
        return {"frames": graph}

    def share_first_stage(self) -> None:
        """Start from the checkpoints of a finished run beside this one that had the same first stage."""
        for other in self._readable(self.folder.parent.glob(f"*/{_CONFIG}")):
            if other.finished and other.config.first_stage == self.config.first_stage:
                for stage in ("families", "detector", "edges"):
                    with suppress(BundleError, OSError):
                        if not self._checkpoint(stage).exists() and (state := other.load(stage)):
                            self.save(stage, state)

    def save(self, stage: str, state: dict[str, Tensor]) -> None:
        tensors = _renamed({name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}, _STORED_NAMES)
        with replacing(self._checkpoint(stage)) as scratch:
            save_file(tensors, scratch, {"sha256": _digest(tensors)})

    def load(self, stage: str) -> dict[str, Tensor]:
        """A stage's last checkpoint, which is empty if there is none."""
        path = self._checkpoint(stage)
        if not path.exists():
            return {}
        damaged = BundleError(f"{path} is damaged; restore it from a copy, or delete it to train that stage again")
        try:
            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
                if file.metadata() != {"sha256": _digest(tensors)}:
                    raise damaged
        except SafetensorError:
            raise damaged from None
        return _renamed(tensors, {stored: name for name, stored in _STORED_NAMES.items()})

    def _checkpoint(self, stage: str) -> Path:
        return self.folder / f"{stage}.safetensors"


def load_parts(run: Run) -> tuple[Learner, EdgeModel | None]:
    """A finished run's networks, on the CPU. The detector's weights are their moving average."""
    config, spec = run.config, run.result()
    weights = part_of(run.load(config.last_stage), "average")
    projection = weights["encoder.projection"].numpy() if "encoder.projection" in weights else None
    learner = Learner(spec.width, len(spec.classes), config.options, spec.signal_spec, projection)
    edges = config.new_edge_model(learner)
    try:
        learner.load_state_dict(weights)
        if edges:
            edges.load_state_dict(part_of(run.load(STUDENT_EDGES) or run.load("edges"), "edges"))
    except RuntimeError:
        raise BundleError(f"the checkpoints in {run.folder} do not fit its run.json; train again") from None
    return learner, edges


def part_of(state: dict[str, Tensor], part: str) -> dict[str, Tensor]:
    prefix = f"{part}."
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def _renamed(state: dict[str, Tensor], names: dict[str, str]) -> dict[str, Tensor]:
    return {".".join(names.get(part, part) for part in key.split(".")): value for key, value in state.items()}


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].numpy().data)
    return digest.hexdigest()

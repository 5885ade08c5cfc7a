"""A training run -> an ONNX bundle that has been checked against torch."""

import logging
from pathlib import Path

from plr.core.errors import BundleError
from plr.engine.bundle import Bundle, staging
from plr.engine.manifest import ModelSpec
from plr.engine.onnx_network import OnnxNetwork
from plr.settings import Compute
from plr_train.export.graphs import export_graphs
from plr_train.export.parity import check_parity, check_rounding
from plr_train.model import Learner, Model, TorchNetwork
from plr_train.precision import other_precisions
from plr_train.refiner.edges import EdgeModel
from plr_train.stages.run import Run
from plr_train.stages.trainer import part_of

log = logging.getLogger(__name__)


def load_parts(run: Run) -> tuple[Learner, EdgeModel | None]:
    """A finished run's networks, on the CPU. The detector's weights are their moving average."""
    record = run.record
    sizes = record.spec.width, len(record.spec.classes)
    learner = Learner(*sizes, record.options, record.spec.signal_spec)
    edges = None if record.options.refiner == "paper" else EdgeModel(*sizes, record.folds)
    try:
        learner.load_state_dict(part_of(run.load(record.last_stage) or {}, "average"))
        if edges:
            edges.load_state_dict(part_of(run.load("edges") or {}, "edges"))
    except RuntimeError:
        raise BundleError(f"the checkpoints in {run.folder} do not fit its run.json; train again") from None
    return learner, edges


def bundle_of(model: Model, spec: ModelSpec, **more: bytes) -> Bundle:
    return Bundle.of(spec, export_graphs(model, spec, *other_precisions(model.options)) | more)


def export_run(run: Run, out: Path) -> None:
    spec = run.result()
    learner, edges = load_parts(run)
    model = Model(learner, edges)
    moments = learner.encoder.mean.numpy(), learner.encoder.std.numpy()
    with staging(out) as stage:
        bundle_of(model, spec, **run.frame_encoder()).write(stage)
        bundle = Bundle.read(stage)
        exported = OnnxNetwork(bundle, Compute(precision="float32"))
        difference = check_parity(TorchNetwork(model), exported, spec, *moments)
        for precision in other_precisions(run.record.options):
            check_rounding(exported, OnnxNetwork(bundle, Compute(precision=precision)), spec, *moments)
    log.info("Wrote the model to %s; its ONNX graphs match torch to %.0e.", out, difference)

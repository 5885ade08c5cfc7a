"""A training run -> an ONNX bundle that has been checked against torch."""

import logging
from pathlib import Path

from plr.core.errors import BundleError
from plr.engine.bundle import MANIFEST, Bundle, read_manifest, staging
from plr.engine.manifest import graph_name
from plr.engine.onnx_network import OnnxNetwork
from plr.settings import Compute
from plr_train.export.graphs import export_graphs, other_precisions
from plr_train.export.parity import check_parity, check_rounding
from plr_train.model import Learner, Model
from plr_train.refiner.edges import EdgeModel
from plr_train.stages.run import Run, part_of

log = logging.getLogger(__name__)


def load_parts(run: Run) -> tuple[Learner, EdgeModel | None]:
    """A finished run's networks, on the CPU. The detector's weights are their moving average."""
    config = run.config
    learner = Learner(config.spec.width, len(config.spec.classes), config.options, config.spec.signal_spec)
    edges = config.new_edge_model()
    try:
        learner.load_state_dict(part_of(run.load(config.last_stage) or {}, "average"))
        if edges:
            edges.load_state_dict(part_of(run.load("edges") or {}, "edges"))
    except RuntimeError:
        raise BundleError(f"the checkpoints in {run.folder} do not fit its run.json; train again") from None
    return learner, edges


def load_weights(run_folder_or_model: str | Path) -> Model:
    """A finished run's torch networks, on the CPU and in evaluation mode. For a model, those that it was made from."""
    folder = Path(run_folder_or_model)
    run = Run.find(folder, exported_as=read_manifest(folder) if (folder / MANIFEST).exists() else None)
    run.result()  # refuses a run that has not finished
    return Model(*load_parts(run))


def export_run(run: Run, out: Path) -> None:
    spec, model = run.result(), Model(*load_parts(run))
    with staging(out) as stage:
        Bundle.of(spec, export_graphs(model, spec) | run.frame_encoder()).write(stage)
        bundle = Bundle.read(stage)
        difference = check_parity(model, OnnxNetwork(bundle, Compute(), plain=True), spec)
        if graph_name("encoder", "winograd") in bundle.graphs:
            check_parity(model, OnnxNetwork(bundle, Compute()), spec)
        for precision in other_precisions(model):
            check_rounding(model, OnnxNetwork(bundle, Compute(precision=precision)), spec)
    log.info("Wrote the model to %s; its ONNX graphs match torch to %.0e.", out, difference)

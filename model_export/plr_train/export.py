"""A training run -> an ONNX bundle that has been checked against torch."""

import logging
from pathlib import Path

from plr.core.errors import BundleError
from plr.engine.bundle import Bundle, staging
from plr.engine.onnx_network import OnnxNetwork
from plr_train.graphs import export_graphs
from plr_train.models.model import Model, TorchNetwork
from plr_train.parity import check_parity
from plr_train.training.run import Run
from plr_train.training.trainer import part_of

log = logging.getLogger(__name__)


def load_model(run: Run) -> Model:
    """The moving average of a run's weights, on the CPU and ready to infer."""
    if (state := run.load()) is None:
        raise BundleError(f"{run.folder} has no checkpoint yet; run its plr train command again")
    if (step := int(state["step"])) < run.record.steps:
        log.warning("This run stopped at step %d of %d; its plr train command resumes it.", step, run.record.steps)
    model = Model(run.record.spec.width, len(run.record.spec.classes), run.record.options)
    try:
        model.load_state_dict(part_of(state, "average"))
    except RuntimeError:
        raise BundleError(f"the checkpoint in {run.folder} does not fit its run.json; train again") from None
    return model.eval().requires_grad_(False)


def export_run(run: Run, out: Path) -> None:
    model, spec = load_model(run), run.record.spec
    log.info("Exporting to ONNX.")
    with staging(out) as stage:
        Bundle.of(spec, export_graphs(model, spec)).write(stage)
        exported = OnnxNetwork(Bundle.read(stage), "cpu")
        moments = model.encoder.mean.numpy(), model.encoder.std.numpy()
        difference = check_parity(TorchNetwork(model), exported, spec, *moments)
    log.info("Wrote the model to %s; it matches torch to %.0e.", out, difference)

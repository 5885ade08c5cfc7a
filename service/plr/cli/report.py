"""Saying what training measured, and what follows from it."""

import logging

from plr.cli.terminal import print_table
from plr.engine.manifest import ModelSpec

log = logging.getLogger(__name__)


def print_report(spec: ModelSpec) -> None:
    if (report := spec.report) is None:
        return
    if report.edges:
        print(f"\nRefining {report.segments} held-out segments:")
        named = ((f"{c.error:.0%} error" if c.error else "exact labels", c) for c in report.edges)
        print_table(
            ["", "tIoU before", "after", "better", "worse"],
            [[n, f"{c.tiou_before:.3f}", f"{c.tiou_after:.3f}", f"{c.better:.0%}", f"{c.worse:.0%}"] for n, c in named],
        )
    if confidence := report.confidence:
        figures = {
            "calibration error": confidence.calibration_error,
            "on kept detections": confidence.calibration_error_kept,
            "AUROC": confidence.auroc,
        }
        print("Confidence:", ", ".join(f"{name} {value:.3f}" for name, value in figures.items() if value is not None))
        print(f"Detection: F1 {confidence.detection_f1:.2f}; default threshold {spec.calibration.min_confidence}.")
    else:
        log.warning("Confidence is not calibrated: that takes held-out videos whose classes other videos also show.")
    if records := report.records:
        print(f"Records: F1 {records.micro_f1:.2f}, matched IoU {records.matched_iou:.2f}.")
    if not report.moves_edges:
        log.warning(
            "On held-out videos the features gave no reliable evidence on edges, so this model moves nothing; "
            "label more videos, or check the features and their rate."
        )

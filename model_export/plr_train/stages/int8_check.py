"""Whether int8 harms a model, measured on labelled videos that its stand-ins have not trained on."""

from collections.abc import Sequence

import numpy as np

from plr.core.annotations import Annotations, Segment, Video
from plr.core.arrays import FloatArray, IntArray
from plr.core.segments import tiou
from plr.engine.bundle import Bundle
from plr.engine.manifest import ModelSpec
from plr.engine.onnx_network import OnnxNetwork
from plr.engine.pipeline import Pipeline
from plr.metrics.detection import score_detections
from plr.metrics.refinement import roughen
from plr.schemas.models import Int8Report
from plr.schemas.tasks import DEFAULT_TOLERANCE
from plr.settings import Compute, Precision
from plr_train.data.video import LabelledVideo
from plr_train.export.graphs import export_graphs
from plr_train.model import Model

MOST_MAP_LOSS, MOST_TIOU_LOSS = 0.3, 0.003
# On fewer, a pass would say too little.
FEWEST_SEGMENTS = 30
_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_COMPARED: tuple[Precision, ...] = ("float32", "int8")


def _video(spans: FloatArray, labels: IntArray, scores: FloatArray) -> Video:
    columns = zip(spans.tolist(), labels.tolist(), scores.tolist(), strict=True)
    return Video([Segment(start, end, str(label), score) for (start, end), label, score in columns])


def check_int8(held_out: Sequence[tuple[Model, Sequence[LabelledVideo]]], spec: ModelSpec) -> Int8Report | None:
    """Each model is exported and run on its videos, as the service would run it."""
    truth: Annotations = {}
    found: dict[Precision, Annotations] = {precision: {} for precision in _COMPARED}
    overlaps: dict[Precision, list[float]] = {precision: [] for precision in _COMPARED}
    rng, evidence_scale = np.random.default_rng(0), spec.calibration.evidence_scale
    for model, videos in held_out:
        bundle = Bundle.of(spec, export_graphs(model, spec, "int8"))
        pipelines = {each: Pipeline(OnnxNetwork(bundle, Compute(precision=each)), spec) for each in _COMPARED}
        for video in videos:
            name, spans = str(len(truth)), spec.grid.to_seconds(video.spans)
            truth[name] = _video(spans, video.labels, np.ones(len(spans)))
            rough = roughen(spans, rng.normal(0, DEFAULT_TOLERANCE, spans.shape), spec.grid.extent(video.rows))
            for precision, pipeline in pipelines.items():
                encoded = pipeline.encode(video.read(), spec.grid)
                moved = pipeline.find(encoded, evidence_scale)
                found[precision][name] = _video(
                    moved.spans, moved.labels, spec.calibration.detected(moved.confidence_logits)
                )
                # Without labels, so that a class that int8 changes counts too.
                refined = pipeline.move(encoded, rough, np.full(len(rough), -1), DEFAULT_TOLERANCE, evidence_scale)
                overlaps[precision] += tiou(refined.spans, spans).tolist()
    if not (segments := len(overlaps["int8"])):
        return None
    exact, rounded = (100 * score_detections(truth, found[each], _THRESHOLDS).average_map for each in _COMPARED)
    map_loss, tiou_loss = exact - rounded, float(np.mean(overlaps["float32"]) - np.mean(overlaps["int8"]))
    passed = segments >= FEWEST_SEGMENTS and map_loss < MOST_MAP_LOSS and tiou_loss < MOST_TIOU_LOSS
    return Int8Report(segments=segments, map_loss=map_loss, tiou_loss=tiou_loss, passed=passed)

"""The peer's generic record decoder, loaded from its checkout and given our posteriors."""

import importlib.util
import sys
from itertools import product

import numpy as np

from plr.core.annotations import Segment, Video
from plr.metrics.scores import score_records
from plr.timeline.smoothing import fuse

MODULE = "experiments/public_temporal_record_layer_checks/temporal_record_layer_common.py"
# Its own two grids, with 5 s for the window.
PATHS = {
    "smooth_width": (1, 3, 5, 7),
    "median_width": (1, 3, 5),
    "self_prob": (0.35, 0.5, 0.65, 0.8, 0.9, 0.97),
    "min_run": (1, 2, 3, 5),
}
TIDYING = {
    "merge_gap_s": (0, 1, 5, 10),
    "min_segment_s": (0, 5, 7.5, 10),
    "conf_threshold": (0, 0.15, 0.25, 0.35, 0.45, 0.55),
}


def grid(choices):
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


class PublishedDecoder:
    def __init__(self, checkout):
        spec = importlib.util.spec_from_file_location("published", checkout / MODULE)
        self.module = sys.modules["published"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)

    def runs(self, evidence, settings):
        values, steps = fuse(evidence.scales(), "lbsa")
        states, smoothed = self.module.decode_trl(values, settings)
        centres, classes = steps.to_seconds(np.arange(len(values))), np.arange(values.shape[1])
        return self.module.states_to_segments(states, centres, evidence.extent[1], classes, smoothed), smoothed

    def decode(self, evidence, settings, runs=None):
        kept = self.module.postprocess_segments(*(runs or self.runs(evidence, settings)), settings)
        return [Segment(s["start"], s["end"], evidence.classes[s["label"] - 1]) for s in kept if s["label"]]

    def tuned(self, recordings):
        """As its authors tune it: the best 40 paths are crossed with the second grid."""
        truth = {index: Video(recording.truth) for index, recording in enumerate(recordings)}

        def merit(trial):
            settings, runs = trial
            found = {i: Video(self.decode(recordings[i].evidence, settings, own)) for i, own in enumerate(runs)}
            counts = score_records(truth, found).total
            return counts.f1, counts.matched_iou

        paths = [(path, [self.runs(r.evidence, path) for r in recordings]) for path in grid(PATHS)]
        best = sorted(paths, key=merit)[-40:]
        return max(((path | tidying, runs) for path, runs in best for tidying in grid(TIDYING)), key=merit)[0]

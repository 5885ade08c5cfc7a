"""The networks that judge labels. Each recording gets those that have not trained on it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from plr.core.progress import show_progress
from plr.engine.pipeline import Encoded, Pipeline
from plr.refining.rough import Rough
from plr.settings import Settings
from plr_train.cleaning.reading import Reading
from plr_train.cleaning.timelines import Timeline
from plr_train.data.dataset import Dataset
from plr_train.data.videos import LabelledVideo, class_counts, without
from plr_train.model import Learner, Model, TorchNetwork
from plr_train.options import Options
from plr_train.stages.edge_calibration import choose_evidence_scale
from plr_train.stages.edge_fit import train_edge_model
from plr_train.stages.families import weigh_families
from plr_train.stages.held_out import hold_out
from plr_train.stages.loop import plan_run, torch_device
from plr_train.stages.trainer import Training

# Each panel has folds of its own, so that no verdict rests on a single network.
_PANELS = 2
# Rough labels can show whether the evidence is worth anything, but are too blurred to choose its scale.
_EVIDENCE_SCALE = 0.65


class Judges:
    """Edge models with a member for each fold. They need no detector, so their `Learner` only normalises."""

    def __init__(self, dataset: Dataset, options: Options, runs: Path) -> None:
        """Trains them, or goes on from the checkpoints in `runs`."""
        self._pipelines: dict[str, list[Pipeline]] = {video.name: [] for video in dataset.videos}
        # For each class, the fewest of its segments that any network has learnt from.
        self.support = np.full(len(dataset.classes), np.inf)
        device, scale = torch_device(Settings.load().device), None
        for panel in range(_PANELS):
            own = options.model_copy(update={"seed": options.seed + panel})
            # Another order gives other folds.
            order = np.random.default_rng(own.seed).permutation(len(dataset.videos)).tolist()
            dataset = replace(dataset, videos=[dataset.videos[index] for index in order])
            run, folds = plan_run(dataset, own, runs)
            training = Training(run, dataset, folds, device, show_progress)
            if not panel:
                dataset = (training := weigh_families(training)[0]).dataset
            torch.manual_seed(own.seed)
            learner, spec = Learner.for_dataset(dataset, own).to(device), run.config.spec
            edges = run.config.new_edge_model(learner)
            assert edges
            members = train_edge_model(training, f"learning-{panel + 1}-of-{_PANELS}", edges, learner.encoder)
            models, self._edges = [Model(learner, member) for member in members.values()], edges
            if scale is None:
                held = [item for index, model in enumerate(models) for item in hold_out(model, spec, folds, index)]
                scale = _EVIDENCE_SCALE * (choose_evidence_scale(held, only_usual=True) > 0)
            spec = spec.model_copy(
                update={"calibration": spec.calibration.model_copy(update={"evidence_scale": scale})}
            )
            for index, (model, fold) in enumerate(zip(models, folds, strict=True)):
                pipeline = Pipeline(TorchNetwork(model), spec)
                seen = class_counts(without(folds, index), len(self.support))
                self.support = np.minimum(self.support, seen.sum(axis=0))
                for video in fold:
                    self._pipelines[video.name].append(pipeline)

    def read(self, video: LabelledVideo) -> Reading:
        latents = (encoded.latent.whole()[None, :, -self._edges.width :] for encoded in self._encoded(video))
        each = [self._edges.unpack(torch.from_numpy(latent)) for latent in latents]
        by_class = torch.cat([evidence.by_class for evidence in each]).mean(dim=0)
        return Reading(by_class.numpy(), each[0].feature_sketch[0].numpy(), video.grid)

    def rough(self, video: LabelledVideo, timeline: Timeline) -> Rough:
        """The curves have to lie around the same places, so all panels read the windows that the first chose."""
        first, *others = self._encoded(video)
        rough = first.pipeline.rough(first, *timeline)
        if rough.evidence.scale is None:
            return rough
        curves = [other.pipeline.curves(other, rough.evidence.windows, rough.labels) for other in others]
        return replace(
            rough, evidence=rough.evidence._replace(curves=np.mean([rough.evidence.curves, *curves], axis=0))
        )

    def _encoded(self, video: LabelledVideo) -> list[Encoded]:
        features = video.read()
        return [pipeline.open(features, video.grid) for pipeline in self._pipelines[video.name]]

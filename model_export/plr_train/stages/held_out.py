"""Labelled videos that a model has not trained on, and detectors like the final one that are trained without them.

Each fold is run through the service's own pipeline, by networks that were trained without it. The detector among them
may have learnt from pseudo-labels, whose teacher did see the fold.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.segments import class_overlaps
from plr.engine.manifest import ModelSpec
from plr.engine.pipeline import Encoded, Pipeline
from plr.refining.candidates import Moved
from plr.timeline.decoders import learn_class_priors
from plr_train.data.dataset import Dataset
from plr_train.data.videos import Folds, class_counts, segment_count, with_known_classes, without
from plr_train.model import Learner, Model, TorchNetwork
from plr_train.refiner.edges import EdgeModel
from plr_train.stages.schedule import Schedule
from plr_train.stages.teacher import Teacher
from plr_train.stages.trainer import Trainer, Training

# At most this many are held out.
_VIDEOS_A_FOLD = 16
# Pseudo-labels for each given one.
_PLENTY = 3
# That show a typical segment's class.
_FEWEST_VIDEOS = 3
# No further detector is trained once this many segments are held out.
_ENOUGH_SEGMENTS = 100


@dataclass(frozen=True)
class HeldOut:
    """A video, encoded by networks that have not trained on it."""

    video: Encoded
    spans_s: FloatArray
    labels: IntArray

    def overlaps(self, moved: Moved) -> FloatArray:
        return class_overlaps(moved.spans, moved.labels, self.spans_s, self.labels)


def with_spec(held: Sequence[HeldOut], spec: ModelSpec) -> list[HeldOut]:
    """The same videos and networks, with what has been fitted since. Each keeps the class priors of the other folds."""

    def updated(video: Encoded) -> Encoded:
        policy = spec.policy.model_copy(update={"habits": video.pipeline.spec.policy.habits})
        return replace(video, pipeline=Pipeline(video.pipeline.network, spec.model_copy(update={"policy": policy})))

    return [replace(item, video=updated(item.video)) for item in held]


def hold_out(model: Model, spec: ModelSpec, folds: Folds, index: int) -> list[HeldOut]:
    """The videos of one fold."""
    priors = learn_class_priors(video.segments(spec.grid, spec.classes) for video in without(folds, index))
    pipeline = Pipeline(TorchNetwork(model), spec.model_copy(update={"policy": spec.policy.changed(habits=priors)}))
    return [
        HeldOut(pipeline.encode(video.read(), spec.grid), spec.grid.to_seconds(video.spans), video.labels)
        for video in folds[index][:: max(1, math.ceil(len(folds[index]) / _VIDEOS_A_FOLD))]
    ]


def hold_out_for_confidence(
    training: Training, teacher: Teacher, pseudo_labels: int, fold_edges: dict[int, EdgeModel]
) -> list[HeldOut]:
    """`teacher` is the final model. The final detector last learnt from that many `pseudo_labels`."""
    usable, held = with_known_classes(training.folds), list[HeldOut]()
    for group in _folds_to_leave_out(usable, teacher, pseudo_labels):
        if sum(len(item.labels) for item in held) < _ENOUGH_SEGMENTS:
            learner = _train_without(training, group, teacher, fold_edges.get(group[0]))
            for index in group:
                folds = [*training.folds[:index], usable[index], *training.folds[index + 1 :]]
                held += hold_out(Model(learner, fold_edges.get(index)), teacher.spec, folds, index)
    return held


def _folds_to_leave_out(folds: Folds, teacher: Teacher, pseudo_labels: int) -> list[list[int]]:
    """One list for each holdout detector."""
    options, sizes = teacher.options, [segment_count(fold) for fold in folds]
    fullest = sorted((index for index, size in enumerate(sizes) if size), key=lambda index: -sizes[index])
    # Where pseudo-labels far outnumber the given ones, they alone make as good a detector, and one serves all folds.
    plenty = pseudo_labels >= _PLENTY * segment_count(teacher.dataset.videos)
    if fullest and plenty and options.plsr_self_training and not _teacher_leaks_labels(teacher.dataset):
        return [list(range(len(folds)))][: options.calibration_folds]
    return [[index] for index in fullest[: options.calibration_folds]]


def _teacher_leaks_labels(dataset: Dataset) -> bool:
    """Whether classes rest on so few videos that the teacher's labels would give the held-out ones away."""
    counts = class_counts(dataset.videos, len(dataset.classes))
    return bool(np.average((counts > 0).sum(axis=0), weights=counts.sum(axis=0)) < _FEWEST_VIDEOS)


def _train_without(training: Training, group: list[int], final: Teacher, blind_edges: EdgeModel | None) -> Learner:
    """From scratch, without the labels of the folds in `group`. `blind_edges` has not seen them either."""
    videos = [video for index, fold in enumerate(training.folds) if index not in group for video in fold]
    dataset, options, device = replace(final.dataset, videos=videos), final.options, training.device
    name = f"detector-without-fold-{'-'.join(map(str, group))}"
    if not dataset.unlabelled:
        return training.fit(f"{name}-first", Trainer(dataset, Schedule.plan(dataset, options), device))
    if _teacher_leaks_labels(final.dataset):
        # Both stages at half their length, with a teacher of its own.
        options = options.model_copy(update={"rounds": 2})
        stages = Schedule.plan(dataset, options), Schedule.plan_student(dataset, options)
        first, second = (replace(stage, steps=math.ceil(stage.steps / 2)) for stage in stages)
        start = training.fit(f"{name}-first", Trainer(dataset, first, device))
        teacher = Teacher(dataset, options, final.spec, blind_edges)
        return training.fit(f"{name}-student", Trainer(dataset, second, device, teacher, start))
    options = options.model_copy(update={"rounds": 1, "awl": "off", "student_ramp": True})
    student = Schedule.plan_student(final.dataset, options)
    steps = max(student.steps, Schedule.plan(final.dataset, options).steps)
    schedule = replace(student, steps=steps, videos=len(videos), share=student.share if videos else 1.0)
    return training.fit(f"{name}-student", Trainer(dataset, schedule, device, replace(final, options=options)))

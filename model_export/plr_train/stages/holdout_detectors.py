"""Detectors that stand in for the final one, on labelled videos that it has seen and they have not."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from plr_train.data.dataset import Dataset
from plr_train.data.folds import Folds, segment_count
from plr_train.data.video import LabelledVideo, class_counts
from plr_train.model import Learner
from plr_train.refiner.edges import EdgeModel
from plr_train.stages.schedule import Schedule
from plr_train.stages.teacher import Teacher
from plr_train.stages.trainer import Trainer

# Pseudo-labels for each given one.
_PLENTY = 3
# That show a typical segment's class.
_FEWEST_VIDEOS = 3


def left_out(fair: Folds, final: Trainer) -> list[list[int]]:
    """The folds that each stand-in is to go without."""
    options, given = final.options, segment_count(final.dataset.videos)
    fullest = sorted((i for i, fold in enumerate(fair) if segment_count(fold)), key=lambda i: -segment_count(fair[i]))
    # Where pseudo-labels far outnumber the given ones, they alone make as good a detector, and one serves all folds.
    plenty = np.count_nonzero(final.pseudo_labels.weights) >= _PLENTY * given
    if fullest and plenty and options.plsr_self_training and not _gives_away(final.dataset):
        return [list(range(len(fair)))][: options.calibration_folds]
    return [[index] for index in fullest[: options.calibration_folds]]


def _gives_away(dataset: Dataset) -> bool:
    """Whether classes rest on so few videos that the teacher's labels would teach a stand-in its held-out ones."""
    counts = class_counts(dataset.videos, len(dataset.classes))
    return bool(np.average((counts > 0).sum(axis=0), weights=counts.sum(axis=0)) < _FEWEST_VIDEOS)


def train_stand_in(
    videos: Sequence[LabelledVideo],
    final: Teacher,
    blind_edges: EdgeModel | None,
    where: torch.device,
    train: Callable[[str, Trainer], Learner],
) -> Learner:
    """A detector like the final one, from scratch, to which only these videos' labels are given.

    `blind_edges` has not seen the others either. `train` takes a name for the checkpoint.
    """
    dataset, options = replace(final.dataset, videos=videos), final.options
    if not dataset.unlabelled:
        return train("first", Trainer(dataset, Schedule.plan(dataset, options), where))
    if _gives_away(final.dataset):
        # Both stages at half their length, with a teacher of its own.
        options = options.model_copy(update={"rounds": 2})
        stages = Schedule.plan(dataset, options), Schedule.plan_student(dataset, options)
        first, second = (replace(stage, steps=math.ceil(stage.steps / 2)) for stage in stages)
        start = train("first", Trainer(dataset, first, where))
        teacher = Teacher(dataset, options, final.spec, blind_edges)
        return train("student", Trainer(dataset, second, where, teacher, start))
    options = options.model_copy(update={"rounds": 1, "awl": "off", "student_ramp": True})
    student = Schedule.plan_student(final.dataset, options)
    steps = max(student.steps, Schedule.plan(final.dataset, options).steps)
    schedule = replace(student, steps=steps, videos=len(videos), share=student.share if videos else 1.0)
    return train("student", Trainer(dataset, schedule, where, replace(final, options=options)))

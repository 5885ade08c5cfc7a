"""Detectors that stand in for the final one, on labelled videos that it has seen and they have not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from plr_train.data.folds import Folds, segment_count
from plr_train.data.video import LabelledVideo
from plr_train.training.schedule import Schedule
from plr_train.training.teacher import Teacher
from plr_train.training.trainer import Trainer

# Pseudo-labels for each given one.
_PLENTY = 3


def left_out(fair: Folds, final: Trainer) -> list[list[int]]:
    """The folds that each stand-in is to go without."""
    options, given = final.options, segment_count(final.dataset.videos)
    fullest = sorted((i for i, fold in enumerate(fair) if segment_count(fold)), key=lambda i: -segment_count(fair[i]))
    # Where pseudo-labels far outnumber the given ones, they alone make as good a detector, and one serves all folds.
    if fullest and options.plsr_self_training and np.count_nonzero(final.pseudo_labels.weights) >= _PLENTY * given:
        return [list(range(len(fair)))][: options.calibration_folds]
    return [[index] for index in fullest[: options.calibration_folds]]


def stand_in(videos: Sequence[LabelledVideo], teacher: Teacher, where: torch.device) -> Trainer:
    """Trains a detector like the final one from scratch, on only these labelled videos and the final labels."""
    dataset = replace(teacher.dataset, videos=videos)
    if not dataset.unlabelled:
        return Trainer(dataset, Schedule.plan(dataset, teacher.options), where)
    options = teacher.options.model_copy(update={"rounds": 1, "awl": "off", "student_ramp": True})
    student = Schedule.plan_student(teacher.dataset, options)
    steps = max(student.steps, Schedule.plan(teacher.dataset, options).steps)
    schedule = replace(student, steps=steps, videos=len(videos), share=student.share if videos else 1.0)
    return Trainer(dataset, schedule, where, replace(teacher, options=options))

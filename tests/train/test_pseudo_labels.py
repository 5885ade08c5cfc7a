from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import TINY
from plr_train.data.videos import LabelledVideo
from plr_train.detectors.actionformer import ActionFormer, assign_targets
from plr_train.options import Options
from plr_train.refiner.plsr import draw_proposals
from plr_train.spans import Truth
from plr_train.stages.teacher import PseudoLabels, by_rank


def in_a_row(count):
    return 10.0 * np.arange(count)[:, None] + [0, 8]


def labelled(labels, spans=None):
    """A video of 1,000 rows."""
    return LabelledVideo("v", Path(), 1000, in_a_row(len(labels)) if spans is None else spans, np.array(labels))


def found(labels, logits, spans=None):
    count = len(labels)
    spans = in_a_row(count) if spans is None else np.array(spans, float)
    return PseudoLabels(np.zeros(count, int), spans, np.array(labels, int), np.array(logits, float), np.ones(count))


def test_the_best_are_learnt_the_next_ignored_and_the_rest_background():
    logits = np.linspace(-0.5, -2, 30)

    kept = by_rank(found([0] * 30, logits), 1000, [labelled([0] * 10)], 1)

    assert kept.logits.tolist() == logits[:12].tolist()
    assert kept.weights.tolist() == [1] * 7 + [0] * 5


@pytest.mark.parametrize(("logit", "learnt"), [(3, 30), (-6, 0)])
def test_a_sure_teacher_overrules_the_expected_number(logit, learnt):
    assert by_rank(found([0] * 30, [logit] * 30), 1000, [labelled([0] * 10)], 1).weights.sum() == learnt


@pytest.mark.parametrize(
    ("videos", "learnt"), [([[0, 1] * 5] * 10, range(3, 8)), ([[0] * 10] * 9 + [[1] * 10], range(3))]
)
def test_a_weak_class_is_lifted_only_if_most_videos_show_it(videos, learnt):
    detections = found([0] * 20 + [1] * 20, [*np.linspace(-0.1, -1, 20), *np.linspace(-1.2, -2, 20)])

    kept = by_rank(detections, 2000, [labelled(labels) for labels in videos], 2)

    assert kept.weights[kept.labels == 1].sum() in learnt


def test_sparse_footage_is_not_filled_up_to_the_labelled_videos_density():
    kept = by_rank(found([0] * 100, [-2.9] * 100), 100_000, [labelled([0] * 10)], 1)

    assert kept.weights.sum() < 12


def test_two_classes_share_a_stretch_only_where_the_given_labels_do():
    both = found([0, 1], [3, 2], [[0, 8], [0, 8]])

    apart = by_rank(both, 1000, [labelled([0, 1])], 2)
    together = by_rank(both, 1000, [labelled([0, 1], both.spans)], 2)

    assert (apart.labels.tolist(), together.labels.tolist()) == ([0], [0, 1])


@given(st.integers(0, 10_000), st.integers(0, 40))
def test_choosing_invents_nothing_and_keeps_videos_apart(seed, count):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 100, (count, 1))
    one = found(rng.integers(3, size=count), rng.normal(3, 0.3, count), np.hstack([starts, starts + 9]))
    twice = PseudoLabels._make(map(np.concatenate, zip(one, one._replace(videos=one.videos + 5), strict=True)))

    kept = by_rank(twice, 2000, [labelled([0, 1, 2])], 3)

    assert set(kept.logits) <= set(one.logits)
    assert sorted(kept.logits[kept.videos == 0]) == sorted(kept.logits[kept.videos == 5])
    assert bool(len(kept.logits)) == bool(count)


TRUTH = Truth(
    torch.tensor([[[40.0, 60.0], [120.0, 160.0]]]),
    torch.tensor([[1, 2]]),
    torch.ones(1, 2, dtype=torch.bool),
    torch.tensor([[0.5, 0.0]]),
)


def test_a_doubtful_span_is_neither_action_nor_background_to_the_detector():
    points = ActionFormer(3, Options(**TINY)).points(torch.zeros(1, 200, 16), torch.ones(1, 200, 1))

    classes, _, weights = (part[0] for part in assign_targets(points, TRUTH, 3))

    doubted, positive = (points.rows > 120) & (points.rows < 160), classes.any(dim=1)
    assert not classes[:, 2].any()
    assert weights[positive].unique().tolist() == [0.5]
    assert weights[doubted].unique().tolist() == [0]
    assert weights[~doubted & ~positive & (points.mask[0, :, 0] > 0)].unique().tolist() == [1]


def test_nor_does_the_refiner_learn_from_it():
    torch.manual_seed(0)

    proposals = draw_proposals(TRUTH, torch.tensor([200.0]), 3, 300)

    assert proposals.rough.labels.unique().tolist() == [1]
    assert proposals.weights[proposals.classes == 2].unique().tolist() == [0]
    assert proposals.weights[proposals.classes == 1].unique().tolist() == [0.5]

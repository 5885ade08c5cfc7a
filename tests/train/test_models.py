import math

import pytest
import torch

from helpers import TINY
from plr_train.detectors.actionformer import ActionFormer, assign_targets, focal_loss
from plr_train.layers import LocalAttention
from plr_train.model import Learner
from plr_train.options import Options
from plr_train.refiner.plsr import mean_entropy, vote
from plr_train.spans import Truth, diou_loss, sample


@pytest.mark.parametrize("rows", [1, 15, 16, 17, 50])
def test_block_attention_equals_banded_full_attention(rows):
    torch.manual_seed(0)
    attention, x = LocalAttention(8, heads=2, window=7, stride=1), torch.randn(2, rows, 8)
    query, key, value = (
        f(x).view(2, rows, 2, 4).transpose(1, 2) for f in (attention.query, attention.key, attention.value)
    )
    near = (torch.arange(rows)[:, None] - torch.arange(rows)).abs() <= 3

    mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, near)

    torch.testing.assert_close(attention(x, torch.ones(2, rows, 1)), attention.out(mixed.transpose(1, 2).flatten(2)))


def positives(spans, labels):
    points = ActionFormer(3, Options(**TINY)).points(torch.zeros(1, 200, 16), torch.ones(1, 200, 1))
    ones = torch.ones(1, len(labels))
    truth = Truth(torch.tensor([spans]), torch.tensor([labels]), ones.bool(), ones)
    classes, targets, _ = assign_targets(points, truth, 3)
    return {
        (int(points.strides[p]), int(points.rows[p])): (classes[0, p].tolist(), targets[0, p].tolist())
        for p in classes[0].amax(dim=1).nonzero()[:, 0]
    }


def test_an_action_goes_to_the_central_points_of_the_level_for_its_size():
    # Centre 50, half-length 10. Stride 4 takes further ends of 8 to 16; stride 8, of 16 to 32.
    assert list(positives([[40.0, 60.0]], [1])) == [(4, 48), (4, 52), (8, 56)]


def test_the_shortest_action_wins_and_equal_ones_share():
    found = positives([[39.0, 61.0], [40.0, 60.0], [40.0, 60.0]], [0, 1, 2])

    assert found[4, 48] == ([0, 1, 1], [40, 60])


def test_losses_by_hand():
    assert focal_loss(torch.zeros(2), torch.tensor([1.0, 0.0])).tolist() == pytest.approx(
        [0.25 * 0.25 * math.log(2), 0.75 * 0.25 * math.log(2)]
    )
    assert diou_loss(torch.tensor([0.0, 4]), torch.tensor([2.0, 6])).item() == pytest.approx(1 - 1 / 3 + (2 / 6) ** 2)


def test_sampling_interpolates_and_stops_at_the_real_end():
    values = torch.tensor([[[0.0], [10], [20], [99]]])

    assert sample(values, torch.tensor([[-5, 0.25, 1.5, 7]]), torch.tensor([3.0])).flatten().tolist() == [
        0,
        2.5,
        15,
        20,
    ]


def test_votes_are_weighted_by_confidence():
    spans = torch.tensor([[[[0.0, 10], [4, 14]]] * 2])

    assert vote(spans, torch.tensor([[[0.75, 0.25], [0, 0]]])).tolist() == [[[1, 11], [2, 12]]]


def test_mie_runs_from_certain_to_uniform_even_with_one_class():
    certain, uniform = [200.0, 0], [0.0, 0]

    assert mean_entropy(torch.tensor([[certain] * 2, [certain, uniform], [uniform] * 2])).tolist() == pytest.approx(
        [0, 0.5, 1]
    )


def test_the_thumos14_preset_has_actionformers_size():
    model = Learner(2048, 20, Options.preset("thumos14"))

    assert sum(p.numel() for part in (model.encoder, model.detector) for p in part.parameters()) == pytest.approx(
        29.25e6, rel=0.01
    )

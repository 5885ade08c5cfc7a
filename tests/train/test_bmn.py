import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import plr
from plr.core.annotations import in_subset, spans_of
from plr.core.segments import class_overlaps
from plr.engine.decode import decode, propose
from plr.formats.files import read_annotations
from plr.inputs.folder import RecordingFolder
from plr_train.data.dataset import load_dataset
from plr_train.data.synthetic import write_synthetic
from plr_train.data.videos import LabelledVideo
from plr_train.detectors.bmn import (
    Bmn,
    BoundaryMatching,
    balanced_loss,
    boundary_targets,
    candidates,
    map_targets,
    pool,
    regression_loss,
    sampling_weights,
)
from plr_train.export.bundle import export_run
from plr_train.model import Encoder, Learner, Model, TorchNetwork
from plr_train.options import PRESETS, Options
from plr_train.spans import Truth
from plr_train.stages.loop import train_run

WIDTH = 8


def tiny(cell_rows=1, durations=12):
    torch.manual_seed(0)
    sizes = {"width": WIDTH, "map_widths": (4, 4, 4), "cell_rows": cell_rows, "durations": durations}
    return Options.preset("small", detector="bmn", method="paper", **sizes)


def with_cells(preset, lengths):
    spans = np.column_stack([np.zeros(len(lengths)), lengths])
    videos = [LabelledVideo("a", Path(), 1000, spans, np.zeros(len(lengths), int))]
    return Bmn.settle_options(Options.preset(preset, detector="bmn"), SimpleNamespace(videos=videos))


def truth_of(*segments):
    """One video's (start, end, weight), and a slot of padding."""
    table = torch.tensor([[*segments, (0.0, 8.0, 0.0)]])
    real = torch.arange(len(segments) + 1)[None] < len(segments)
    return Truth(table[..., :2], torch.zeros_like(real, dtype=torch.int64), real, table[..., 2])


def video(rows):
    return torch.randn(1, rows, WIDTH), torch.ones(1, rows, 1)


def targets(truth, rows=30, cell_rows=1):
    maps = Bmn(1, tiny(cell_rows)).maps(*video(rows))
    on_edges = boundary_targets(maps.edges, maps.mask, truth, cell_rows)
    on_map = map_targets(maps.spans, maps.inside, truth, cell_rows)
    return [column[0] for column in (*on_edges, *on_map)]


def test_bins_spread_evenly_over_a_span_and_half_its_length_on_each_side():
    weights, offsets = sampling_weights(durations=8, bins=4)

    # Cells 0 to 7 cover -0.5 to 7.5, and with their context -4.5 to 11.5.
    assert (weights[7] @ offsets.float()).tolist() == pytest.approx([-2.5, 1.5, 5.5, 9.5], abs=1e-5)
    torch.testing.assert_close(weights.sum(dim=2), torch.ones(8, 4))


def test_matching_equals_sampling_32_bins_of_3_points_and_then_collapsing_them():
    torch.manual_seed(0)
    layer, x = BoundaryMatching(3, 2, durations=9, bins=32).requires_grad_(False), torch.randn(1, 11, 3)
    found = layer(x)[0]

    for first, cells in [(0, 1), (0, 9), (4, 5), (8, 3)]:
        at = first - 0.5 - cells / 2 + 2 * cells * (np.arange(96) + 0.5) / 96
        points = np.array([np.interp(at, np.arange(-1, 12), np.pad(lane, 1)) for lane in x[0].T.numpy()])
        expected = np.einsum("obc,cb->o", layer.collapse.weight.view(2, 32, 3), points.reshape(3, 32, 3).mean(axis=2))
        assert found[:, cells - 1, first].tolist() == pytest.approx(expected, abs=1e-4)


def test_a_part_full_cell_is_the_mean_of_its_real_rows():
    means, mask = pool(torch.arange(7.0).view(1, 7, 1), (torch.arange(7) < 5).float().view(1, 7, 1), 3)

    assert means.flatten().tolist() == pytest.approx([1, 3.5, 0])
    assert mask.flatten().tolist() == [1, 1, 0]


def test_targets_of_one_segment():
    boundary, _, overlaps, positive, weights = targets(truth_of((9.5, 17.5, 1)))

    assert boundary[:, 0].nonzero().flatten().tolist() == [9, 10, 11]
    assert boundary[:, 1].nonzero().flatten().tolist() == [16, 17, 18]
    assert positive.nonzero().tolist() == [[7, 10]]
    assert [overlaps[7, 10], overlaps[3, 10], overlaps[11, 0], overlaps[7, 18]] == pytest.approx([1, 1 / 2, 1 / 9, 0])
    assert weights[7].tolist() == [1] * 23 + [0] * 7


def test_a_segment_between_cells_still_has_a_positive():
    *_, overlaps, positive, _ = targets(truth_of((8.5, 14.5, 1)), cell_rows=4)

    assert positive.nonzero().tolist() == [[1, 2]]
    assert overlaps[1, 2] == 6 / 8


def test_a_weight_goes_to_what_its_segment_claims_and_a_doubtful_span_claims_without_teaching():
    # The doubtful copy of the first segment must take nothing from it.
    truth = truth_of((1.5, 5.5, 0), (1.5, 5.5, 0.5), (14.5, 22.5, 0))

    boundary, boundary_weights, _, positive, weights = targets(truth)

    assert boundary[:, 0].nonzero().flatten().tolist() == [1, 2, 3]
    assert boundary_weights[[2, 10, 15, 19, 27], 0].tolist() == [0.5, 1, 0, 0, 1]
    assert positive[3, 2]
    assert [weights[3, 2], weights[3, 8], weights[7, 15], weights[0, 18]] == [0.5, 1, 0, 0]


def test_positives_and_negatives_count_for_half_each():
    logits, positive = torch.tensor([0.0, -30, -30, -30, 30]), torch.tensor([True, False, False, False, False])

    for weight in (1.0, 0.25):
        loss = balanced_loss(logits, positive, torch.tensor([weight, 1, 1, 1, 0]))
        assert loss.item() == pytest.approx(weight * math.log(2) / 2)


def test_each_band_of_overlaps_counts_as_much_as_the_high_one():
    overlaps = torch.tensor([1.0, 0.5, 0.5, 0, 0, 0, 0, 0.9])

    loss = regression_loss(torch.full((8,), 0.1), overlaps, (torch.arange(8) < 7).float())

    assert loss.item() == pytest.approx((0.9**2 + 0.4**2 + 0.1**2) / 3)


def test_candidates_are_peaks_or_above_half_the_highest():
    chances = torch.tensor([0.1, 0.5, 0.8, 0.3, 0.1, 0.2, 0.1]).view(1, 7, 1)

    assert candidates(chances, radius=6).flatten().tolist() == pytest.approx([0, 0.5, 0.8, 0, 0, 0.2, 0])


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("segments", [[], [(-0.5, 29.5, 1)], [(0.0, 0.1, 1)], [(2.0, 9.0, 0)]])
def test_a_batch_without_positives_gives_finite_gradients(rows, segments):
    model = Bmn(1, tiny(durations=4))

    model.loss(*video(rows), truth_of(*segments)).backward()

    assert all(weights.grad.isfinite().all() for weights in model.parameters())


def test_a_video_that_is_all_doubtful_teaches_nothing():
    assert Bmn(1, tiny()).loss(*video(30), truth_of((-0.5, 29.5, 0))) == 0


@given(rows=st.integers(1, 50), cell_rows=st.integers(1, 4))
@torch.no_grad()
def test_padding_changes_neither_proposals_nor_loss(rows, cell_rows):
    options = tiny(cell_rows)
    # Seven features do not divide into four groups.
    encoder, model, features = Encoder(7, options), Bmn(1, options), torch.randn(2, 60, 7)
    mask, truth = torch.ones(2, 60, 1), truth_of((rows / 4, rows / 2, 1))
    mask[0, rows:] = 0

    def results(features, mask):
        latent = encoder(features, mask)
        spans, scores, _ = model(torch.cat([latent, features], dim=2), mask)
        kept = scores[0, :, 0] > 0
        return spans[0, kept], scores[0, kept], model.loss(latent[:1], mask[:1], truth)

    alone = results(features[:1, :rows], mask[:1, :rows])

    torch.testing.assert_close(results(features, mask), alone)
    assert ((alone[0] >= -0.5) & (alone[0] <= rows - 0.5)).all()


@pytest.mark.parametrize(("rows", "cell_rows"), [(1, 1), (512, 1), (513, 1), (1100, 1), (1537, 3), (3300, 3)])
def test_windows_give_what_the_whole_video_would(rows, cell_rows):
    options = tiny(cell_rows)
    network, decoding = TorchNetwork(Model(Learner(3, 2, options), None)), Bmn.decoding(options)
    latent = video(rows)[0][0].numpy()

    def table(spans, scores):
        return np.column_stack([spans, scores])[np.lexsort(spans.T)]

    spans, scores, _ = network.propose(latent)
    kept = scores[:, 0] > decoding.min_score
    windowed = propose(network, latent, decoding)

    np.testing.assert_allclose(table(*windowed), table(spans[kept], scores[kept]), atol=1e-4)
    assert windowed[0].max() > rows - 3 * cell_rows
    assert set(decode(*windowed, rows, decoding)[1]) == {-1}


@pytest.mark.parametrize(("lengths", "cell_rows"), [([6] * 9, 1), ([500] * 9, 11), ([90] * 99 + [600], 2)])
def test_cells_are_just_long_enough_for_nearly_all_segments(lengths, cell_rows):
    assert with_cells("small", lengths).cell_rows == cell_rows


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_has_a_bmn(preset):
    options = with_cells(preset, [10])

    spans, scores, _ = Bmn(1, options)(torch.randn(1, 2, options.width), torch.ones(1, 2, 1))

    assert spans[scores[..., 0] > 0].max() == 1.5


def test_a_trained_bundle_finds_and_names_the_actions(tmp_path):
    write_synthetic(tmp_path / "data", error=0.1)
    annotations, features = read_annotations(tmp_path / "data/annotations.json"), tmp_path / "data/features"
    dataset = load_dataset(in_subset(annotations, "train"), RecordingFolder(features))
    sizes = {"width": 32, "durations": 20, "crop_rows": 192, "steps": 200, "calibration_folds": 0}
    options = Options.preset("small", detector="bmn", method="paper", **sizes)

    export_run(train_run(dataset, options, tmp_path / "runs", "cpu", lambda *_: None), tmp_path / "model")
    refiner = plr.Refiner.load(tmp_path / "model", "cpu")
    # Behind two windows' worth of idle rows.
    idle_rows, true = 3200, annotations["test_00"].segments
    rows = np.pad(np.load(features / "test_00.npy"), ((idle_rows, 0), (0, 0)))
    found = [s for s in refiner.detect(rows).segments if s.start > idle_rows / 4 - 2][: 2 * len(true)]

    spans = np.array([(s.start, s.end) for s in found]) - idle_rows / 4
    overlaps = class_overlaps(spans, [s.label for s in found], spans_of(true), [s.label for s in true])
    assert (overlaps.max(axis=0) > 0.5).mean() >= 0.8
    assert all(s.end <= 0.25 for s in refiner.detect(rows[-1:], min_confidence=0).segments)

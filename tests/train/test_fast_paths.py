"""Each faster form against the plain one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from untrained import random_model

import plr
from helpers import TINY
from plr.core.errors import InputError, SetupError
from plr.engine.bundle import Bundle
from plr.engine.onnx_network import OnnxNetwork
from plr.formats.files import read_annotations
from plr.inputs.folder import RecordingFolder
from plr.schemas.models import Report
from plr.settings import Compute, Settings
from plr_train.data.dataset import load_dataset
from plr_train.export.bundle import check_rounding, export_graphs
from plr_train.layers import BranchScale
from plr_train.options import Options
from plr_train.stages.loop import model_spec
from plr_train.stages.schedule import Schedule
from plr_train.stages.trainer import Trainer

CPU = torch.device("cpu")
WIDE = {"width": 256, "windows": (9, 9), "crop_rows": 128}


@pytest.fixture(scope="module")
def dataset(synthetic):
    videos = read_annotations(synthetic.folder / "annotations.json")
    return load_dataset(dict(list(videos.items())[:3]), RecordingFolder(synthetic.features))


@pytest.fixture(scope="module")
def wide(dataset):
    options = Options(**WIDE)
    spec = model_spec(dataset, options)
    torch.manual_seed(0)
    model = random_model(spec, options)
    bundle = Bundle.of(spec, export_graphs(model, spec))
    return SimpleNamespace(model=model, spec=spec, bundle=bundle, exact=OnnxNetwork(bundle, Compute()))


@pytest.mark.parametrize(("precision", "error"), [("int8", 0.02), ("float16", 0.002)])
def test_fewer_bits_are_near_float32_and_coordinates_keep_theirs(wide, precision, error):
    rounded = OnnxNetwork(wide.bundle, Compute(precision=precision))
    latent = np.tile(wide.exact.encode(np.ones((1, 16), np.float32)), (2100, 1))

    assert 1e-6 < check_rounding(wide.model, rounded, wide.spec) < error
    # float16 would be a whole row out there.
    np.testing.assert_allclose(
        rounded.propose(latent).spans_rows[2050:2100], wide.exact.propose(latent).spans_rows[2050:2100], atol=0.1
    )


def test_a_wrong_graph_in_fewer_bits_is_caught(wide):
    def shifted(latent):
        found = wide.exact.propose(latent)
        return found._replace(spans_rows=found.spans_rows + 5)

    wrong = SimpleNamespace(encode=wide.exact.encode, propose=shifted)

    with pytest.raises(SetupError, match="in fewer bits"):
        check_rounding(wide.model, wrong, wide.spec)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_wide_models_rows_do_not_depend_on_those_encoded_with_them(wide, precision):
    refiner = plr.Refiner(wide.bundle, Compute(precision=precision))
    features = np.random.default_rng(0).standard_normal((1001, 16)) * np.linspace(0.1, 5, 1001)[:, None]
    candidates = [(0, 3), (100, 104), (247, 250)]

    assert refiner.refine(features, candidates) == refiner.refine(refiner.encode(features), candidates)


def test_int8_runs_only_when_asked_for_even_in_a_bundle_that_once_had_it_by_default(wide, tmp_path):
    int8 = {"segments": 99, "map_loss": 0.0, "tiou_loss": 0.001, "passed": True}
    report = Report(videos=1, segments=1, moves_edges=True, edges=[], confidence=None, int8=int8)
    Bundle.of(wide.spec.model_copy(update={"report": report}), wide.bundle.graphs).write(tmp_path / "first")
    Bundle.read(tmp_path / "first").write(tmp_path / "copy")

    auto, asked = (
        plr.Refiner(Bundle.read(tmp_path / "copy"), Settings.load(device="cpu", precision=precision).compute).info
        for precision in ("auto", "int8")
    )

    assert (auto.precision, asked.precision, auto.report.int8) == ("float32", "int8", int8)


def test_the_plain_graphs_keep_the_convolutions_that_suit_any_device(wide):
    def convolutions(name):
        return sum(node.op_type == "Conv" for node in onnx.load_from_string(wide.bundle.graphs[name]).graph.node)

    assert convolutions("detector") == convolutions("detector-float16") == convolutions("detector-int8") + 4
    assert convolutions("detector-winograd") == convolutions("detector-int8")


def test_fixed_lengths_give_what_any_length_does(wide, monkeypatch):
    monkeypatch.setattr("plr.engine.onnx_network.LENGTHS", (64, 208))
    plain, fixed = (plr.Refiner(wide.bundle, Compute(cuda_graphs=on)) for on in (False, True))
    videos = [np.random.default_rng(n).standard_normal((rows, 16)) for n, rows in enumerate([208, 70, 70, 5, 300])]

    def results(refiner):
        # All are encoded first, so that the device holds the latent of some and not of others.
        replies = [
            [
                *refiner.refine(video, [(0.2, 1.1), (0, 14)]).segments,
                refiner.detect(video, min_confidence=0).segments[0],
            ]
            for video in [refiner.encode(features) for features in videos][::-1]
        ]
        return [(s.start, s.end, s.confidence) for segments in replies for s in segments]

    np.testing.assert_allclose(results(fixed), results(plain), atol=2e-3)


def first_step(dataset, **changes):
    """The loss and the gradients, without the random draws whose order or shape a faster form changes."""
    options = Options(**changes, feature_noise=0, time_mask=0, channel_dropout=0, batch_size=2)
    short = replace(dataset.videos[1], rows=70)
    uneven = replace(dataset, videos=[dataset.videos[0], short])
    trainer = Trainer(uneven, Schedule.plan(uneven, options), CPU)
    for layer in trainer.model.modules():
        if isinstance(layer, BranchScale):
            layer.eval().scale.data.fill_(0.5)
    trainer.advance()
    gradients = torch.cat([weights.grad.flatten() for weights in trainer.model.detector.parameters()])
    return trainer.history[0].detector_loss, gradients / gradients.norm(), set(trainer.model.state_dict())


@pytest.mark.parametrize(("precision", "error"), [("float32", 2e-3), ("bfloat16", 0.1)])
def test_a_wide_training_step_equals_the_plain_one(dataset, monkeypatch, precision, error):
    loss, gradients, names = first_step(dataset, **WIDE, precision=precision)
    monkeypatch.setattr("plr_train.layers.WIDE", 10_000)
    plain_loss, plain_gradients, plain_names = first_step(dataset, **WIDE)

    assert loss == pytest.approx(plain_loss, rel=error / 10)
    assert 0 < (gradients - plain_gradients).norm() < error
    assert names == plain_names


def test_a_compiled_step_is_one_graph_and_equals_the_plain_one(dataset, monkeypatch):
    compile_, tiny = torch.compile, TINY | {"windows": (5, 5)}
    # Generating kernels takes minutes. What is ours is the tracing and the padding.
    monkeypatch.setattr(torch, "compile", lambda forward, **_: compile_(forward, backend="eager", fullgraph=True))

    compiled, plain = (first_step(dataset, **tiny, compile=on) for on in (True, False))

    assert compiled[0] == pytest.approx(plain[0], rel=1e-4)
    assert (compiled[1] - plain[1]).norm() < 1e-3


def test_a_failed_step_is_never_saved_even_if_losses_are_read_late(dataset):
    trainer = Trainer(dataset, Schedule.plan(dataset, Options(**TINY)), CPU)
    trainer.advance()
    # As on a GPU.
    trainer.read_every = 16
    trainer.model.encoder.std.fill_(torch.nan)

    assert trainer.advance() == trainer.advance() > 0
    with pytest.raises(InputError, match="not finite at step 2"):
        trainer.state()

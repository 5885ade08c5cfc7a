from types import SimpleNamespace

import numpy as np
import pytest
import torch
from untrained import random_model

from helpers import TINY
from plr.core.errors import SetupError
from plr.engine.bundle import Bundle
from plr.engine.network import QUERY_INPUTS, fixed_draws
from plr.engine.onnx_network import OnnxNetwork
from plr.engine.pipeline import Pipeline
from plr.engine.refine import refine
from plr.formats.files import read_annotations
from plr.inputs.folder import RecordingFolder
from plr.runtime import open_session
from plr.schemas.tasks import Detect, Refine
from plr.settings import Compute
from plr_train.data.dataset import load_dataset
from plr_train.export.bundle import check_parity, export_graphs
from plr_train.export.int8 import with_winograd
from plr_train.layers import ConvStack, TimeConv
from plr_train.model import TorchNetwork
from plr_train.options import Options
from plr_train.stages.loop import model_spec


@pytest.mark.parametrize("rows", [1, 4, 7, 66])
def test_winograds_convolution_equals_the_plain_one(rows):
    torch.manual_seed(0)
    plain, x, mask = ConvStack(300, 256), torch.randn(2, rows, 300), torch.ones(2, rows, 1)

    fast = with_winograd(plain)

    assert not any(isinstance(layer, TimeConv) for layer in fast.modules())
    torch.testing.assert_close(fast(x, mask), plain(x, mask), atol=1e-4, rtol=0)


@pytest.fixture(scope="module", params=[("small", "supervised"), ("activitynet", "paper")], ids="-".join)
def exported(request, synthetic):
    options = Options.preset(request.param[0], method=request.param[1], **TINY)
    dataset = load_dataset(read_annotations(synthetic.folder / "annotations.json"), RecordingFolder(synthetic.features))
    spec = model_spec(dataset, options)
    torch.manual_seed(0)
    model = random_model(spec, options)
    bundle = Bundle.of(spec, export_graphs(model, spec))
    return SimpleNamespace(
        model=model, spec=spec, bundle=bundle, torch=TorchNetwork(model), onnx=OnnxNetwork(bundle, Compute())
    )


@pytest.mark.parametrize("rows", [1, 31, 33, 577, 2305, 14_000])
def test_the_bundle_matches_torch(exported, rows):
    assert check_parity(exported.model, exported.onnx, exported.spec, [rows], [1, 500]) < 5e-4


def test_both_runtimes_make_the_same_labels(exported, video):
    results = []
    for network in (exported.torch, exported.onnx):
        pipeline = Pipeline(network, exported.spec)
        encoded = pipeline.encode(video.features, exported.spec.grid)
        assert refine(encoded, Refine(candidates=[]))[0] == []
        found = pipeline.detect(encoded, Detect(min_confidence=0))[:5]
        results.append([value for s in found for value in (s.start, s.end, s.confidence)])

    assert len(results[0]) == 15
    assert results[0] == pytest.approx(results[1], abs=1e-3)


def test_a_wrong_graph_is_caught(exported):
    other = random_model(exported.spec, exported.model.options)

    with pytest.raises(SetupError, match="do not match torch"):
        check_parity(other, exported.onnx, exported.spec)


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
@pytest.mark.parametrize("rows", [1, 33, 64, 101])
def test_a_video_gives_the_same_result_alone_and_in_a_padded_batch(exported, runtime, rows):
    sessions = {name: open_session(graph, Compute()) for name, graph in exported.bundle.graphs.items()}

    def run(name, *inputs):
        if runtime == "onnx":
            named = dict(zip(("rows", "mask", *QUERY_INPUTS), inputs, strict=False))
            return sessions[name].run(None, {i.name: named[i.name] for i in sessions[name].get_inputs()})
        outputs = getattr(exported.model, name)(*map(torch.from_numpy, inputs))
        return [outputs.numpy()] if name == "encoder" else [output.numpy() for output in outputs]

    def first_video(features, mask):
        (latent,) = run("encoder", features, mask)
        spans, scores, _ = run("detector", latent, mask)
        asked = np.tile(np.array([[-0.5, rows - 0.5], [rows / 2, rows + 3]], np.float32), (len(mask), 1, 1))
        shared = np.ones(1, np.float32), *fixed_draws(exported.spec.synthesis)
        refined = run("refiner", latent, mask, asked, np.tile([1, -1], (len(mask), 1)), *shared)
        refined += run("edges", latent, mask, asked, np.tile([1, 0], (len(mask), 1))) if exported.model.edges else []
        real = scores[0].max(axis=1) > 0
        return [latent[0, :rows], spans[0, real], scores[0, real], *(output[0] for output in refined)]

    features = np.random.default_rng(0).standard_normal((2, 150, 16), np.float32)
    mask = np.ones((2, 150, 1), np.float32)
    mask[0, rows:] = 0

    for alone, padded in zip(
        first_video(features[:1, :rows], mask[:1, :rows]), first_video(features, mask), strict=True
    ):
        np.testing.assert_allclose(alone, padded, rtol=1e-3, atol=1e-3)

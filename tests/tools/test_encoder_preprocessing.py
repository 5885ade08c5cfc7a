"""Each encoder gets the preprocessing that it was saved with. The models are tiny, and built here."""

import json

import numpy as np
import pytest
import torch

from plr.runtime import open_session
from plr.settings import Compute
from plr_train.export.frame_encoder import export_frame_encoder

pytestmark = pytest.mark.tools

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
OWN = {"image_mean": [0.2, 0.5, 0.6], "image_std": [0.5, 0.4, 0.9]}
VIT = {"image_processor_type": "ViTImageProcessor", **OWN}


def normalised(colours, moments):
    return (colours - moments["image_mean"]) / moments["image_std"]


CASES = {
    "mean and spread": ("preprocessor", VIT, lambda x: normalised(x / 255, OWN)),
    "SigLIP's file": (
        "processor",
        {"image_processor": {"image_processor_type": "SiglipImageProcessor", **OWN}},
        lambda x: normalised(x / 255, OWN),
    ),
    "not normalised": ("preprocessor", VIT | {"do_normalize": False}, lambda x: x / 255),
    "not rescaled": ("preprocessor", VIT | {"do_rescale": False}, lambda x: normalised(x, OWN)),
    "another scale": ("preprocessor", VIT | {"rescale_factor": 0.01}, lambda x: normalised(x / 100, OWN)),
    "BGR": (
        "preprocessor",
        {"image_processor_type": "MobileViTImageProcessor", "do_flip_channel_order": True},
        lambda x: x[..., ::-1] / 255,
    ),
    "no processor": ("other", {}, lambda x: normalised(x / 255, IMAGENET)),
}


@pytest.mark.parametrize("case", CASES)
def test_an_encoder_gets_its_own_preprocessing(case, tmp_path, caplog):
    from transformers import ResNetConfig, ResNetModel

    file, settings, preprocess = CASES[case]
    torch.manual_seed(0)
    model = ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic")).eval()
    model.save_pretrained(tmp_path)
    (tmp_path / f"{file}_config.json").write_text(json.dumps(settings))
    pictures = np.random.default_rng(0).integers(0, [80, 160, 256], (2, 16, 16, 3)).astype(np.uint8)

    (found,) = open_session(export_frame_encoder(str(tmp_path), 16), Compute()).run(None, {"pictures": pictures})

    pixels = torch.tensor(preprocess(pictures.astype(float)), dtype=torch.float32).permute(0, 3, 1, 2)
    expected = model(pixels).last_hidden_state.mean(dim=(2, 3)).detach().numpy()
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-4)
    assert ("normalised as for ImageNet" in caplog.text) == (case == "no processor")

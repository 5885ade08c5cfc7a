"""The default encoder from the hub, on real videos."""

import numpy as np
import pytest

import clips
import plr
from helpers import spans
from plr.core.segments import tiou
from plr.formats.files import read_annotations
from plr.schemas.inputs import DEFAULT_ENCODER

pytestmark = pytest.mark.tools


def test_real_clips_extract_train_and_refine(cli, real_data, tmp_path):
    videos, labels, model = real_data / "clips", real_data / "clips/labels.csv", tmp_path / "model"
    settings = [f"--set={name}={value}" for name, value in (clips.QUICK | {"steps": 40, "edge_steps": 20}).items()]

    steps = [
        cli("extract", videos, "--out", tmp_path / "features"),
        cli("train", labels, "--features", tmp_path / "features", "--out", model, *settings),
        cli("refine", labels, "--model", model, "--features", tmp_path / "features", "--out", tmp_path / "refined.csv"),
    ]

    assert [step.error for step in steps] == [None] * 3
    assert plr.Refiner.load(model).info.video_spec.encoder == DEFAULT_ENCODER
    given, refined = read_annotations(labels), read_annotations(tmp_path / "refined.csv")
    assert np.mean([tiou(spans(given[name].segments), spans(refined[name].segments)) for name in given]) > 0.85
    # The person lies still at the end, and stood at the start.
    rows = np.load(tmp_path / "features/s2_13.npy")[::3, 133:]
    assert len(rows) == 45
    assert np.linalg.norm(rows[-1] - rows[-2]) < np.linalg.norm(rows[-1] - rows[0]) / 2


def test_an_encoder_that_cannot_be_loaded_is_named(cli, real_data, tmp_path):
    result = cli("extract", real_data / "clips", "--out", tmp_path / "features", "--encoder", tmp_path)

    assert "cannot be loaded" in result.error

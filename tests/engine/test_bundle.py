import json
import shutil
from unittest.mock import Mock

import pytest

import plr
from helpers import run_plr
from plr.core.errors import BundleError
from plr.engine.bundle import Bundle
from plr_train.export.bundle import export_run
from plr_train.stages.run import Run


@pytest.fixture
def model(demo, tmp_path):
    return shutil.copytree(demo.model, tmp_path / "model", ignore=shutil.ignore_patterns("runs"))


def edit(model, **changes):
    path = model / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda m: (m / "manifest.json").unlink(), "not a model bundle"),
        (lambda m: (m / "manifest.json").write_text('{"format_'), "damaged"),
        (lambda m: (m / "manifest.json").write_text("[]"), "damaged"),
        (lambda m: next(m.glob("refiner*")).unlink(), "is missing"),
        (lambda m: next(m.glob("encoder*")).write_bytes(b"cut"), "does not match its hash"),
        (lambda m: edit(m, format_version=99, novelty=1), "version 99, newer .* upgrade plr"),
        (lambda m: edit(m, classes=["wipe", "stir", "pour", "chop"]), "changed after export"),
        (lambda m: edit(m, grid={"rate": 0, "offset": 0}), "rate is 0"),
    ],
)
def test_a_damaged_bundle_is_named(model, damage, cause):
    damage(model)

    with pytest.raises(BundleError, match=cause):
        plr.Refiner.load(model)


def test_a_copy_is_the_same_model(model, refiner):
    assert plr.Refiner.load(model).info == refiner.info


def test_a_failed_export_leaves_the_old_model(model, demo, monkeypatch):
    before = {path.name: path.read_bytes() for path in model.iterdir()}
    graphs = Bundle.read(model).graphs | {"refiner": b"other"}
    monkeypatch.setattr("plr_train.export.bundle.export_graphs", Mock(return_value=graphs))
    monkeypatch.setattr("plr_train.export.bundle.check_parity", Mock(side_effect=RuntimeError("the check failed")))

    with pytest.raises(RuntimeError, match="the check failed"):
        export_run(Run.find(demo.model), model)

    assert {path.name: path.read_bytes() for path in model.iterdir()} == before


def test_a_new_model_replaces_the_old_one_and_nothing_else(model):
    (model / "notes.txt").write_text("mine")

    old = Bundle.read(model)
    Bundle.of(old.manifest, old.graphs | {"refiner": b"other"}).write(model)

    assert Bundle.read(model).graphs["refiner"] == b"other"
    assert len(list(model.glob("*.onnx"))) == 4
    assert (model / "notes.txt").read_text() == "mine"


def test_cuda_is_never_swapped_for_the_cpu(demo):
    result = run_plr("serve", "--model", demo.model, env={"PLR_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""})

    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: PLR_DEVICE is cuda, but")

"""Training finds the family of a video's features that shows the classes, and leaves out the others."""

import hashlib

import numpy as np
import pytest

import clips
import plr_train
from plr.core.grid import TimeGrid
from plr.engine.bundle import read_manifest
from plr.schemas.base import as_json
from plr.schemas.models import VideoFeatureSpec
from plr_train.advice import what_to_try


def write_extracted(folder, shown_by):
    """Each video has a look of its own, and noise in every column -> the labels' file"""
    graph = hashlib.sha256(clips.write_colour_encoder(folder / "extraction.onnx").read_bytes()).hexdigest()
    spec = VideoFeatureSpec(encoder="colours.onnx", size=16, rate=5, graph=graph, motion=1)
    (folder / "extraction.json").write_bytes(as_json(spec))
    rng, lines, columns = np.random.default_rng(0), ["video,start,end,label"], spec.families[shown_by]
    signs = {label: rng.normal(size=333)[columns] for label in ("jump", "run")}
    for number in range(2):
        rows = rng.normal(size=(300, 333)) + 0.3 * rng.normal(size=333)
        for start, end, label in clips.random_actions(number, 60):
            rows[round(5 * start) : round(5 * end), columns] += 2 * signs[label]
            lines.append(f"{number},{start},{end},{label}")
        np.save(folder / f"{number}.npy", rows.astype(np.float32))
    (labels := folder.parent / "labels.csv").write_text("\n".join(lines))
    return labels


@pytest.mark.parametrize("shown_by", ["motion", "appearance"])
def test_only_the_family_that_shows_the_classes_is_used(tmp_path, shown_by):
    (features := tmp_path / "features").mkdir()
    quick = clips.QUICK | {"steps": 2, "edge_steps": 15}

    spec = plr_train.train(write_extracted(features, shown_by), features, tmp_path / "model", **quick)

    assert {name for name, weight in spec.report.families.items() if weight} == {shown_by}
    assert plr_train.load_weights(tmp_path / "model").encoder.encoder.projection.shape[0] == 333


def test_a_poor_result_comes_with_what_to_try(footage):
    spec = read_manifest(footage.model)

    def tips(moves_edges, rate=spec.grid.rate):
        report = spec.report.model_copy(update={"moves_edges": moves_edges})
        return " ".join(what_to_try(spec.model_copy(update={"report": report, "grid": TimeGrid.at(rate)})))

    assert not tips(True)
    assert "Label more recordings, above all with 'jump', which has 12" in tips(False)
    assert "--rate" not in tips(False)
    assert "train on the videos with --rate 1." in tips(False, 0.5)

"""What users stored in format version 1 opens whole. The archive has generated data, and the answers it gave then."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import plr
from helpers import serving, until


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    with tarfile.open(Path(__file__).with_name("stored") / "version-1.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
    expected = json.loads((folder / "expected.json").read_text())
    return SimpleNamespace(folder=folder, signal=np.load(folder / "signal.npy"), **expected)


def assert_same(found, expected):
    """The refiner has changed since, so to within a third of a row. The candidates were three times as far off."""

    def table(rows):
        return sorted((row["start"], row["end"], row["confidence"], row["label"]) for row in rows)

    rows = table(map(dict, found))
    assert rows == [pytest.approx(row, abs=0.1) for row in table(expected)] != []
    assert [row[2] for row in rows] == pytest.approx([row[2] for row in table(expected)], abs=0.03)


def assert_answers(refiner, stored, expected):
    assert_same(refiner.refine(stored.signal, stored.candidates).segments, expected["refine"]["segments"])
    assert_same(refiner.detect(stored.signal).segments, expected["detect"]["segments"])
    assert_same(refiner.records(stored.signal).records, expected["records"]["records"])


@pytest.mark.parametrize("name", ["model", "windows"])
def test_a_bundle_gives_the_same_answers(stored, name):
    refiner, expected = plr.Refiner.load(stored.folder / name), getattr(stored, name)

    assert (refiner.info.format_version, refiner.info.model) == (1, expected["refine"]["model"])
    assert_answers(refiner, stored, expected)


def test_a_run_exports_the_same_model(stored, cli, tmp_path):
    assert cli("export", stored.folder / "runs", "--out", tmp_path).error is None

    assert_answers(plr.Refiner.load(tmp_path), stored, stored.model)


def test_a_store_keeps_its_results_and_its_job_ends_on_its_own_model(stored):
    with serving(stored.folder / "windows", PLR_STORE=str(stored.folder / "store")) as url, plr.Client(url) as client:
        until(lambda: [job.state for job in client.jobs()] == ["done", "done"])

        for job in stored.jobs.values():
            refined, detected, timeline, bad = client.results(job)
            assert_same(refined.segments, stored.model["refine"]["segments"])
            assert_same(detected.segments, stored.model["detect"]["segments"])
            assert_same(timeline.records, stored.model["records"]["records"])
            assert (refined.notes, "no features_id" in bad.error) == ({"kept": 1}, True)

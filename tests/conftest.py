import logging
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from hypothesis import settings

import plr
from helpers import needs, serving, started
from plr.cli.main import main
from plr.formats.files import read_annotations
from plr_train.data.synthetic import write_synthetic

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all the tests that need the demo, so that it is trained once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("demo" if "demo" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    """The demo's data, without the wait for its model."""
    write_synthetic(folder := tmp_path_factory.mktemp("synthetic"), 0.15)
    return SimpleNamespace(folder=folder, features=folder / "features")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("PLR_DATA", Path(__file__).parents[2] / "shared" / "data"))
    needs(folder.is_dir(), f"no real data in {folder}; set PLR_DATA")
    return folder


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """One run of `plr demo --serve`. Its model and synthetic data serve most other tests."""
    folder = tmp_path_factory.mktemp("demo") / "a folder, with; oddities"
    with started("demo", "--serve", "--out", folder) as process:
        lines = []
        for line in process.stdout:
            lines.append(line)
            if line.startswith("curl"):
                break
        else:
            pytest.fail("the demo printed no curl line:\n" + "".join(lines))
        yield SimpleNamespace(folder=folder, model=folder / "model", features=folder / "features", lines=lines)


@pytest.fixture(scope="session")
def refiner(demo):
    return plr.Refiner.load(demo.model)


@pytest.fixture(scope="session")
def video(synthetic):
    """A video that the demo's model has not seen, with its true and rough segments."""
    rough = read_annotations(synthetic.folder / "rough.json")["test_01"].segments
    return SimpleNamespace(
        features=np.load(synthetic.features / "test_01.npy"),
        truth=read_annotations(synthetic.folder / "annotations.json")["test_01"].segments,
        candidates=[{"start": s.start, "end": s.end, "label": s.label} for s in rough],
    )


@pytest.fixture(scope="session")
def url(demo, tmp_path_factory):
    with serving(demo.model, PLR_STORE=str(tmp_path_factory.mktemp("store"))) as url:
        yield url


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, timeout=120) as client:
        yield client


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the real entry point in this process, which saves importing everything again."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["plr", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(error=stop.value.code or None, out=out, notes=err)

    # plr serve takes over the root logger, with a stream that closes with this test.
    monkeypatch.setattr(logging.getLogger(), "handlers", list(logging.getLogger().handlers))
    yield run
    for package in ("plr", "plr_train"):
        logging.getLogger(package).handlers = []

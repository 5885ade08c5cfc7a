import json
import logging
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

import clips
import plr
from helpers import needs, run_plr, serving, started
from plr.cli.main import main
from plr.formats.files import read_annotations
from plr_train.data.synthetic import write_synthetic

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all the tests that need a model, so that it is trained once."""
    for item in items:
        models = [name for name in ("demo", "footage") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(models[0] if models else item.path.stem))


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


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["PLR_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    """Generated videos, and a model that `plr train` made from them and a Label Studio export of four."""
    folder = tmp_path_factory.mktemp("footage")
    (videos := folder / "videos").mkdir()
    truth = {f"clip {number}": clips.random_actions(number) for number in range(6)}
    for number, (name, segments) in enumerate(truth.items()):
        clips.write_actions(videos / f"{name}.mp4", segments, 40, number)
    tasks = [
        clips.studio_task(number, f"/data/upload/1/0a1b2c3d-clip_{number}.mp4", segments if number < 4 else None, 24)
        for number, segments in enumerate(truth.values())
    ]
    (folder / "export.json").write_text(json.dumps(tasks))
    encoder = clips.write_colour_encoder(folder / "colours.onnx")
    settings = [f"--set={name}={value}" for name, value in clips.QUICK.items()]
    options = "--features", videos, "--encoder", encoder, "--size", 16, "--fps", 24, "--out", folder / "model"
    trained = run_plr("train", folder / "export.json", *options, "--method", "supervised", *settings)
    assert trained.returncode == 0, trained.stderr
    return SimpleNamespace(folder=folder, videos=videos, truth=truth, encoder=encoder, model=folder / "model")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    needs(chromium, "no Chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    """Reaches nothing but the loopback address. `page.elsewhere` lists what else it tried."""
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        page = context.new_page()
        page.elsewhere, page.errors = [], []
        other = re.compile(r"^https?://(?!127\.0\.0\.1[:/])")
        context.route(other, lambda route: page.elsewhere.append(route.request.url) or route.abort())
        page.on("pageerror", lambda error: page.errors.append(error))
        yield page

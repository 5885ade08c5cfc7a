"""The manual's examples, run as they are written, on generated files of the names that they use."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import clips
import motion
import poses
from helpers import serving, write_annotations
from plr.cli.options import parse_changes
from plr.formats.files import read_annotations
from plr_train import train
from plr_train.data.synthetic import write_synthetic

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Installing and deploying have their own checks. The rest needs data or hosts that are not here.
NOT_RUN_LINES = ("make ", "pip ", ". .venv", "python benchmarks/", "export PLR_LABEL_STUDIO")
NOT_RUN_BLOCKS = ("docker ", "$JSON", "thumos14.json", "queue.internal")
SHORT = ["steps=1", "width=8", "heads=1", "windows=[3,3]", "calibration_folds=0"]


def examples(page):
    for kind, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if kind == "python":
            yield kind, block
        elif not any(mark in block for mark in NOT_RUN_BLOCKS):
            lines = map(str.strip, block.replace("\\\n", "").splitlines())
            yield from ((kind, line) for line in lines if line and not line.startswith(NOT_RUN_LINES))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    write_synthetic(folder := tmp_path_factory.mktemp("manual"), 0.15)
    labels = read_annotations(folder / "annotations.json")
    rough = read_annotations(folder / "rough.json")
    write_annotations(folder / "rough.csv", rough)
    for name in ("truth.csv", "records.csv"):
        write_annotations(folder / name, {name: labels[name] for name in rough})
    for name in ("found.csv", "first.csv"):
        write_annotations(folder / name, rough)
    shutil.copy(folder / "truth.csv", folder / "second.csv")
    write_annotations(folder / "labels.csv", dict(list(labels.items())[:2]))
    (folder / "ids.txt").write_text("\n".join(rough))
    shutil.copy(folder / "features" / "test_00.npy", folder / "video.npy")
    train(
        folder / "labels.csv",
        folder / "features",
        folder / "model",
        rate=4,
        method="supervised",
        **parse_changes(SHORT),
    )
    (folder / "plr-demo").symlink_to(".")

    truth = {name: clips.random_actions(seed, 20) for seed, name in enumerate(("monday", "tuesday"))}
    for name in ("videos", "short", "long"):
        (folder / name).mkdir()
    for name, segments in truth.items():
        clips.write_actions(folder / "videos" / f"{name}.mp4", segments, 20)
        motion.write(folder / "signals" / f"{name}.csv", motion.table(motion.recording(segments, 20), segments))
        poses.write_deeplabcut_csv(folder / "poses" / f"{name}{poses.SUFFIX}.csv", poses.acting(segments, 20, 30))
        for scale, window in (("short", 3), ("long", 8)):
            np.save(folder / scale / name, np.random.default_rng(0).dirichlet([1] * 3, 21 - window))
    rows = (f"{name},{start},{end},{label}" for name, own in truth.items() for start, end, label in own)
    motion.write(folder / "held-out.csv", ["video,start,end,label", *rows])
    tasks = [clips.studio_task(n, f"/data/{name}.mp4", own, 30) for n, (name, own) in enumerate(truth.items())]
    (folder / "export.json").write_text(json.dumps(tasks))
    clips.write_colour_encoder(folder / "colours.onnx")
    return folder


@pytest.mark.docs
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_the_examples_run(page, workspace, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(workspace, tmp_path / "here", symlinks=True))
    if re.search("--features (videos|poses)", page.read_text()):
        for name in ("labels.csv", "rough.csv"):
            shutil.copy("held-out.csv", name)
    with ExitStack() as stack:
        url = ""
        for kind, text in examples(page):
            text = text.replace("http://127.0.0.1:8000", url)
            if kind == "python":
                exec(text, {})
                continue
            run = next(Path("model/runs").iterdir()).name
            program, *words = shlex.split(text.replace("/RUN", f"/{run}"), comments=True)
            if program == "curl":
                assert subprocess.run([program, "--fail-with-body", "--silent", *words]).returncode == 0, text
            elif words[0] == "serve":
                url = stack.enter_context(serving(words[words.index("--model") + 1], PLR_STORE=str(folder / "store")))
                monkeypatch.setenv("PLR_URL", url)
            else:
                settings = SHORT + ["filters=2"] * ("windows" in words)
                words += [f"--set={setting}" for setting in settings] * (words[0] == "train")
                words += ["--steps=2"] * (words[0] == "clean")
                words += ["--encoder", "colours.onnx"] * (words[0] in ("train", "extract") and "videos" in words)
                assert (program, cli(*words).error) == ("plr", None), text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]

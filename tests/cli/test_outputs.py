"""No command harms what it reads, what a person made, or what an earlier run wrote."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

from plr.core.files import write_files


@pytest.fixture
def here(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo.model, "model", ignore=shutil.ignore_patterns("runs"))
    for folder in ("features", "tables", "labels", "chances"):
        Path(folder).mkdir()
    for name in ("a", "b"):
        np.save(f"features/{name}", features := np.load(demo.features / "test_01.npy"))
        np.savetxt(f"tables/{name}.csv", features, delimiter=",")
        np.savetxt(f"chances/{name}.csv", [[0.9, 0.1], [0.2, 0.8]], delimiter=",")
        Path(f"labels/{name}.txt").write_text("background\n" * 8 + "chop\n" * 9)
    shutil.copytree("labels", "mixed")
    Path("mixed/other.eaf").touch()
    Path("rough.csv").write_text("video,start,end,label\na,8,18.8,chop\n")
    Path("ids.txt").write_text("a\n")
    Path("policy.json").write_text("{}")
    Path("link.csv").symlink_to("rough.csv")
    return tmp_path


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


RUN = "--model model --features features"


@pytest.mark.parametrize(
    "command",
    [
        f"refine rough.csv {RUN} --out rough.csv",
        f"refine rough.csv {RUN} --out link.csv",
        f"refine labels --fps 1 {RUN} --out labels/a.txt --to csv",
        f"refine labels --fps 1 {RUN} --out labels --to same",
        f"detect {RUN} --out features/a.npy --to csv",
        "detect --model model --features tables --out tables/b.csv",
        f"detect {RUN} --videos ids.txt --out ids.txt --to csv",
        f"detect {RUN} --annotations rough.csv --out rough.csv",
        f"detect {RUN} --out model/manifest.json",
        f"records {RUN} --policy policy.json --out policy.json",
        "records --posteriors chances --classes background,a --out chances/b.csv",
        "records --posteriors chances --classes background,chop --fit rough.csv --out rough.csv",
        "convert labels labels/b.txt --fps 1 --to csv",
        "convert mixed mixed/a.txt --from frames --fps 1 --to csv",
        "jobs submit features --videos ids.txt --out ids.txt --to csv",
        f"detect {RUN} --to frames --fps 1 --out labels",
        "convert rough.csv labels --to frames --fps 1",
    ],
)
def test_inputs_and_a_persons_labels_are_never_overwritten(cli, here, command):
    before = snapshot(here)

    assert "overwrite" in cli(*command.split()).error
    assert snapshot(here) == before


def test_a_list_of_videos_may_have_a_name_that_is_not_unicode(cli, here):
    Path("ids.txt").rename(listed := os.fsdecode(b"caf\xe9.txt"))

    assert cli(*f"detect {RUN} --videos {listed} --out found.csv".split()).error is None


def test_a_folder_of_results_is_replaced_until_a_person_edits_it(cli, here):
    command = f"records {RUN} --to frames --out found --fps".split()

    assert [cli(*command, fps).error for fps in (1, 2)] == [None, None]
    Path("found/b.txt").write_text("stir\n")
    edited = snapshot(here)

    assert "'b.txt', which plr did not write or someone has changed" in cli(*command, 3).error
    assert snapshot(here) == edited


def test_a_result_beside_the_features_is_replaced(cli, here):
    assert [cli(*f"detect {RUN} --out features/found.csv".split()).error for _ in range(2)] == [None, None]


def test_a_files_mode_and_a_link_to_it_survive(cli, here):
    Path("private.csv").touch(0o600)
    Path("out.csv").symlink_to("private.csv")

    cli(*f"refine rough.csv {RUN} --out out.csv".split())

    assert Path("out.csv").is_symlink()
    assert "chop" in Path("private.csv").read_text()
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_stays(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)

    write_files({pipe: b"labels"})

    assert (os.read(reader, 99), pipe.is_fifo()) == (b"labels", True)
    os.close(reader)


def test_files_are_replaced_all_or_none(tmp_path):
    (tmp_path / "a").write_text("earlier")

    with pytest.raises(FileExistsError):
        write_files({tmp_path / "a": b"new", tmp_path / "a" / "b": b"new"})

    assert snapshot(tmp_path) == {tmp_path / "a": b"earlier"}


def test_a_failed_job_leaves_the_earlier_output(cli, here, url):
    submit = f"jobs submit features --url {url} --out r.csv".split()
    cli(*submit)
    earlier = Path("r.csv").read_text()

    all_fail = cli(*submit, "--records", "--set", "decoder=viterbi", "--set", "mean_seconds=600")
    assert not Path("r.partial.csv").exists()
    Path("features/b.npy").write_text("damaged")
    Path("r.partial.csv").write_text("mine")
    one_fails = cli(*submit)

    assert "0 succeeded, 2 failed" in all_fail.error
    assert "1 succeeded, 1 failed" in one_fails.error
    assert Path("r.csv").read_text() == earlier
    assert Path("r.partial.csv").read_text() == "mine"
    assert earlier.startswith(Path("r.partial1.csv").read_text())

"""Refines labels with many kinds of error, with no tolerance given, with a model and without one.

    python benchmarks/refining.py DATA [--parts errors people] [--method plr] [--on test|dev]

`errors` uses the models of accuracy.py, and trains those that are missing. `people` trains on one person's labels of
mice and of gaze, and scores everybody's test labels against the others' median. "File" works the tolerance out from
all videos, as plr refine and jobs do, and "each" from one video at a time, as POST /refine does.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from cases import ERRORS, METHODS, THRESHOLDS, Case, Labelled, rough_labels, train
from plr import Refiner
from plr.core.annotations import spans_of
from plr.inputs.arrays import ARCHIVES, read_archived
from plr.metrics.refinement import change_in_tiou
from plr.schemas.tasks import Refine
from plr.tasks import run, shared_tolerance

# Who labelled the training videos, and the rows a second.
PEOPLE = {"mice": ("furkan", 12.5), "gaze": ("ra", 300)}


def encoded(refiner, folder, names, rate):
    files = {file.stem: file for file in (folder / "features").iterdir()}
    arrays = (read_archived(files[n], None) if files[n].suffix in ARCHIVES else np.load(files[n]) for n in names)
    return {name: refiner.encode(array, rate=rate) for name, array in zip(names, arrays, strict=True)}


def score(refiner, videos, labelled, *, together=True):
    """-> the mean tIoU before and after, the share made worse, and that of the errors within 1.64 deviations

    A class that the model does not know is sent without a label, and still counts.
    """

    def task(item, tolerance):
        labels = [label if not refiner.name or label in refiner.info.classes else None for label in item.labels]
        candidates = [(*span, label) for span, label in zip(item.rough.tolist(), labels, strict=True)]
        return Refine(candidates=candidates, tolerance=tolerance, keep_unusable=True), videos[item.name]

    told = shared_tolerance(len(labelled), lambda i: task(labelled[i], "auto"), refiner) if together else "auto"
    segments = [segment for item in labelled for segment in run(*task(item, told), refiner).segments]
    true, rough = (np.concatenate([item[part] for item in labelled]) for part in (1, 2))
    after, std = spans_of(segments), np.array([(s.start_std or 0, s.end_std or 0) for s in segments])
    change = change_in_tiou(true, rough, after)
    return change.tiou_before, change.tiou_after, change.worse, (abs(after - true) <= 1.64 * std).mean()


def errors(arguments):
    for name in arguments.sets:
        rows = {kind: [] for kind in ERRORS}
        for split in arguments.splits:
            case = Case(arguments.data, arguments.work, name, 10, split)
            if not (case.work / arguments.method / "manifest.json").exists():
                case.train(arguments.method, *METHODS[arguments.method], threads=2)
            refiners = Refiner.load(case.work / arguments.method), Refiner()
            videos = [encoded(each, case.folder, list(case.scored(arguments.on)), case.rate) for each in refiners]
            for kind in ERRORS:
                labelled = list(rough_labels(case, kind, arguments.on))
                ways = zip(refiners, videos, strict=True)
                rows[kind].append([score(*way, labelled, together=both) for way in ways for both in (True, False)])
        print(f"\n{name} on {arguments.on}: as given; model by file, by each; no model by file, by each (share worse)")
        for kind, each in rows.items():
            mean = np.mean(each, axis=0)
            cells = "  ".join(f"{after:.4f} ({worse:4.0%})" for _, after, worse, _ in mean)
            print(f"  {kind:<10} {mean[0, 0]:.4f}  {cells}  coverage {mean[0, 3]:.2f}", flush=True)


def people(arguments):
    for name, (teacher, rate) in PEOPLE.items():
        folder, model = arguments.data / name, arguments.work / name / "plr"
        if not (model / "manifest.json").exists():
            train(
                SimpleNamespace(folder=folder), model, None, "features", "--rate", rate, labels=f"labels-{teacher}.csv"
            )
        refiner, results = Refiner.load(model), {}
        for path in sorted(folder.glob("rough-*.csv")):
            table = pd.read_csv(path).query("subset == 'test'")
            labelled = [
                Labelled(video, own[["truth_start", "truth_end"]].values, own[["start", "end"]].values, list(own.label))
                for video, own in table.groupby("video")
            ]
            videos = encoded(refiner, folder, [item.name for item in labelled], rate)
            results[path.stem.removeprefix("rough-")] = score(refiner, videos, labelled)[:2]
        results["mean"] = np.mean(list(results.values()), axis=0)
        print(f"\n{name}, trained on {teacher}: as given, refined")
        print(*(f"  {person:<8} {before:.4f}  {after:.4f}" for person, (before, after) in results.items()), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=["errors", "people"], default=["errors", "people"])
    parser.add_argument("--sets", nargs="+", default=list(THRESHOLDS))
    parser.add_argument("--splits", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--method", choices=METHODS, default="plr")
    parser.add_argument("--on", choices=["test", "dev"], default="test")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    arguments = parser.parse_args()
    for part in arguments.parts:
        {"errors": errors, "people": people}[part](arguments)


if __name__ == "__main__":
    main()

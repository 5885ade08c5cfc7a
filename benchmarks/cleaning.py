"""Cleans spoiled labels, true labels, and the work of several people.

    python benchmarks/cleaning.py DATA [--parts spoiled true mice gaze] [--on test|dev]

`--on dev` spoils the labels afresh, and scores people on the train subset; choose designs there. `test` takes each
set's spoiled.csv and its key, and scores people on the test subset. Runs resume from PLR_CACHE_DIR.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import plr_train
from plr.core.annotations import Segment, Video, in_subset, spans_of
from plr.core.segments import class_overlaps, tiou
from plr.formats.files import read_annotations
from plr.metrics.refinement import auroc, roughen
from plr.metrics.scores import score_records

RATES = {"salads": 3, "repcount": 10, "hapt": 2.5}
COLUMNS = ["video", "start", "end", "label", "fault", "truth_start", "truth_end", "truth_label"]


def spoil(truth, rng):
    """A key like the sets' own: 15% error on each edge, and 5% each of wrong, missing and spurious segments."""
    classes, rows = sorted({s.label for video in truth.values() for s in video.segments}), []
    for name, video in truth.items():
        true = spans_of(video.segments)
        rough = roughen(true, rng.normal(0, 0.15, true.shape), (0, video.duration)).round(3)
        for segment, span, own in zip(video.segments, rough, true, strict=True):
            fault = rng.choice(["", "wrong-class", "missing"], p=[0.9, 0.05, 0.05])
            label = rng.choice([c for c in classes if c != segment.label]) if fault == "wrong-class" else segment.label
            rows.append([name, *span, str(label), str(fault), *own, segment.label])
            if rng.random() < 0.05:
                length = np.diff(own)[0] * rng.uniform(0.4, 1)
                thrown = (rng.uniform(0, video.duration - length) + np.array([0, length])).round(3)
                if tiou(thrown, true).max() < 0.3:
                    rows.append([name, *thrown, str(rng.choice(classes)), "spurious", np.nan, np.nan, ""])
    return pd.DataFrame(rows, columns=COLUMNS).sort_values(["video", "start"], ignore_index=True)


def score_issues(key, issues):
    """In a list as long as the number of faults: the share found, also by kind; and how true the chances are.

    An issue finds a fault if it is of that very row, or for a missing one has a tIoU over 0.5 with the truth.
    """
    faults, found, right = key[key.fault != ""], {}, []
    by_video = dict(list(faults.groupby("video")))
    for rank, issue in enumerate(issues.itertuples()):
        own = by_video.get(issue.video, faults[:0])
        span = np.array([issue.start, issue.end])
        if issue.kind == "missing":
            hits = own[(own.fault == "missing") & (tiou(span, own[["truth_start", "truth_end"]].values) > 0.5)]
        else:
            hits = own[(own.fault != "missing") & (tiou(span, own[["start", "end"]].values) > 0.99)]
        right.append(bool((hits.fault == issue.kind).any()))
        for index in hits.index:
            found.setdefault(index, rank)
    early = faults.index.map(lambda index: found.get(index, len(faults)) < len(faults)).to_numpy(bool)
    likely = issues.chance.to_numpy() > 0.5
    figures = {"found": early.mean()} | {kind: early[faults.fault == kind].mean() for kind in sorted(set(faults.fault))}
    figures |= {
        "likely": likely.sum(),
        "their chance": issues.chance[likely].mean(),
        "right": np.mean(np.array(right)[likely]),
    }
    return {name: round(float(value), 3) for name, value in figures.items()}


def clean(labels, folder, rate, work, **options):
    """-> the labels as they are written, the issues, and the seconds that it took"""
    began, features = time.monotonic(), folder / "features" if rate else None
    plr_train.clean(labels, features, work / "out.csv", issues=work / "issues.csv", rate=rate, **options)
    return read_annotations(work / "out.csv"), pd.read_csv(work / "issues.csv"), time.monotonic() - began


def spoiled(arguments, work):
    for name in arguments.sets:
        folder = arguments.data / name
        truth, labels = in_subset(read_annotations(folder / "annotations.json"), "train"), folder / "spoiled.csv"
        key = pd.read_csv(folder / "spoiled-key.csv").fillna({"fault": ""})
        if arguments.on == "dev":
            key, labels = spoil(truth, np.random.default_rng(5)), work / "spoiled.csv"
            key[key.fault != "missing"][COLUMNS[:4]].to_csv(labels, index=False)
        _, issues, seconds = clean(labels, folder, RATES[name], work)
        out = pd.read_csv(work / "out.csv").rename(columns={"start": "a", "end": "b"})
        sound = key[key.fault == ""].merge(
            out, left_on=COLUMNS[:4], right_on=["video", "original_start", "original_end", "label"]
        )
        before, after = (
            tiou(sound[own].values, sound[COLUMNS[5:7]].values).mean() for own in (COLUMNS[1:3], ["a", "b"])
        )
        f1 = [
            score_records(truth, own).total.f1
            for own in (read_annotations(labels), clean(labels, folder, RATES[name], work, apply=True)[0])
        ]
        print(f"{name}: tIoU {before:.4f} -> {after:.4f}, F1 {f1[0]:.3f} -> {f1[1]:.3f}, {seconds:.0f} s")
        print(" ", score_issues(key, issues), flush=True)


def true(arguments, work):
    for name in arguments.sets:
        truth = in_subset(read_annotations(arguments.data / name / "annotations.json"), "train")
        rows = [(video, s.start, s.end, s.label) for video in truth for s in truth[video].segments]
        pd.DataFrame(rows, columns=COLUMNS[:4]).to_csv(work / "true.csv", index=False)
        out, issues, _ = clean(work / "true.csv", arguments.data / name, RATES[name], work)
        kept = np.concatenate([tiou(spans_of(truth[video].segments), spans_of(out[video].segments)) for video in out])
        print(
            f"{name}, true: tIoU {kept.mean():.4f}, --apply changes {(issues.chance > 0.5).sum() / len(rows):.1%}",
            flush=True,
        )


def mice(arguments, work):
    """Each rater's file is cleaned alone. A label is lone if no other of its class has a tIoU of 0.3 with it."""
    files = sorted((arguments.data / "mice").glob("labels-*.csv"))
    for file in files:
        issues = clean(file, arguments.data / "mice", 12.5, work)[1].query("kind != 'missing'")
        chance, others = (
            issues.groupby(["video", "start"]).chance.max(),
            [read_annotations(f) for f in files if f != file],
        )
        doubts, lone = [], []
        for name, video in in_subset(read_annotations(file), "train" if arguments.on == "dev" else "test").items():
            theirs = [segment for other in others for segment in other[name].segments]
            overlaps = class_overlaps(
                spans_of(video.segments), [s.label for s in video.segments], spans_of(theirs), [s.label for s in theirs]
            )
            lone += (overlaps.max(axis=1) < 0.3).tolist()
            doubts += [chance.get((name, segment.start), 0) for segment in video.segments]
        print(
            f"mice, {file.stem}: AUROC {auroc(np.array(doubts), np.array(lone)):.3f} for {sum(lone)} of {len(lone)}",
            flush=True,
        )


def majority(people, names):
    """Of gaze's samples."""
    times, voted = (np.arange(20 * 300)[:, None] + 0.5) / 300, {}
    for name in names:
        spans = (spans_of(own[name].segments if name in own else ()) for own in people)
        votes = sum(((times >= own[:, 0]) & (times < own[:, 1])).any(axis=1) for own in spans)
        edges = np.flatnonzero(np.diff(votes > len(people) / 2, prepend=False, append=False)).reshape(-1, 2) / 300
        voted[name] = Video([Segment(start, end, "fixation") for start, end in edges.tolist()])
    return voted


def gaze(arguments, work):
    """F1 times matched tIoU, against the majority of the other nine. The twelve coders make four groups of three."""
    people = {file: read_annotations(file) for file in sorted((arguments.data / "gaze").glob("labels-*.csv"))}
    names, scores = list(in_subset(next(iter(people.values())), "train" if arguments.on == "dev" else "test")), []
    for three in [list(people)[first::4] for first in range(4)][: arguments.groups]:
        truth = majority([own for file, own in people.items() if file not in three], names)
        ways = [majority([people[file] for file in three], names)]
        ways += [clean(three, arguments.data / "gaze", rate, work)[0] for rate in (None, 300)]
        totals = [score_records(truth, {name: way.get(name, Video([])) for name in names}).total for way in ways]
        scores.append([total.f1 * total.matched_iou for total in totals])
        print("gaze,", *(file.stem for file in three), np.round(scores[-1], 4), flush=True)
    print("gaze: majority vote {:.4f}, merged {:.4f}, with features {:.4f}".format(*np.mean(scores, axis=0)))


def main():
    parts = {part.__name__: part for part in (spoiled, true, mice, gaze)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sets", nargs="+", default=list(RATES))
    parser.add_argument("--groups", type=int, default=4, help="of gaze's coders")
    parser.add_argument("--on", choices=["test", "dev"], default="test")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        for part in arguments.parts:
            parts[part](arguments, Path(work))


if __name__ == "__main__":
    main()

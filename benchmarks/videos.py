"""Trains on raw videos with few labels, and scores detecting and refining, also with the camera disturbed.

    python benchmarks/videos.py GOLF [--labels labels.csv] [--on test|dev] [--changes none shift] [-- TRAIN OPTIONS]

GOLF holds videos/, the labels and labelled-12.txt (see docs/benchmarks.md). `--on dev` scores the training videos
whose labels are hidden, and which plr sees unlabelled; choose designs there, never on test. Runs resume from --work.
"""

import argparse
import zlib
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
from matplotlib.figure import Figure

from cases import ERRORS, THRESHOLDS, Labelled, train
from plr import Refiner
from plr.core.annotations import Segment, Video, in_subset, spans_of
from plr.core.segments import tiou
from plr.formats.files import read_annotations
from plr.inputs.kinds import VideoRecording
from plr.metrics.refinement import roughen
from plr.metrics.scores import score_detections
from refining import score


def shifts(rng, size):
    """By up to 15% of the picture each way, which may push some of the person out of it."""
    move = np.column_stack([np.eye(2), rng.uniform(-0.15, 0.15, 2) * size])
    while True:
        yield move


def shakes(rng, size):
    """As from a very unsteady hand: each frame moves by about 1% of the picture and turns by 0.3 degrees."""
    pose = np.zeros(3)
    while True:
        pose = 0.7 * pose + rng.normal(0, [*(0.01 * size), 0.3])
        yield cv2.getRotationMatrix2D(size / 2, pose[2], 1) + np.column_stack([np.zeros((2, 2)), pose[:2]])


def mirrors(_, size):
    while True:
        yield np.array([[-1.0, 0, size[0] - 1], [0, 1, 0]])


CHANGES = {"none": None, "shift": shifts, "shake": shakes, "mirror": mirrors}


def changed(source, change, work):
    """A copy of the video with each frame moved, encoded again."""
    if not CHANGES[change]:
        return source
    if not (path := work / change / source.name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(source) as old, av.open(partial := path.with_stem("partial"), "w") as new:
            given = old.streams.video[0]
            stream = new.add_stream("libx264", given.guessed_rate, {"crf": "18"})
            stream.cctx.width, stream.cctx.height = size = given.cctx.width, given.cctx.height
            moves = CHANGES[change](np.random.default_rng(zlib.crc32(source.name.encode())), np.array(size))
            for frame, move in zip(old.decode(given), moves, strict=False):
                picture = cv2.warpAffine(frame.to_ndarray(format="rgb24"), move, size, borderMode=cv2.BORDER_REPLICATE)
                new.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
            new.mux(stream.encode())
        partial.rename(path)
    return path


def roughened(truth, opened, kind):
    """Five draws for each video, as one would leave the mean to chance."""
    rng = np.random.default_rng(0)
    for name in list(truth) * 5:
        true, labels = spans_of(truth[name].segments), [segment.label for segment in truth[name].segments]
        yield Labelled(name, true, roughen(true, ERRORS[kind](rng, true, None), opened[name].extent), labels)


def measure(refiner, files, truth):
    opened, figures = {name: refiner.opened(VideoRecording(path)) for name, path in files.items()}, []
    if refiner.name:
        found = {name: refiner.detect(video, min_confidence=0).segments for name, video in opened.items()}
        found = {name: Video([Segment(s.start, s.end, s.label, s.confidence) for s in found[name]]) for name in found}
        figures.append(f"mAP {100 * score_detections(truth, found, THRESHOLDS['hapt']).average_map:.1f}")
    for kind in ("rough-20", "rough-10", "exact"):
        before, after, *_ = score(
            refiner, opened, list(roughened(truth, opened, kind))[: None if kind != "exact" else len(truth)]
        )
        figures.append(f"{kind} {before:.3f} -> {after:.3f}")
    return ", ".join(figures)


def draw(refiner, files, truth, path):
    """The video whose gain is the median one."""
    opened = {name: refiner.opened(VideoRecording(file)) for name, file in files.items()}
    cases = []
    for item in list(roughened(truth, opened, "rough-20"))[: len(truth)]:
        candidates = [(*span, label) for span, label in zip(item.rough.tolist(), item.labels, strict=True)]
        cases.append((item, spans_of(refiner.refine(opened[item.name], candidates).segments)))
    cases.sort(key=lambda case: np.mean(tiou(case[0].true, case[1]) - tiou(case[0].true, case[0].rough)))
    item, refined = cases[len(cases) // 2]
    figure = Figure(figsize=(8, 2), layout="constrained")
    axes, rows = figure.subplots(), {"as given": item.rough, "refined": refined, "GolfDB's labels": item.true}
    for row, spans in enumerate(rows.values()):
        for number, ((start, end), label) in enumerate(zip(spans, item.labels, strict=True)):
            axes.barh(row, end - start, 0.6, start, color=f"C{number}", alpha=0.7, label=None if row else label)
    axes.vlines(item.true, -0.5, 2.5, "black", "dotted", linewidth=0.8)
    names = [
        name if own is item.true else f"{name}, tIoU {tiou(item.true, own).mean():.2f}" for name, own in rows.items()
    ]
    axes.set(yticks=range(3), yticklabels=names, ylim=(2.5, -0.5), xlabel="seconds")
    axes.set_xlim(min(map(np.min, rows.values())) - 0.1, max(map(np.max, rows.values())) + 0.1)
    figure.legend(loc="outside upper center", ncols=len(item.labels), frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("options", nargs="*", help="for plr train")
    parser.add_argument("--labels", default="labels.csv")
    parser.add_argument("--on", choices=["test", "dev"], default="test")
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--model", type=Path, help="score this one in place of training")
    parser.add_argument("--picture", type=Path, help="draws one video's labels before and after")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work" / "videos")
    arguments = parser.parse_intermixed_args()
    data, ids = arguments.data, (arguments.data / "labelled-12.txt").read_text().split()
    model = arguments.model or arguments.work / "".join([Path(arguments.labels).stem, *arguments.options])
    if not arguments.model:
        train(SimpleNamespace(folder=data), model, ids, "videos", *arguments.options, labels=arguments.labels)
    subset = in_subset(read_annotations(data / arguments.labels), "test" if arguments.on == "test" else "train")
    truth = {name: video for name, video in subset.items() if name not in ids}

    print(f"{arguments.labels}, {len(truth)} {arguments.on} videos, {model.name}")
    for change in arguments.changes:
        files = {name: changed(data / "videos" / f"{name}.mp4", change, arguments.work) for name in truth}
        print(f"  {change:<9} {measure(Refiner.load(model), files, truth)}", flush=True)
        if change == "none":
            print(f"  no model  {measure(Refiner(), files, truth)}", flush=True)
            if arguments.picture:
                draw(Refiner.load(model), files, truth, arguments.picture)


if __name__ == "__main__":
    main()

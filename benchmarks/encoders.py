"""Frame encoders: how fast videos are extracted, and how well the features show the labelled actions.

    python benchmarks/encoders.py VIDEOS LABELS [--encoders NAME:SIZE ...]

No network is trained. `classes` is the share of labelled rows that the nearest class mean gets right, with means from
the other videos and each video centred; classes that no other video has are left out. `edge` is how far the best single
cut of the rows of two neighbouring segments lies from the labels' own.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

from plr.formats.files import read_annotations
from plr.inputs.kinds import VideoRecording
from plr.inputs.video import Extractor, choose_encoder, sample
from plr.schemas.inputs import FeatureOptions
from plr.settings import Settings
from plr_train.train import export_frame_encoder

CANDIDATES = [
    *(f"facebook/dinov2-small:{size}" for size in (224, 168, 112)),
    *(f"microsoft/resnet-{depth}:224" for depth in (18, 50)),
]


def class_accuracy(videos):
    """`videos` are (centred features, each row's class or None)."""
    right = []
    for index, (features, classes) in enumerate(videos):
        others = [video for other, video in enumerate(videos) if other != index]
        rows, names = (np.concatenate(column) for column in zip(*others, strict=True))
        known = sorted(set(names) - {None})
        means = np.array([rows[names == name].mean(axis=0) for name in known])
        nearest = np.array(known, object)[
            (features @ (means / np.linalg.norm(means, axis=1)[:, None]).T).argmax(axis=1)
        ]
        right += (nearest == classes)[np.isin(classes, known)].tolist()
    return np.mean(right)


def edge_errors(features, times, segments):
    for one, other in pairwise(sorted(segments, key=lambda segment: segment.start)):
        inside = (times >= one.start) & (times <= other.end)
        rows, at = features[inside], times[inside]
        cut = min(range(1, len(rows)), key=lambda cut: sum(len(p) * p.var(axis=0).sum() for p in np.split(rows, [cut])))
        yield abs(at[cut - 1 : cut + 1].mean() - (one.end + other.start) / 2)


def measure(extractor, files, labels):
    """The encoder alone gets the same pictures in the same batches, straight after each video's extraction."""
    video_spec, whole, alone, count, videos, errors = extractor.spec, 0, 0, 0, [], []
    for name, path in files.items():
        with path.open("rb") as file:
            pictures = np.stack([picture for picture, _ in sample(file, video_spec.rate, video_spec.size)])
            began = time.perf_counter()
            features = extractor.extract(file)
        between = time.perf_counter()
        for first in range(0, len(pictures), extractor.batch):
            extractor.encode(pictures[first : first + extractor.batch])
        whole, alone, count = whole + between - began, alone + time.perf_counter() - between, count + len(pictures)
        times, segments = video_spec.grid.to_seconds(np.arange(len(features))), labels[name].segments
        classes = [next((s.label for s in segments if s.start <= at < s.end), None) for at in times]
        videos.append((features - features.mean(axis=0), np.array(classes, object)))
        errors += edge_errors(features, times, segments)
    print(
        f"{video_spec}: {count / whole:.1f} frames a second, {alone / whole:.0%} of the encoder's own rate; "
        f"classes {class_accuracy(videos):.2f}, edge {np.mean(errors):.2f} s",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--encoders", nargs="+", default=CANDIDATES, metavar="NAME:SIZE")
    arguments = parser.parse_args()
    for name, _, size in (given.rpartition(":") for given in arguments.encoders):
        chosen = choose_encoder(FeatureOptions(encoder=name, size=size), None, export_frame_encoder)
        files = {path.stem: path for path in VideoRecording.files(arguments.videos)}
        measure(Extractor(*chosen, Settings.load().compute), files, read_annotations(arguments.labels))


if __name__ == "__main__":
    main()

"""What unlabelled videos are worth: the default method, its rivals at equal steps, and ablations.

    python benchmarks/teaching.py DATA [--tables default methods ablations cost] [--on test|dev]

DATA holds salads, repcount and hapt (see docs/benchmarks.md). Choose designs with `--on dev`, never on test.
Runs and scores resume from --work; delete that folder after changing the code.
"""

import argparse
import json
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from cases import THRESHOLDS, Case
from plr.core.annotations import Segment, Video, spans_of
from plr.core.files import write_file
from plr.core.segments import class_overlaps
from plr.engine.pipeline import Pipeline
from plr.inputs.folder import RecordingFolder
from plr.metrics.scores import score_detections
from plr.schemas.inputs import InputOptions
from plr_train.data.dataset import load_dataset
from plr_train.data.selection import TrainingVideos
from plr_train.model import Model, TorchNetwork
from plr_train.options import Options
from plr_train.stages.loop import train_run
from plr_train.stages.run import load_parts, part_of
from plr_train.stages.schedule import Schedule
from plr_train.stages.teacher import Teacher
from plr_train.stages.trainer import Trainer

# Only the default runs calibrate confidence; comparisons rank by the weights that calibration starts from.
QUICK = {"calibration_folds": 0}
PAPER = QUICK | {"method": "paper"}
NO_AWL = PAPER | {"awl": "off"}
VARIANTS = {
    "plr": {},
    "supervised": QUICK | {"method": "supervised"},
    "mean-teacher": QUICK | {"method": "mean-teacher"},
    "paper": PAPER,
    "plr, uncalibrated": QUICK,
    "plr without PLSR": QUICK | {"plsr": False},
    "plr without the student's noise": QUICK | {"student_noise": 0, "student_gain": 0, "student_shift": 0},
    "plr without unlabelled videos": QUICK | {"unlabelled_share": 0},
    "paper without PLSR, BS or AWL": NO_AWL | {"plsr": False},
    "paper with PLSR (K = 0)": NO_AWL | {"votes": 0},
    "paper with PLSR and BS noise": NO_AWL | {"vote_jitter": 0},
    "paper with PLSR and BS (K = 2)": NO_AWL | {"votes": 2},
    "paper with PLSR and BS (K = 4)": NO_AWL,
    "paper with PLSR and BS (K = 8)": NO_AWL | {"votes": 8},
    "BMN, supervised": QUICK | {"detector": "bmn", "method": "supervised"},
    "BMN, plr": QUICK | {"detector": "bmn"},
}
METHODS = ["plr", "supervised", "mean-teacher", "paper"]
ABLATIONS = ["plr", "paper", *list(VARIANTS)[5:]]
# Each line of a table: the variant, the data set, the share of labels and the splits that it averages.
TABLES = {
    "default": [("plr", name, share, range(splits)) for share, splits in ((10, 3), (60, 1)) for name in THRESHOLDS],
    "methods": [(method, name, 10, range(3)) for name in ("salads", "repcount") for method in METHODS],
    "ablations": [
        *(("plr, uncalibrated", "salads", share, [0]) for share in (20, 40)),
        *((variant, "salads", 10, [0]) for variant in ABLATIONS),
    ],
}


@cache
def load(case, unlabelled):
    folder = RecordingFolder(case.folder / "features", InputOptions(rate=case.rate))
    selection = TrainingVideos(case.annotations, folder)
    kept = selection.labelled(case.ids)
    return load_dataset(kept, folder, unlabelled=selection.unlabelled(kept) if unlabelled else None)


def train(case, variant):
    options = Options.preset("small", **VARIANTS[variant])
    dataset = load(case, options.unlabelled_share > 0)
    if not options.unlabelled_share:
        options = options.model_copy(update={"student_steps": Schedule.plan(dataset, options).steps})
    return dataset, train_run(dataset, options, case.runs, "cpu", lambda *_: None)


def encoded(case, pipeline, spec, videos):
    for name, video in videos.items():
        yield name, video, pipeline.encode(np.load(case.folder / "features" / f"{name}.npy"), spec.grid)


def score(case, run, on):
    """Average mAP of the whole pipeline, and of the detector's own spans and scores."""
    spec, truth, found = run.result(), case.scored(on), defaultdict(dict)
    pipeline = Pipeline(TorchNetwork(Model(*load_parts(run))), spec)
    for name, _, video in encoded(case, pipeline, spec, truth):
        moved = pipeline.find(video)
        spans, labels, scores = pipeline.detections(video)
        if spec.decoding.classless:
            labels = pipeline.move(video, spans, labels, 0).labels
        outputs = {
            "mAP": (moved.spans, moved.labels, pipeline.confidence_in(moved)),
            "uncalibrated": (moved.spans, moved.labels, run.config.spec.calibration.detected(moved.confidence_logits)),
            "detector alone": (spans, labels, scores),
        }
        for key, columns in outputs.items():
            rows = zip(*(column.tolist() for column in columns), strict=True)
            found[key][name] = Video([Segment(*span, spec.classes[label], chance) for span, label, chance in rows])
    return {key: 100 * score_detections(truth, found[key], THRESHOLDS[case.name]).average_map for key in found}


def first_teacher(run):
    learner, edges = load_parts(run)
    learner.load_state_dict(part_of(run.load("detector"), "average"))
    return learner, edges


def pseudo_label_tiou(case, run):
    """Of the first teacher's detections that score 0.2 and touch a true segment of their class."""
    spec = run.result()
    spec = spec.model_copy(update={"decoding": spec.decoding.model_copy(update={"min_score": 0.2})})
    pipeline, pairs = Pipeline(TorchNetwork(Model(*first_teacher(run))), spec), []
    for _, truth, video in encoded(case, pipeline, spec, case.scored("dev")):
        moved, true = pipeline.find(video), truth.segments
        labels = [spec.classes[label] for label in moved.labels]
        both = (class_overlaps(s, labels, spans_of(true), [t.label for t in true]) for s in (moved.given, moved.spans))
        pairs += zip(*(overlaps.max(axis=1) for overlaps in both), strict=True)
    before, after = np.mean([pair for pair in pairs if max(pair) > 0], axis=0)
    return {"dev pseudo-label tIoU before": before, "dev pseudo-label tIoU after": after}


def measure(on, case, variants):
    """One process has all of a case's variants, so that each finds the first stage of those before it."""
    torch.set_num_threads(1)
    path = case.work / f"scores-{on}.json"
    scores = json.loads(path.read_text()) if path.exists() else {}
    for variant in (variant for variant in variants if variant not in scores):
        began = time.monotonic()
        _, run = train(case, variant)
        scores[variant] = score(case, run, on)
        if variant in ("plr", "paper") and (case.name, case.share, case.split) == ("salads", 10, 0):
            scores[variant] |= pseudo_label_tiou(case, run)
        write_file(path, json.dumps(scores, indent=1).encode())
        print(f"{case.work.name}, {variant}: {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
    return scores


def print_cost(case):
    """A student's step with its share of the labelling, with and without refining."""
    torch.set_num_threads(1)
    for variant in ("plr", "paper"):
        dataset, run = train(case, variant)
        options, (learner, edges) = run.config.options, first_teacher(run)
        schedule = Schedule.plan_student(dataset, options)
        plain, refining = (
            Teacher(dataset, options.model_copy(update=changes), run.result(), edges)
            for changes in ({"plsr": False, "awl": "off"}, {})
        )
        trainer = Trainer(dataset, schedule, torch.device("cpu"), refining, learner)
        trainer.advance()
        step = seconds(trainer.advance, 15)
        without, with_ = (
            step + seconds(partial(teacher.label, learner, schedule.round(0), 0), 3) / schedule.round_steps
            for teacher in (plain, refining)
        )
        print(f"{variant}: {1000 * without:.0f} ms plain, {1000 * with_:.0f} ms refining, {with_ / without - 1:+.0%}")


def seconds(work, repeats):
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return float(np.median(times))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=[*TABLES, "cost"], default=[*TABLES, "cost"])
    parser.add_argument("--on", choices=["test", "dev"], default="test")
    parser.add_argument("--jobs", type=int, default=2, help="models that train at once, on one thread each")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    arguments = parser.parse_args()
    case = partial(Case, arguments.data, arguments.work)
    tables = {title: lines for title, lines in TABLES.items() if title in arguments.tables}

    planned = defaultdict(dict)
    for variant, name, share, splits in (line for lines in tables.values() for line in lines):
        for split in splits:
            planned[case(name, share, split)][variant] = None
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        scores = dict(zip(planned, pool.map(partial(measure, arguments.on), planned, planned.values()), strict=True))

    for title, lines in tables.items():
        print(f"\n{title}, on {arguments.on}: the mean, then each split")
        for variant, name, share, splits in lines:
            each = [scores[case(name, share, split)][variant] for split in splits]
            print(f"{name}, {share}%, {variant}")
            for key in each[-1]:
                values = [split[key] for split in each]
                print(f"  {key:<28} {np.mean(values):7.3f}   " + " ".join(f"{value:.3f}" for value in values))
    if "cost" in arguments.tables:
        print("\nthe cost of refining, on salads' first split")
        print_cost(case("salads", 10, 0))


if __name__ == "__main__":
    main()

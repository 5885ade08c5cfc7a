"""Activity records on the public data sets, and the record layer's speed.

    python benchmarks/records.py DATA [--parts variants default videos speed] [--peer CHECKOUT] [--on test|dev]

`variants` trains window classifiers on the raw signals of three quarters of hapt's training subjects, and fits each
policy on the other quarter. `default` is `plr train` on those signals, with all labels and with 10%. `videos` holds
records against thresholded detections, with accuracy.py's models. `--peer` is a checkout of
rudykon/Wearable-IMU-Activity-Segmentation-Pipeline, whose decoder needs scikit-learn. Runs resume from --work.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import records_speed
from cases import Case, train
from plr import Refiner
from plr.cli.label_files import print_classes, print_variants
from plr.cli.terminal import print_table
from plr.core.annotations import Segment, Video, in_subset, spans_of
from plr.core.segments import RIGHT_TIOU, class_overlaps
from plr.engine.evidence import own_evidence
from plr.metrics.plots import save_timeline
from plr.metrics.refinement import calibration_error
from plr.metrics.report import record_report, users_of
from plr.metrics.scores import score_records
from plr.schemas.records import Policy
from plr.timeline.fit import Labelled, fit_policy, values_to_try
from plr.timeline.layer import SOURCE, timeline
from published_decoder import PublishedDecoder

SAMPLE_RATE, USER = 50, r"user\d+"
FUSIONS = {"5 s + 8 s": "two-scale", "average": "average", "weighted": "weighted", "LBSA": "lbsa"}


def timeline_video(found):
    return Video([Segment(r.start, r.end, r.label, r.confidence) for r in found.records], duration=found.duration)


def signal(case, name):
    return np.load(case.folder / "signals" / f"{name}.npy")


def on_signals(case, model, ids, *options):
    return partial(train, case, model, ids, "signals", "--sample-rate", SAMPLE_RATE, *options)


def subjects(case):
    """The training recordings -> those to train on, and those of every fourth subject"""
    users = users_of(in_subset(case.annotations, "train"), None, USER)
    held = sorted(set(users.values()))[::4]
    return [[name for name, user in users.items() if (user in held) == side] for side in (False, True)]


def variants(case, model, on, peer):
    refiner, labels, held_ids = Refiner.load(model), case.annotations, subjects(case)[1]
    truth = in_subset(labels, "test") if on == "test" else {name: labels[name] for name in held_ids}
    evidence = {name: own_evidence(refiner.encode(signal(case, name))) for name in {*truth, *held_ids}}
    held, own = [Labelled(evidence[name], labels[name].segments) for name in held_ids], refiner.bundle.manifest.policy

    def fitted(start, **more):
        return fit_policy(held, start, {**values_to_try(start, held), "fusion": (), **more})

    # The source's Top-K is its protocol's number of activities, and so is this one.
    most = round(float(np.median([len(recording.truth) for recording in held])))
    trl = {
        name: fitted(Policy(fusion=fusion), edges=("keep", "snap")).changed(top_k=most)
        for name, fusion in FUSIONS.items()
    }
    durations = fitted(Policy(decoder="durations", habits=own.habits))
    policies = {
        **{f"{name} + TRL": policy for name, policy in trl.items() if name != "LBSA"},
        "LBSA + relaxed Top-K": trl["LBSA"].changed(top_k=0),
        "LBSA + TRL": trl["LBSA"],
        "the source's constants": SOURCE,
        "LBSA + TRL, snap within 2 s": trl["LBSA"].changed(edges="snap", snap_seconds=2),
        "LBSA + TRL, refiner": trl["LBSA"].changed(edges="refine"),
        "LBSA + durations": durations,
        "LBSA + durations, refiner": durations.changed(edges="refine"),
        "this model's default": own,
    }
    found = {
        title: {name: timeline_video(timeline(evidence[name], policy)) for name in truth}
        for title, policy in policies.items()
    }
    if peer:
        tuned = peer.tuned(held)
        found["the published decoder, tuned"] = {name: Video(peer.decode(evidence[name], tuned)) for name in truth}
    reports = {title: record_report(truth, each, users_of(truth, None, USER)) for title, each in found.items()}
    print(f"\nWindow classifiers on {len(truth)} recordings. LBSA + TRL was fitted to", end=" ")
    print(trl["LBSA"].model_dump(exclude_defaults=True))
    print_variants(reports)
    print("\nLBSA + TRL")
    print_classes(reports["LBSA + TRL"])
    name = min(truth)
    lanes = {title: each[name].segments for title, each in found.items() if "constants" not in title}
    save_timeline(case.root / "records.png", name, {"truth": truth[name].segments, **lanes})


def default(runs, on):
    reports, errors = {}, {}
    for title, (case, model) in runs.items():
        refiner, truth = Refiner.load(model), case.scored(on)
        found = {name: timeline_video(refiner.records(signal(case, name))) for name in truth}
        reports[title] = record_report(truth, found, users_of(truth, None, USER))
        errors[title] = round(confidence_error(truth, found), 3)
    print("\nThe default model, from raw signals")
    print_variants(reports)
    print(f"Calibration error of the records: {errors}\n\n{next(iter(reports))}")
    print_classes(next(iter(reports.values())))


def confidence_error(truth, found):
    def labelled(video):
        return spans_of(video.segments), [segment.label for segment in video.segments]

    right = [class_overlaps(*labelled(found[n]), *labelled(truth[n])).max(axis=1) > RIGHT_TIOU for n in truth]
    return calibration_error(np.array([s.score for n in truth for s in found[n].segments]), np.concatenate(right))


def videos(cases, on):
    rows = []
    for case in cases:
        refiner, truth = Refiner.load(case.work / "plr"), case.scored(on)
        encoded = {name: refiner.encode(np.load(case.folder / "features" / f"{name}.npy")) for name in truth}
        found = {name: refiner.detect(video, min_confidence=0).segments for name, video in encoded.items()}

        def thresholded(floor, found=found, truth=truth):
            kept = {n: [Segment(s.start, s.end, s.label) for s in found[n] if s.confidence >= floor] for n in found}
            return score_records(truth, {name: Video(segments) for name, segments in kept.items()}).total.f1

        records = {name: timeline_video(refiner.records(video)) for name, video in encoded.items()}
        figures = [thresholded(refiner.info.min_confidence), max(map(thresholded, np.arange(0.05, 0.9, 0.05)))]
        figures += [score_records(truth, records).total.f1, confidence_error(truth, records)]
        rows.append([f"{case.name}, split {case.split}", *(f"{figure:.3f}" for figure in figures)])
    print("\nMicro-F1 with 10% of the labels")
    print_table(["", "default threshold", "best threshold in hindsight", "records", "their calibration error"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    parser.add_argument("--parts", nargs="+", default=["variants", "default", "videos", "speed"])
    parser.add_argument("--splits", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--on", choices=["test", "dev"], default="test")
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--jobs", type=int, default=2, help="Trainings at once, of one thread each.")
    given = parser.parse_args()
    peer = given.peer and PublishedDecoder(given.peer)

    hapt = [Case(given.data, given.work, "hapt", 10, split) for split in given.splits]
    others = [Case(given.data, given.work, name, 10, s) for name in ("salads", "repcount") for s in given.splits]
    windows, whole = given.work / "signals-windows", given.work / "signals-all"
    models = {f"10%, split {case.split}": (case, case.work / "signals") for case in hapt}
    trainings = {
        "variants": [on_signals(hapt[0], windows, subjects(hapt[0])[0], "--detector", "windows")],
        "default": [on_signals(case, model, case.ids) for case, model in models.values()],
        "videos": [partial(c.train, "plr") for c in others],
        "speed": [on_signals(hapt[0], whole, None)],
    }
    if given.on == "test":
        models = {"all labels": (hapt[0], whole), **models}
        trainings["default"] += trainings["speed"]
    with ThreadPoolExecutor(given.jobs) as pool:
        list(pool.map(lambda run: run(), dict.fromkeys(run for part in given.parts for run in trainings[part])))

    if "variants" in given.parts:
        variants(hapt[0], windows, given.on, peer)
    if "default" in given.parts:
        default(models, given.on)
    if "videos" in given.parts:
        videos(others, given.on)
    if "speed" in given.parts:
        records_speed.decoders(peer)
        records_speed.whole_days(whole, [signal(hapt[0], name) for name in subjects(hapt[0])[0]], SAMPLE_RATE)


if __name__ == "__main__":
    main()

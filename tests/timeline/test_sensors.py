"""From signals to records, through every interface, with a detector and with window classifiers."""

import json
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

import clips
import motion
import plr
from helpers import serving, spans, until
from plr.core.errors import InputError
from plr.core.segments import tiou
from plr.formats.files import read_annotations
from plr_train import train
from plr_train.detectors.window_classifiers import WindowClassifier

TRUTH = clips.random_actions(9)
SIGNAL = motion.recording(TRUTH, 40, seed=9)
QUICK = clips.QUICK | {"edge_steps": 30, "steps": 70}
KINDS = {
    "actionformer": QUICK | {"student_steps": 30},
    "windows": QUICK | {"scales": [0.5, 1, 2], "hop": 0.5, "filters": 4, "window_batch": 16, "calibration_folds": 1},
}


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    """Four recordings with labels on their rows, and one without."""
    folder = tmp_path_factory.mktemp("signals")
    for number in range(5):
        segments = clips.random_actions(number)
        lines = motion.table(motion.recording(segments, 40, number), segments if number < 4 else None)
        motion.write(folder / f"day {number}.csv", lines)
    return folder


@pytest.fixture(scope="module", params=KINDS)
def model(request, signals, tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    train(signals, signals, path, detector=request.param, **KINDS[request.param])
    with serving(path, PLR_STORE=str(path / "store")) as url, plr.Client(url) as client:
        yield SimpleNamespace(path=path, url=url, client=client, refiner=plr.Refiner.load(path))


def assert_true(records):
    assert [record.label for record in records] == [label for *_, label in TRUTH]
    assert tiou(spans(records), np.array([edges for *edges, _ in TRUTH])).mean() > 0.8


def test_every_interface_gives_the_same_right_records(model, cli, tmp_path):
    table = motion.write(tmp_path / "new" / "a.csv", motion.table(SIGNAL))
    (tmp_path / "arrays").mkdir()
    np.save(tmp_path / "arrays" / "a.npy", SIGNAL)
    expected = model.refiner.records(SIGNAL)

    stored = model.client.upload(SIGNAL)
    posted = httpx.post(f"{model.url}/records", files={"signal": table.read_bytes()}).json()["records"]
    cli("extract", table.parent, "--model", model.path, "--out", tmp_path / "features")
    for source in ("new", "arrays", "features"):
        cli("records", "--model", model.path, "--features", tmp_path / source, "--out", tmp_path / f"{source}.json")
    cli("jobs", "submit", table.parent, "--records", "--url", model.url, "--out", tmp_path / "job.json")

    assert_true(expected.records)
    assert model.client.records(SIGNAL) == model.client.records(stored) == expected
    files = [read_annotations(tmp_path / f"{name}.json")["a"].segments for name in ("new", "arrays", "features", "job")]
    for records in (*files, [SimpleNamespace(**record) for record in posted]):
        assert spans(records) == pytest.approx(spans(expected.records), abs=0.01)


def test_the_model_detects_and_refines_on_a_signal_of_another_rate(model):
    faster = motion.recording(TRUTH, 40, rate=50)

    refined = model.refiner.refine(faster, [(a - 0.3, b + 0.3, None) for a, b, _ in TRUTH], rate=50)

    assert_true(refined.segments)
    assert_true(sorted(model.refiner.detect(faster, rate=50).segments[: len(TRUTH)], key=lambda s: s.start))


def test_no_record_bridges_a_dropout_and_every_reply_names_it(model, cli, tmp_path):
    signal = motion.recording([(5, 11, "run")], 20)
    signal[150:175] = np.nan
    np.save(tmp_path / "a.npy", signal)

    found = model.client.records(signal)
    run = cli("records", "--model", model.path, "--features", tmp_path, "--out", tmp_path / "out.csv")

    assert spans(found.dropouts) == pytest.approx(np.array([[7.5, 8.75]]), abs=0.06)
    assert found.records
    assert not tiou(spans(found.records), spans(found.dropouts)).any()
    assert model.client.detect(signal).dropouts == found.dropouts
    assert "in all, the first at 7.5 s" in run.notes


def test_still_short_and_empty_recordings(model):
    assert model.refiner.records(motion.recording([], 30)).records == []
    for samples in (1, 5):
        assert model.refiner.records(motion.recording([], 1)[:samples]).records == []
    with pytest.raises(InputError, match="no rows"):
        model.refiner.records(np.empty((0, 3)))
    with pytest.raises(InputError, match="4 channels, not 3 channels"):
        model.client.records(np.ones((100, 4)))


def test_the_source_preset_and_other_decoders_are_there_to_be_asked_for(model):
    assert model.client.records(SIGNAL, preset="source").records == []
    for decoder in ("viterbi", "durations"):
        policy = {"decoder": decoder, "edges": "refine", "transitions": [0.5, 0.25, 0.25, 0.1], "min_confidence": 0}
        assert_true(model.client.records(SIGNAL, policy=policy).records)


def late_posteriors():
    times = np.arange(200) / 5 - 0.3
    jump, run = (sum((a <= times) & (times < b) for a, b, name in TRUTH if name == own) for own in ("jump", "run"))
    return 0.05 + 0.85 * np.column_stack([run, 1 - jump - run, jump])


def test_a_callers_posteriors_alone_and_with_the_refiner(model):
    given = {"posteriors": [{"values": late_posteriors(), "hop": 0.2}], "classes": ["run", "Background", "jump"]}
    truth = np.array([edges for *edges, _ in TRUTH])

    alone, refined = model.client.records(**given), model.client.records(SIGNAL, **given)
    job = model.client.submit([{"id": "a", "records": given}]).id
    (result,) = until(lambda: list(model.client.results(job)))

    assert spans(alone.records) == pytest.approx(truth + 0.4)
    assert tiou(spans(refined.records), truth).mean() > tiou(spans(alone.records), truth).mean()
    assert result.records == alone.records
    with pytest.raises(InputError, match="end at 20 s and at 40 s"):
        model.client.records(SIGNAL[:400], **given)


def test_posteriors_need_no_model_and_a_policy_can_be_fitted_and_reused(cli, tmp_path):
    for window in (1, 2):
        (tmp_path / str(window)).mkdir()
        np.save(tmp_path / str(window) / "a.npy", late_posteriors()[round(2.5 * window) + 1 :])
    motion.write(tmp_path / "labels.csv", ["video,start,end,label", *(f"a,{a},{b},{name}" for a, b, name in TRUTH)])
    command = "records", "--hop", 0.2, "--classes", "run,background,jump"
    command += "--posteriors", f"1={tmp_path / '1'}", "--posteriors", f"2={tmp_path / '2'}"

    fitted = cli(*command, "--fit", tmp_path / "labels.csv", "--out", tmp_path / "one.csv")
    cli(*command, "--policy", tmp_path / "one.policy.json", "--out", tmp_path / "two.csv")

    assert "its F1 is 1.000" in fitted.notes
    assert_true(read_annotations(tmp_path / "one.csv")["a"].segments)
    assert (tmp_path / "one.csv").read_text() == (tmp_path / "two.csv").read_text()
    assert json.loads((tmp_path / "one.policy.json").read_text())["top_k"] == 0


def test_a_recording_is_never_overwritten_by_the_output(cli, signals):
    run = cli("records", "--model", "none", "--features", signals, "--out", signals / "day 0.csv")

    assert "would overwrite" in run.error


def test_window_classifiers_refuse_features(cli, synthetic, tmp_path):
    options = "--features", synthetic.features, "--detector", "windows", "--out", tmp_path

    assert "--sample-rate" in cli("train", synthetic.folder / "annotations.json", *options).error


def test_the_classifier_has_the_published_number_of_weights():
    # Less the biases of its convolutions, which batch normalisation cancels.
    assert sum(weights.numel() for weights in WindowClassifier(6, 6, 64).parameters()) == 1_409_990 - 832


def test_records_of_a_video_model(refiner, video, http):
    found = refiner.records(video.features).records
    posted = http.post("/records", json={"features": video.features.tolist()}).json()

    assert [record.label for record in found] == [segment.label for segment in video.truth]
    assert tiou(spans(found), spans(video.truth)).min() > 0.5
    assert posted["records"] == [record.model_dump() for record in found]

"""The store keeps all of a recording or a job, or none of it, and an id means the same to every model."""

import errno
import io
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import motion
import plr
import plr_train
from helpers import TINY, npy, serving, spans, until
from plr.inputs.kinds import ArrayRecording, SignalRecording
from plr.inputs.recording import ModelInput
from plr.schemas.inputs import GridOptions
from plr.schemas.jobs import JobRequest, JobResult
from plr.store import Store
from plr.store.blobs import Blobs

SEGMENTS = [(1, 4, "jump"), (6, 10, "run")]
SIGNAL = motion.recording(SEGMENTS, 12.55)


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("[!.]*") if path.is_file())


@pytest.fixture(scope="module")
def sensor_models(tmp_path_factory):
    """Two that take the same signals and make features of one width, at different rates."""
    folder = tmp_path_factory.mktemp("sensors")
    motion.write(signals := folder / "signals" / "a.csv", motion.table(SIGNAL, SEGMENTS))
    options = TINY | {"steps": 2, "calibration_folds": 0, "windows": [9], "method": "supervised"}
    for rate in (2.5, 4):
        plr_train.train(signals, signals, folder / str(rate), rate=rate, **options)
    return [plr.Refiner.load(folder / name) for name in ("2.5", "4")]


def test_a_later_model_makes_its_own_features_of_a_stored_signal(sensor_models, tmp_path):
    (first, later), table = sensor_models, "\n".join(motion.table(SIGNAL)).encode()
    recordings = Store(str(tmp_path), first, 2**20).recordings
    own = later.detect(SIGNAL, min_confidence=0).segments

    for upload in (ArrayRecording(io.BytesIO(npy(SIGNAL))), SignalRecording(io.BytesIO(table))):
        stored = recordings.put(upload, first).features_id
        recordings.opened(stored, first)
        found = later.detect(recordings.opened(stored, later), min_confidence=0).segments
        assert spans(found) == pytest.approx(spans(own), abs=1e-3)


def test_stored_features_of_one_model_are_refused_to_another(sensor_models, tmp_path):
    first, later = sensor_models
    recordings, features = Store(str(tmp_path), first).recordings, ArrayRecording(SIGNAL).features(first.input).values

    stored = recordings.put(ArrayRecording(io.BytesIO(npy(features))), first).features_id

    assert first.detect(recordings.opened(stored, first)) == first.detect(SIGNAL)
    with pytest.raises(plr.InputError, match="made for another model"):
        recordings.opened(stored, later)
    # Format 1 did not say which model an array was for, but its rate does.
    about = tmp_path / "features" / f"{stored}.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"made_by": None}))
    with pytest.raises(plr.InputError, match="give it the signal itself"):
        recordings.opened(stored, later)


def test_stored_samples_take_their_uploads_grid_back_and_become_features_once(sensor_models, tmp_path):
    first, recordings = sensor_models[0], Store(str(tmp_path), sensor_models[0]).recordings
    stored = recordings.put(ArrayRecording(io.BytesIO(npy(SIGNAL))), first)

    video = recordings.opened(stored.features_id, first, GridOptions(rate=stored.rate, offset=stored.offset))

    assert first.detect(video) == first.detect(SIGNAL)
    assert len(files(tmp_path / "features" / stored.features_id)) == 1
    recordings.delete(stored.features_id)
    assert files(tmp_path) == []


def test_one_array_has_an_id_of_its_own_for_each_model_that_names_its_columns():
    array = ArrayRecording(io.BytesIO(npy(np.ones((4, 2)))))

    ids = {array.settled(ModelInput(made_by=names)).content_id() for names in (None, ("a", "b"), ("b", "a"))}

    assert len(ids) == 3


def test_a_label_in_a_signals_last_partial_row_is_judged_and_not_cut(sensor_models):
    candidates = [(12.51, 12.535, "run"), (10.5, 12.5, "run")]

    inside, across = sensor_models[0].refine(SIGNAL, candidates[:1]), sensor_models[0].refine(SIGNAL, candidates[1:])

    assert spans(inside.segments).tolist() == [[12.51, 12.535]]
    assert 0 < inside.segments[0].confidence < 1
    assert across.segments[0].end == 12.5


def test_a_deletion_that_races_an_upload_leaves_all_or_nothing(refiner, tmp_path):
    recordings, content = Store(str(tmp_path), refiner).recordings, npy(np.ones((2000, 16), np.float32))

    def upload():
        return recordings.put(ArrayRecording(io.BytesIO(content)), refiner).features_id

    stored = upload()
    # The order that did harm: the deletion took the new source, and came too early for the new description.
    (tmp_path / "features" / f"{stored}.npy").unlink()
    assert recordings.find(stored, ArrayRecording) is None
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            upload()
            again, deleted = pool.submit(upload), pool.submit(recordings.delete, stored)
            assert (again.result(), deleted.result()) == (stored, None)
            if recordings.find(stored, ArrayRecording):
                assert len(recordings.opened(stored, refiner, reuse=False).latent) == 2000


def failing(monkeypatch, key_part, error):
    write = Blobs.write

    def full(self, key, *arguments, **options):
        if key_part in key:
            raise error
        return write(self, key, *arguments, **options)

    monkeypatch.setattr(Blobs, "write", full)


def test_a_refused_job_or_upload_leaves_nothing(refiner, video, tmp_path, monkeypatch):
    store, full = Store(str(tmp_path), refiner), OSError(errno.ENOSPC, "full")
    failing(monkeypatch, "/items/1", full)
    failing(monkeypatch, ".json", full)

    with pytest.raises(OSError, match="full"):
        store.ledger.submit(JobRequest(items=[{"id": n, "features_id": "f"} for n in range(300)]), "model", None)
    with pytest.raises(OSError, match="full"):
        store.recordings.put(ArrayRecording(io.BytesIO(npy(video.features))), refiner)

    assert files(tmp_path) == []


def test_what_a_killed_upload_left_goes_in_time_and_nothing_else(refiner, video, tmp_path):
    recordings = Store(str(tmp_path), refiner).recordings
    whole, cut = (recordings.put(ArrayRecording(io.BytesIO(npy(video.features + n))), refiner) for n in (0, 1))
    (tmp_path / "features" / f"{cut.features_id}.json").unlink()
    (tmp_path / "changing").mkdir(exist_ok=True)
    for stored in (whole, cut):
        (tmp_path / "changing" / f"features.{stored.features_id}.0").touch()
    left = files(tmp_path)

    recordings.remove_abandoned()
    assert files(tmp_path) == left
    for mark in (tmp_path / "changing").iterdir():
        os.utime(mark, (time.time() - 7200,) * 2)
    recordings.remove_abandoned()

    assert files(tmp_path) == [f"features/{whole.features_id}.{ending}" for ending in ("json", "npy")]


def test_a_jobs_options_are_stored_once(refiner, tmp_path):
    habits = {f"class {n}": {"count": 2, "seconds": 2, "spread": 0.3} for n in range(50)}
    items = [{"id": n, "features_id": "f"} for n in range(1000)]
    request, ledger = (
        JobRequest(items=items, records={"policy": {"habits": habits}}),
        Store(str(tmp_path), refiner).ledger,
    )

    job = ledger.submit(request, "model", None)

    written = sum((tmp_path / name).stat().st_size for name in files(tmp_path))
    assert written < 2 * len(request.model_dump_json(exclude_unset=True))
    assert ledger.item(job, 999).records == request.records


def test_a_job_that_is_deleted_while_its_results_stream_says_so(demo, refiner, tmp_path, capfd):
    ledger = Store(str(tmp_path), refiner).ledger
    job = ledger.submit(JobRequest(items=[{"id": n, "features_id": "f"} for n in range(96)]), "model", None)
    for index in range(job.total):
        ledger.publish(job, index, JobResult(id=index, segments=[], notes="x" * 400_000))

    with serving(demo.model, PLR_STORE=str(tmp_path)) as url, plr.Client(url) as client:
        results = client.results(job.id)
        next(results)
        client.delete_job(job.id)
        with pytest.raises(plr.InputError, match="deleted while its results were being read"):
            list(results)
        until(lambda: not client.jobs())

    assert "Traceback" not in capfd.readouterr().err


def test_an_item_may_be_large_only_in_its_posteriors(refiner, tmp_path, monkeypatch):
    monkeypatch.setattr("plr.store.ledger._MOST_BYTES", 1000)
    ledger, records = Store(str(tmp_path), refiner).ledger, {"posteriors": [{"values": [[0, 1]] * 500}]}

    assert ledger.submit(JobRequest(items=[{"id": 1, "records": records}]), "model", None).total == 1
    with pytest.raises(plr.InputError, match="shorten notes"):
        ledger.submit(JobRequest(items=[{"id": 1, "records": records, "notes": "x" * 1000}]), "model", None)
    with pytest.raises(plr.InputError, match="more than numbers"):
        refiner.records(posteriors=[{"values": [["a", 1]]}])


def test_an_idempotency_key_of_format_1_still_finds_its_job(refiner, tmp_path):
    items = [
        {"id": 1, "features_id": "f", "candidates": [[1, 2, "a"]], "rate": 3, "max_shift": 1, "notes": {"a": 1}},
        {"id": 2, "features_id": "f", "progress": 0.5},
        {"id": 3, "features_id": "f", "records": {"preset": "source"}},
    ]
    request, ledger = (
        JobRequest(items=items, tolerance=0.2, min_confidence=0.3, offset=1),
        Store(str(tmp_path), refiner).ledger,
    )
    job = ledger.submit(request, "model", "key")
    # The digest that version 0.1.0 gives this request.
    released = job.model_copy(update={"format_version": 1, "digest": "b691a6135f3e47367d600875a0b417ad"})
    (tmp_path / "jobs" / job.id).write_text(released.model_dump_json(exclude={"options"}))

    assert ledger.submit(request, "model", "key").key == job.key
    with pytest.raises(plr.InputError, match="has other items"):
        ledger.submit(JobRequest(items=items), "model", "key")

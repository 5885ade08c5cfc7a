import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plr
from plr.core.errors import BundleError
from plr.engine.bundle import Bundle, _checksum
from plr.engine.manifest import Manifest
from plr.schemas.jobs import JobRequest, JobResult
from plr.store.blobs import Blobs
from plr.store.ledger import Ledger
from plr.store.models import Models


def new_job(folder, count):
    ledger = Ledger(Blobs(str(folder)))
    request = JobRequest(items=[{"id": index, "features_id": "f"} for index in range(count)])
    return ledger, ledger.submit(request, "model", None)


def outcome(index, text):
    """A failure, unless `text` is empty."""
    return JobResult(id=index, error=text) if text else JobResult(id=index, segments=[], notes="é" * index)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 9), st.text("a\né", max_size=3)), max_size=30))
def test_the_first_outcome_of_each_item_is_the_one_counted_and_returned(tmp_path_factory, writes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("plr.store.ledger.BLOCK", 3)
        (ledger, job), first = new_job(tmp_path_factory.mktemp("store"), 10), {}

        for index, text in writes:
            assert ledger.publish(job, index, outcome(index, text)) == (index not in first)
            first.setdefault(index, text)
            status = ledger.status(job)
            assert (status.succeeded + status.failed, status.failed) == (len(first), sum(map(bool, first.values())))

        lines = b"".join(ledger.results(job)).splitlines()
        assert list(map(JobResult.model_validate_json, lines)) == [outcome(*pair) for pair in sorted(first.items())]
        left, offered = [index for index in range(10) if index not in first], ledger.next_items(job)
        assert offered == left[: len(offered)]
        assert bool(offered) == bool(left)


def test_of_racing_writers_one_wins_and_three_get_an_attempt(tmp_path):
    ledger, job = new_job(tmp_path, 1)

    with ThreadPoolExecutor(8) as pool:
        attempts = list(pool.map(lambda _: ledger.begin_attempt(job, 0), range(8)))
        won = list(pool.map(lambda n: ledger.publish(job, 0, outcome(0, str(n))), range(8)))

    assert (sum(map(bool, attempts)), sum(won)) == (3, 1)
    assert json.loads(b"".join(ledger.results(job)))["error"] == str(won.index(True))


def test_an_outcome_that_a_power_cut_emptied_is_run_again(tmp_path):
    ledger, job = new_job(tmp_path, 1)
    ledger.publish(job, 0, outcome(0, ""))
    next(tmp_path.glob("work/*/outcomes/0/0")).write_bytes(b"")

    assert ledger.next_items(job) == [0]
    assert ledger.is_wanted(job, 0)


def test_only_jobs_that_ended_long_enough_ago_expire(tmp_path):
    (ledger, ended), (_, unfinished) = new_job(tmp_path, 1), new_job(tmp_path, 1)
    ledger.end(ended)

    ledger.expire(timedelta(days=1))
    assert len(ledger.newest(9, 0)) == 2
    ledger.expire(timedelta(seconds=-1))

    assert [status.id for status in ledger.newest(9, 0)] == [unfinished.id]
    assert not list(tmp_path.rglob(f"{ended.id}*"))


def test_a_job_of_a_newer_format_is_refused_and_holds_up_no_other(tmp_path):
    (ledger, newer), (_, other) = new_job(tmp_path, 1), new_job(tmp_path, 1)
    (tmp_path / "jobs" / newer.id).write_text('{"format_version": 99}')

    with pytest.raises(BundleError, match="upgrade plr"):
        ledger.job(newer.id)
    assert list(ledger.open_jobs()) == [other]
    assert [status.id for status in ledger.newest(9, 0)] == [other.id]


def test_a_late_result_of_a_deleted_job_cannot_reach_the_next_with_its_key(tmp_path):
    ledger = Ledger(Blobs(str(tmp_path)))
    old = ledger.submit(JobRequest(items=[{"id": "old", "features_id": "f"}]), "model", "key")
    ledger.delete(old.key)
    new = ledger.submit(JobRequest(items=[{"id": "new", "features_id": "f"}]), "model", "key")

    assert not ledger.publish(old, 0, outcome(0, ""))
    ledger.end(old)
    ledger.expire(timedelta(seconds=-1))

    assert new.id == old.id
    assert ledger.status(ledger.job(new.id)).state == "queued"
    assert list(ledger.open_jobs()) == [new]


def test_a_file_browsers_own_files_are_ignored(tmp_path):
    ledger, job = new_job(tmp_path, 2)
    ledger.publish(job, 0, outcome(0, ""))
    for folder in [path for path in tmp_path.rglob("*") if path.is_dir()]:
        (folder / ".DS_Store").write_text("x")

    assert [status.succeeded for status in ledger.newest(9, 0)] == [1]
    assert [ledger.next_items(job) for job in ledger.open_jobs()] == [[1]]


def test_a_kept_model_reads_back_though_its_manifest_lacks_an_optional_field(refiner, tmp_path):
    fields = refiner.bundle.manifest.model_dump(mode="json", exclude={"encoder_reach"})
    older = Bundle(Manifest.model_validate(fields | {"checksum": _checksum(fields)}), refiner.bundle.graphs)

    models = Models(Blobs(str(tmp_path)), refiner)

    checksum = models.keep(plr.Refiner(older, refiner.compute))

    assert models.with_checksum(checksum).bundle == older

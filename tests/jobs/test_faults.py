import json
import signal
import subprocess
import sys

import httpx
import pytest
from faulty import BLOCK, BREAKS, GATED, KILLS, RAISES
from sites import features

import plr
from helpers import free_port, listening, program, until
from plr.engine.bundle import Bundle
from plr.engine.manifest import ModelSpec


def all_as_detected(results, lengths, refiner):
    expected = {rows: refiner.detect(features(rows), min_confidence=0.01) for rows in set(lengths)}
    return [(r.model, r.segments) for r in results] == [(expected[n].model, expected[n].segments) for n in lengths]


def test_two_workers_race_while_one_of_them_redis_and_the_api_are_killed(site, refiner):
    redis, api = site.redis(), site.api()
    workers = {worker.pid: worker for worker in (site.worker(), site.worker())}
    lengths = [4] * 10 + [GATED] + [4, 5] * 2 * BLOCK
    job = site.submit(lengths)

    # The video in hand goes to the other worker.
    until(lambda: site.calls(GATED) and set(site.calls()) == set(workers))
    workers[site.calls(GATED)[0]].kill()
    until(lambda: set(site.calls(GATED)) == set(workers))

    redis.kill()
    until(lambda: httpx.get(f"{site.url}/ready").status_code == 503)
    meanwhile = site.submit([6, 7])
    api.kill()
    api.wait()
    site.api()
    assert site.client.status(job).state == "running"
    site.redis()
    site.open_gate()

    assert all_as_detected(site.finish(job), lengths, refiner)
    assert all_as_detected(site.finish(meanwhile), [6, 7], refiner)
    assert len(site.calls()) == len(lengths) + 2 + 1
    assert httpx.get(f"{site.url}/ready").status_code == 200
    assert "p4ss" not in site.log
    assert all(json.loads(line)["message"] for line in site.log.splitlines())


def test_a_video_that_kills_its_worker_fails_after_three_tries_and_the_rest_finish(site):
    site.redis()
    site.api()
    job = site.submit([4, KILLS, 5, RAISES, 6])

    for _ in range(3):
        assert site.worker().wait(90) == -signal.SIGKILL
    site.worker()

    errors = [result.error for result in site.finish(job)]
    assert errors[::2] == [None] * 3
    assert "3 attempts: its worker died" in errors[1]
    assert "3 attempts: MemoryError" in errors[3]
    assert len(site.calls(KILLS)) == len(site.calls(RAISES)) == 3


def test_neither_a_broken_worker_nor_a_graceful_stop_costs_an_attempt(site):
    redis = site.redis()
    site.api()
    broke = site.submit([BREAKS, 5, 5])
    assert site.worker().wait(90) == 1
    assert site.client.cancel(broke).failed == 0
    (site.folder / "calls").write_text("")
    job, worker = site.submit([GATED, 4, 4, 4]), site.worker()
    until(lambda: site.calls(GATED))
    # Two videos are fetched at once, so the second may have run first.
    begun, (mark,) = site.calls(), site.folder.glob(f"store/work/{job}.*/attempts/0.0")

    # Not even a frozen Redis holds the worker up.
    redis.send_signal(signal.SIGSTOP)
    worker.terminate()
    until(lambda: not mark.exists())
    site.open_gate()

    assert worker.wait(90) == 0
    assert site.calls() == begun
    assert site.client.status(job).succeeded == len(begun)


def test_cancelling_keeps_the_results_so_far_and_runs_no_more(site):
    site.api()
    job = site.submit([4, 4, GATED, *[5] * 20])
    until(lambda: site.calls(GATED))

    cancelled = site.client.cancel(job)
    site.open_gate()
    site.finish(site.submit([6]))

    assert (cancelled.state, cancelled.succeeded, cancelled.failed) == ("cancelled", 2, 0)
    assert site.client.status(job) == cancelled
    assert [result.id for result in site.client.results(job)] == [0, 1]
    assert not site.calls(5)


def test_a_job_survives_the_api_alone_and_ends_on_its_own_model(site, refiner, tmp_path):
    bundle = refiner.bundle
    fields = bundle.manifest.model_dump(include=set(ModelSpec.model_fields))
    fields["calibration"]["trust"] = 0.1
    Bundle.of(ModelSpec.model_validate(fields), bundle.graphs).write(tmp_path / "other")
    api, lengths = site.api(), [40, GATED, 41]
    job = site.submit(lengths)
    until(lambda: site.calls(GATED))

    api.kill()
    api.wait()
    site.open_gate()
    site.api(tmp_path / "other")

    assert all_as_detected(site.finish(job), lengths, refiner)
    assert all_as_detected(site.finish(site.submit([40])), [40], plr.Refiner.load(tmp_path / "other"))
    assert site.client.info.model != refiner.info.model


@pytest.mark.skipif(sys.platform != "linux", reason="raises a running process's limit")
def test_a_full_disk_is_an_error_that_leaves_no_partial_file_and_loses_no_video(site, refiner):
    import resource

    api = site.api()
    job = site.submit([GATED, 400], notes="long " * 999)
    before = set(site.folder.glob("store/features/*"))

    def largest_file(size):
        resource.prlimit(api.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    largest_file(4000)
    site.open_gate()
    with pytest.raises(plr.PlrError, match="storage failed"):
        site.client.upload(features(900))
    with pytest.raises(plr.PlrError, match="storage failed"):
        site.client.submit([{"id": "x" * 9000, "features_id": "none"}])
    until(lambda: len(site.calls(GATED)) > 3)
    largest_file(resource.RLIM_INFINITY)

    assert all_as_detected(site.finish(job), [GATED, 400], refiner)
    assert set(site.folder.glob("store/features/*")) == before
    assert not list(site.folder.glob("store/**/*#*"))
    assert [status.id for status in site.client.jobs()] == [job]


def test_the_api_and_a_worker_share_a_bucket(site, refiner):
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "s3cr3t-key"}
    options = [f"-{name}.port={port}" for name, port in ports.items()]
    options += [f"-{name}.port.grpc={free_port()}" for name in ports]
    options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    options += ["-master.volumeSizeLimitMB=8", "-volume.max=20", "-master.raftHashicorp"]
    quiet = {"env": keys, "stderr": subprocess.DEVNULL, "cwd": site.folder}
    site.spawn(program("weed"), "server", f"-dir={site.folder}", "-s3", *options, **quiet)
    endpoint = f"http://127.0.0.1:{ports['s3']}"
    site.env |= keys | {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true", "PLR_STORE": "s3://labels/team"}
    site.redis()
    site.api()
    site.worker()
    until(lambda: listening(ports["s3"]))
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(keys.values())]
    until(lambda: not subprocess.run(["curl", "-sf", "-X", "PUT", *signed, f"{endpoint}/labels"]).returncode)
    lengths = [40, 41, RAISES, 40]

    job = site.submit(lengths)
    results = site.finish(job)
    site.client.delete_job(job)

    assert "3 attempts" in results.pop(2).error
    assert len(site.calls(RAISES)) == 3
    assert all_as_detected(results, [40, 41, 40], refiner)
    assert site.client.jobs() == []
    assert not (site.folder / "store").exists()
    assert "s3cr3t" not in site.log

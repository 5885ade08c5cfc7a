"""One video of a job, from its attempt mark to its outcome."""

import logging
from functools import lru_cache

from prometheus_client import Counter, Histogram

from plr.core.errors import BundleError, InputError, NotFoundError
from plr.engine.refiner import Refiner
from plr.job_schemas import JobItem, JobResult
from plr.jobs.blobs import Blobs
from plr.jobs.features import FeatureStore
from plr.jobs.ledger import ATTEMPTS, Job, Ledger
from plr.jobs.models import kept_model
from plr.settings import Device

log = logging.getLogger(__name__)

_VIDEOS = Counter("plr_job_videos", "Videos whose outcome this process published.", ["outcome"])
_SECONDS = Histogram("plr_job_video_seconds", "Time of one attempt at a video.")


class Runner:
    """Runs one video at a time, so that a crash is charged to the video that caused it."""

    def __init__(self, blobs: Blobs, refiner: Refiner, device: Device) -> None:
        self.ledger, self._blobs, self._own = Ledger(blobs), blobs, refiner
        self._other = lru_cache(maxsize=2)(lambda checksum: Refiner(kept_model(blobs, checksum), device))
        self._mark: str | None = None
        self._stopping = False

    def run(self, name: str, index: int) -> Job | None:
        """-> the job, unless it is gone or too new. A failure of the store leaves the video for the next sweep."""
        try:
            job = self.ledger.job(name)
            if not self._stopping and self.ledger.is_wanted(job, index):
                self._settle(job, index)
        except (NotFoundError, BundleError):
            return None
        except OSError as error:
            log.error("The store failed (%s); the video will be tried again.", error, extra={"job": name})
            self._forgive()
            return None
        finally:
            self._mark = None
        return job

    def stop(self) -> None:
        """Begin no other video. The one in hand may finish, and is not to blame if this process is killed first."""
        self._stopping = True
        self._forgive()

    def _forgive(self) -> None:
        if mark := self._mark:
            try:
                self.ledger.forgive(mark)
            except OSError as error:
                log.error("The store failed (%s), so an attempt stays counted.", error)

    def _settle(self, job: Job, index: int) -> None:
        item, result, cause = self.ledger.item(job, index), None, "its worker died, perhaps for lack of memory"
        while result is None and (mark := self.ledger.begin_attempt(job, index)):
            self._mark = mark
            try:
                with _SECONDS.time():
                    result = self._label(job, item)
            except OSError:
                raise
            except (InputError, BundleError) as error:
                result = JobResult(id=item.id, notes=item.notes, error=str(error))
            except Exception as error:
                log.exception("An attempt failed.", extra={"job": job.id, "video": item.id})
                cause = f"{type(error).__name__}; see the worker's log"
        result = result or JobResult(id=item.id, notes=item.notes, error=f"gave up after {ATTEMPTS} attempts: {cause}")
        if self.ledger.publish(job, index, result):
            _VIDEOS.labels("failed" if result.error else "succeeded").inc()
            if result.error:
                log.warning("A video failed: %s", result.error, extra={"job": job.id, "video": item.id})

    def _label(self, job: Job, item: JobItem) -> JobResult:
        refiner = self._own if job.model == self._own.bundle.manifest.checksum else self._other(job.model)
        video = FeatureStore(self._blobs, refiner, 0).encoded(item.features_id, item.rate, item.offset)
        if item.candidates is None:
            reply = refiner.detect(video, min_confidence=item.min_confidence, progress=item.progress)
        else:
            options = item.model_dump(include={"tolerance", "max_shift", "progress"})
            reply = refiner.refine(video, item.candidates, **options)
        return JobResult(id=item.id, notes=item.notes, trained_on=refiner.trained_on(str(item.id)), **dict(reply))

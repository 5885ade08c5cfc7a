"""One video of a job, from its attempt mark to its outcome."""

import errno
import logging
import threading
from dataclasses import replace
from functools import cached_property, lru_cache
from tempfile import TemporaryFile
from typing import Any

from prometheus_client import Counter, Histogram

from plr.core.errors import BundleError, InputError, NotFoundError, SetupError, TooNewError, UnavailableError
from plr.engine.refiner import Refiner
from plr.labelstudio.client import LabelStudio
from plr.labelstudio.predictions import pre_labels
from plr.schemas.jobs import JobItem, JobResult
from plr.schemas.replies import StoredVideo
from plr.schemas.tasks import MoveOptions
from plr.settings import Settings
from plr.store.blobs import Blobs
from plr.store.features import FeatureStore
from plr.store.ledger import ATTEMPTS, Job, Ledger
from plr.store.models import kept_model

log = logging.getLogger(__name__)

_VIDEOS = Counter("plr_job_videos", "Videos whose outcome this process published.", ["outcome"])
_SECONDS = Histogram("plr_job_video_seconds", "Time of one attempt at a video.")


class Runner:
    """Runs one video at a time, so that a crash is charged to the video that caused it."""

    def __init__(self, blobs: Blobs, refiner: Refiner, settings: Settings) -> None:
        def other(checksum: str) -> FeatureStore:
            # CUDA graphs cannot be recorded while requests are using the GPU.
            compute = replace(refiner.compute, cuda_graphs=False)
            return FeatureStore(blobs, Refiner(kept_model(blobs, checksum), compute), 0)

        self.ledger, self._blobs, self._settings = Ledger(blobs), blobs, settings
        self._own, self._other = FeatureStore(blobs, refiner, 0), lru_cache(maxsize=2)(other)
        self._warn_once = lru_cache(maxsize=64)(log.warning)
        self._mark: str | None = None
        self._stopping = False
        # Held while a video is in hand.
        self.busy = threading.Lock()
        # Set once the model fails on any input, as after a fault of the GPU.
        self.broken = False

    def run(self, name: str, index: int) -> Job | None:
        """-> the job, if all went well. Otherwise the video is left for the next sweep, at no cost to it."""
        with self.busy:
            try:
                job = self.ledger.job(name)
                if not self._stopping and self.ledger.is_wanted(job, index):
                    self._settle(job, index)
                self._mark = None
                return job
            except NotFoundError:
                self._warn_once(f"Job {name} is not in {self._blobs}: it was deleted, or PLR_STORE is not the API's.")
            except TooNewError as error:
                self._warn_once(f"Job {name} is left for another worker: {error}")
            except OSError as error:
                log.error("The store failed (%s); the video will be tried again.", error, extra={"job": name})
            except UnavailableError as error:
                self._warn_once(f"Job {name} waits: {error}")
            except SetupError as error:
                log.error("This process runs no more videos: %s", error)
                self.broken = self._stopping = True
            self._forgive()
            self._mark = None
            return None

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
            # `stop` may have come while the mark was being written.
            if self._stopping:
                self._forgive()
            try:
                with _SECONDS.time():
                    result = self._label(job, item)
            except (TooNewError, UnavailableError):
                raise
            except (InputError, BundleError, SetupError) as error:
                result = JobResult(id=item.id, notes=item.notes, error=str(error))
            except Exception as error:
                if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                log.exception("An attempt failed.", extra={"job": job.id, "video": item.id})
                cause = f"{type(error).__name__}; see the worker's log"
                self._check_model()
                # An attempt that is forgiven would otherwise be repeated for ever.
                if self._stopping:
                    return
        result = result or JobResult(id=item.id, notes=item.notes, error=f"gave up after {ATTEMPTS} attempts: {cause}")
        if self.ledger.publish(job, index, result):
            _VIDEOS.labels("failed" if result.error else "succeeded").inc()
            if result.error:
                log.warning("A video failed: %s", result.error, extra={"job": job.id, "video": item.id})

    def _check_model(self) -> None:
        """A process that fails on everything would otherwise fail a whole job, faster than others could run it."""
        try:
            self._own.refiner.warm_up()
        except Exception as error:
            raise SetupError(f"the model has stopped working ({type(error).__name__}); restart it") from error

    @cached_property
    def _studio(self) -> LabelStudio:
        return LabelStudio(self._settings)

    def _label(self, job: Job, item: JobItem) -> JobResult:
        store = self._own if job.model == self._own.refiner.bundle.manifest.checksum else self._other(job.model)
        refiner, stored = store.refiner, self._stored_video(store, item)
        features_id = stored.features_id if stored else item.features_id
        video = None if features_id is None else store.opened(features_id, item.rate, item.offset)
        found: dict[str, Any]
        if item.records or video is None:
            options: dict[str, Any] = {"min_confidence": item.min_confidence}
            options |= {name: value for name, value in item.records or () if value is not None}
            found = dict(refiner.records(video, **options))
        else:
            if item.candidates is None:
                reply = refiner.detect(video, min_confidence=item.min_confidence, progress=item.progress)
            else:
                reply = refiner.refine(video, item.candidates, **item.model_dump(include=set(MoveOptions.model_fields)))
            found = dict(reply) | {"duration": video.extent[1], "dropouts": reply.dropouts or None}
        if item.task and stored:
            segments = found["records" if item.records else "segments"]
            self._studio.push(item.task, pre_labels(item.task, segments, found["model"], stored.seconds))
        video_id = stored.features_id if stored else None
        return JobResult(
            id=item.id, notes=item.notes, video=video_id, trained_on=refiner.trained_on(str(item.id)), **found
        )

    def _stored_video(self, store: FeatureStore, item: JobItem) -> StoredVideo | None:
        if item.task is None:
            return store.videos.find(item.features_id or "") if store.refiner.info.video_spec else None
        if stored := store.videos.of_task(item.task):
            return stored
        with TemporaryFile() as file:
            self._studio.download(item.task, file)
            return store.videos.put(file, item.task)

"""One video of a job, from its attempt mark to its outcome."""

import errno
import logging
import threading
from functools import lru_cache

from prometheus_client import Counter, Histogram

from plr.core.errors import BundleError, InputError, NotFoundError, SetupError, TooNewError, UnavailableError
from plr.engine.model import Model
from plr.inputs.kinds import VideoRecording
from plr.labelstudio.predictions import StudioTasks
from plr.refining.candidates import unchanged
from plr.schemas.jobs import JobItem, JobResult
from plr.schemas.tasks import Task
from plr.schemas.tolerance import Told
from plr.settings import Settings
from plr.store import Store
from plr.store.ledger import ATTEMPTS, Job
from plr.tasks import Given, is_auto, result_of, shared_tolerance

log = logging.getLogger(__name__)

_VIDEOS = Counter("plr_job_videos", "Videos whose outcome this process published.", ["outcome"])
_SECONDS = Histogram("plr_job_video_seconds", "Time of one attempt at a video.")


def _refused(item: JobItem, cause: str) -> JobResult:
    if item.keep_unusable and item.candidates is not None:
        return JobResult(id=item.id, notes=item.notes, segments=[unchanged(one, cause) for one in item.candidates])
    return JobResult(id=item.id, notes=item.notes, error=cause)


class Runner:
    """Runs one video at a time, so that a crash is charged to the video that caused it."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.ledger, self.studio = store, store.ledger, StudioTasks(store, settings)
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
                where = self.store.blobs
                self._warn_once(f"Job {name} is not in {where}: it was deleted, or PLR_STORE is not the API's.")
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
                    result = self._label(job, item, last=mark == job.attempt_key(index, ATTEMPTS - 1))
            except (TooNewError, UnavailableError):
                raise
            except InputError as error:
                result = _refused(item, str(error))
            except (BundleError, SetupError) as error:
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
            self.store.models.current.warm_up()
        except Exception as error:
            raise SetupError(f"the model has stopped working ({type(error).__name__}); restart it") from error

    def _label(self, job: Job, item: JobItem, *, last: bool) -> JobResult:
        """`last` says that this is the item's last attempt."""
        model, recordings = self.store.models.with_checksum(job.model), self.store.recordings
        if item.task:
            return self.studio.pre_label(item, item.task, model)
        stored, task = item.features_id, item.task_for(item.candidates)
        recording = None if stored is None else recordings.opened(stored, model, item, reuse=False)
        if is_auto(task):
            # Working it out reads other videos. If one of those kills its worker, each video is judged by itself.
            shared = self.ledger.tolerance(job, lambda: "auto" if last else self._shared_tolerance(job, model))
            task = task.model_copy(update={"tolerance": shared})
        result = result_of(item.id, task, recording, model)
        takes_videos = model.input.no_model or model.info.video_spec
        is_video = takes_videos and recordings.find(stored or "", VideoRecording)
        return result.model_copy(update={"notes": item.notes, "video": stored if is_video else None})

    def _shared_tolerance(self, job: Job, model: Model) -> Told:
        def fetch(index: int) -> tuple[Task, Given]:
            task = (item := self.ledger.item(job, index)).task_for(item.candidates)
            stored = item.features_id if is_auto(task) else None
            return task, self.store.recordings.opened(stored, model, item, reuse=False) if stored else None

        return shared_tolerance(job.total, fetch, model)

"""Label Studio's tasks as stored videos, and their pre-labels. `tasks/` in the store says which video a task has."""

import hashlib
from contextlib import suppress
from functools import cached_property
from tempfile import TemporaryFile

from plr.engine.model import Model
from plr.engine.pipeline import Encoded
from plr.inputs.kinds import VideoRecording
from plr.labelstudio.client import LabelStudio
from plr.labelstudio.predictions import pre_labels
from plr.schemas.jobs import JobItem, JobResult, StudioTask
from plr.schemas.replies import StoredRecording
from plr.settings import Settings
from plr.store import Store
from plr.tasks import result_of


class StudioTasks:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings

    def ready(self, task: StudioTask, model: Model) -> tuple[Encoded, float] | None:
        """The task's video and its length in seconds, if its features have been made."""
        video, recordings = self._video(task), self._store.recordings
        if video and recordings.has_features(video.features_id, model):
            return recordings.opened(video.features_id, model), video.seconds or 0
        return None

    def pre_label(self, item: JobItem, task: StudioTask, model: Model) -> JobResult:
        """One item of a job: fetch the video unless the store has it, label it, and push the prediction."""
        if not (video := self._video(task)):
            with TemporaryFile() as file:
                self._client.download(task, file)
                video = self._store.recordings.put(VideoRecording(file), model)
            self._store.blobs.write(_key(task), video.features_id.encode())
        recording = self._store.recordings.opened(video.features_id, model, reuse=False)
        result = result_of(item.id, item.task_for(None), recording, model)
        found = result.records or result.segments or ()
        self._client.push(task, pre_labels(task, found, model.info.model, video.seconds or 0))
        return result.model_copy(update={"notes": item.notes, "video": video.features_id})

    @cached_property
    def _client(self) -> LabelStudio:
        return LabelStudio(self._settings)

    def _video(self, task: StudioTask) -> StoredRecording | None:
        with suppress(FileNotFoundError):
            return self._store.recordings.find(self._store.blobs.read(_key(task)).decode(), VideoRecording)
        return None


def _key(task: StudioTask) -> str:
    return f"tasks/{hashlib.sha256(repr((task.project, task.id, task.media)).encode()).hexdigest()[:32]}"

"""Uploaded videos, kept under an id made from their content."""

import hashlib
from contextlib import AbstractContextManager, suppress
from typing import IO

from plr.core.errors import NotFoundError, quoted
from plr.inputs.npy import features_id_of
from plr.inputs.video.frames import duration
from plr.schemas.base import as_json
from plr.schemas.jobs import StudioTask
from plr.schemas.replies import StoredVideo
from plr.store.blobs import Blobs, is_id


class VideoStore:
    """Holds `videos/<id>/file` and `videos/<id>/about`, and in `tasks/` which video a Label Studio task has."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def put(self, file: IO[bytes], task: StudioTask | None = None) -> StoredVideo:
        stored = StoredVideo(seconds=duration(file), features_id=features_id_of(file, None))
        self._blobs.write(f"videos/{stored.features_id}/file", file)
        self._blobs.write(f"videos/{stored.features_id}/about", as_json(stored))
        if task:
            self._blobs.write(_task_key(task), stored.features_id.encode())
        return stored

    def find(self, video_id: str) -> StoredVideo | None:
        with suppress(FileNotFoundError, ValueError):
            if is_id(video_id):
                return StoredVideo.model_validate_json(self._blobs.read(f"videos/{video_id}/about"))
        return None

    def of_task(self, task: StudioTask) -> StoredVideo | None:
        with suppress(FileNotFoundError):
            return self.find(self._blobs.read(_task_key(task)).decode())
        return None

    def describe(self, video_id: str) -> StoredVideo:
        if stored := self.find(video_id):
            return stored
        raise NotFoundError(f"there is no video {quoted([video_id])}; upload it with POST /videos")

    def open(self, video_id: str) -> AbstractContextManager[IO[bytes]]:
        return self._blobs.open(f"videos/{self.describe(video_id).features_id}/file")

    def delete(self, video_id: str) -> None:
        """With all the features that were extracted from it."""
        self._blobs.delete([f"videos/{self.describe(video_id).features_id}/about"])
        self._blobs.delete_folder(f"videos/{video_id}")


def _task_key(task: StudioTask) -> str:
    return f"tasks/{hashlib.sha256(repr((task.project, task.id, task.media)).encode()).hexdigest()[:32]}"

"""A video -> rows of features, in one pass and in memory that does not grow with its length."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, as_features
from plr.core.errors import PlrError, SetupError
from plr.core.progress import batches_ahead, show_progress
from plr.inputs.arrays import write_npy_parts
from plr.inputs.video.frames import duration, sample
from plr.runtime import choose_device, open_session
from plr.schemas.models import VideoFeatureSpec
from plr.settings import Compute

if TYPE_CHECKING:
    from plr.inputs.video.motion_rows import Part

_BATCH = {"cpu": 8, "cuda": 64}


class Extractor:
    """Safe to call from several threads."""

    def __init__(self, spec: VideoFeatureSpec, graph: bytes, compute: Compute) -> None:
        self.spec, self.batch = spec, 0
        if not spec.size:
            return
        try:
            device = choose_device(compute.device)
            self._session = open_session(graph, replace(compute, device=device, cuda_graphs=False))
            self.encode(np.zeros((2, spec.size, spec.size, 3), np.uint8))
        except PlrError:
            raise
        # ONNX Runtime's errors have no base of their own.
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise SetupError(f"{spec} does not run ({cause}); it must take uint8 [frames, size, size, 3]") from None
        self.batch = _BATCH[device]

    def encode(self, pictures: NDArray[np.uint8]) -> FloatArray:
        """[N, size, size, 3] -> [N, width]"""
        return self._session.run(None, {self._session.get_inputs()[0].name: pictures})[0]

    def write(self, video: IO[bytes], out: IO[bytes]) -> None:
        """As an .npy file. Row i describes the time around (i + 0.5) / rate."""
        seconds, done = round(duration(video)), 0

        def checked(rows: FloatArray) -> FloatArray:
            nonlocal done
            rows = as_features(rows, first_row=done)
            show_progress("seconds extracted", round((done := done + len(rows)) / self.spec.rate), seconds)
            return rows

        with closing(self._with_motion(video) if self.spec.motion else self._frames_alone(video)) as parts:
            write_npy_parts(out, map(checked, parts))

    def _frames_alone(self, video: IO[bytes]) -> Generator[FloatArray, None, None]:
        """The encoder's view of the whole frame that is shown at each row's centre."""
        with closing(batches_ahead(sample(video, self.spec.rate, self.spec.size or 0), self.batch)) as batches:
            for batch in batches:
                pictures, counts = zip(*batch, strict=True)
                for features, count in zip(self.encode(np.stack(pictures)), counts, strict=True):
                    # A frozen picture may serve hours of rows.
                    yield from (np.tile(features, (min(left, 1024), 1)) for left in range(count, 0, -1024))

    def _with_motion(self, video: IO[bytes]) -> Generator[FloatArray, None, None]:
        # OpenCV is slow to import.
        from plr.inputs.video.motion_rows import motion_parts

        with closing(motion_parts(self.spec, video)) as parts:
            yield from self._with_appearance(parts) if self.spec.size else (part.rows for part in parts)

    def _with_appearance(self, parts: Iterable["Part"]) -> Iterator[FloatArray]:
        """The encoder looks at every `rows_a_picture`-th row. Between its looks, the features go in a straight line."""
        step, waiting, pictures, seen = self.spec.rows_a_picture, list[FloatArray](), list[NDArray[np.uint8]](), None

        def finished(everything: bool) -> FloatArray:
            """The first of the waiting rows is that of the last look that has been `seen`."""
            nonlocal seen
            looks = [*([] if seen is None else [seen[-1:]]), *([self.encode(np.stack(pictures))] if pictures else [])]
            seen, rows = np.concatenate(looks), np.concatenate(waiting)
            done = len(rows) if everything else (len(seen) - 1) * step
            waiting[:], pictures[:] = [rows[done:]], []
            look, share = np.divmod(np.arange(done), step)
            first, second = (seen[index.clip(max=len(seen) - 1)] for index in (look, look + 1))
            return np.hstack([rows[:done], first + (second - first) * (share / step)[:, None]])

        for part in parts:
            waiting.append(part.rows)
            pictures += part.pictures
            if len(pictures) >= self.batch:
                yield finished(everything=False)
        yield finished(everything=True)

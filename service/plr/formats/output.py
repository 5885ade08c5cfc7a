"""A command's file or folder of labels. It takes the place of nothing that the command reads or a person made."""

import itertools
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from plr.core.annotations import UNREFINED, Annotations
from plr.core.errors import InputError
from plr.core.files import refuse_others_files, refuse_overwriting, write_files, write_folder
from plr.formats.files import files_to_write, format_of, label_files, output_format
from plr.formats.options import FormatOptions
from plr.formats.replies import as_video, names_of
from plr.schemas.jobs import JobResult

log = logging.getLogger(__name__)


class Output:
    def __init__(
        self, path: Path, to: str | None, options: FormatOptions, source: Path | None, *inputs: Path | None
    ) -> None:
        """`source` holds the labels that it is made from, whose format is `same`. `inputs` are all the other files."""
        if to == "same":
            if source is None:
                raise InputError("--to same needs a file of candidates to take the format of; name a format")
            to = format_of(source)
            options.as_given = True
        self.inputs = [source, *(label_files(source) if source else ()), *inputs]
        refuse_overwriting([path], self.inputs)
        self.path, self.format, self._options = path, output_format(path, options, to), options
        options.refuse_unused()

    def expect(self, videos: Annotations) -> None:
        """Refuses now, before the work, a folder that `write` would refuse for these videos."""
        if self.path.is_dir():
            empty = {name: replace(video, segments=[]) for name, video in videos.items()}
            refuse_others_files(self.path, self._files(empty))

    def write(self, videos: Annotations) -> None:
        files = self._files(videos)
        if self.path in files:
            write_files(files)
        else:
            write_folder(self.path, files)
        labelled = [video.segments for video in videos.values() if video.segments is not None]
        log.info("Wrote %d segments of %d videos to %s", sum(map(len, labelled)), len(labelled), self.path)

    def write_results(self, results: Sequence[JobResult], candidates: Annotations, *, failed: bool = False) -> None:
        """Rows that could not be refined come back as they were. A video that could not be labelled is left out: an
        empty entry would teach `plr train` that nothing happens in it. A run that `failed` replaces no earlier one.
        """
        videos = {name: video for name, video in candidates.items() if video.segments is None}
        for name, result in zip(names_of(results), results, strict=True):
            if name in candidates or not result.error:
                videos[name] = as_video(result, candidates.get(name))
        rows = [(name, segment) for name, video in videos.items() for segment in video.segments or ()]
        causes = [(name, str(segment.extra[UNREFINED])) for name, segment in rows if UNREFINED in segment.extra]
        if causes and len(causes) == len(rows):
            raise InputError(f"no segment could be refined; video {causes[0][0]!r}: {causes[0][1]}")
        if failed and all(result.error for result in results):
            return
        if failed and self.path.exists():
            log.warning("%s is left as it was, since the run failed.", self.path)
            marks = (f".partial{number or ''}" for number in itertools.count())
            places = (self.path.with_stem(self.path.stem + mark) for mark in marks)
            self.path = next(place for place in places if not place.exists())
        self.write({name: videos[name] for name in (*candidates, *videos) if name in videos})
        _explain(results, causes, len(rows))

    def _files(self, videos: Annotations) -> dict[Path, bytes]:
        files = files_to_write(self.path, videos, self._options, self.format)
        refuse_overwriting(files, self.inputs)
        return files


def _explain(results: Sequence[JobResult], causes: list[tuple[str, str]], rows: int) -> None:
    if causes:
        log.warning("%d of %d segments could not be judged, and are unchanged.", len(causes), rows)
    for (name, cause), times in Counter(causes).most_common(5):
        log.warning("%d in video %r: %s.", times, name, cause)
    tolerances = {result.tolerance for result in results if result.tolerance}
    if len(tolerances) == 1 and (tolerance := tolerances.pop()).moves:
        log.info("%s", tolerance.summary)
        log.info("To get the same result again, give --tolerance %s", tolerance)
    if unmoved := Counter(result.unmoved for result in results if result.unmoved):
        judged = [result for result in results if any(not segment.unrefined for segment in result.segments or ())]
        if unmoved.total() == len(judged):
            log.warning("Nothing was moved: %s.", unmoved.most_common(1)[0][0])

"""THUMOS14's text files: `<Class>_<subset>.txt`, with a video, a start and an end on each line."""

from collections import defaultdict
from collections.abc import Mapping

from plr.core.annotations import Annotations, Segment, Video
from plr.core.errors import InputError, errors_about
from plr.core.values import seconds, text


def loads(files: Mapping[str, str]) -> Annotations:
    """`files` holds each one's content, by its name without the ending."""
    segments: defaultdict[str, list[Segment]] = defaultdict(list)
    subsets: dict[str, str | None] = {}
    for stem, content in files.items():
        label, _, subset = stem.rpartition("_") if stem.endswith(("_val", "_test", "_train")) else (stem, "", "")
        for line, cells in enumerate(map(str.split, content.splitlines()), 1):
            with errors_about(f"{stem}: line {line}"):
                if len(cells) not in (0, 3):
                    raise InputError("give a video, a start and an end, with spaces between them")
                if cells:
                    span = seconds(cells[1], "start"), seconds(cells[2], "end")
                    segments[cells[0]].append(Segment(*span, text(label, "label")))
                    subsets[cells[0]] = subset or None
    return {name: Video(own, subsets[name]) for name, own in segments.items()}

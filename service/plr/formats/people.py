"""Reading the labels of several people: a file each, an `annotator` column, or a Label Studio task's annotations."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from plr.core.annotations import Annotations, People, Video
from plr.core.errors import InputError
from plr.core.names import VideoIds
from plr.formats.files import read_annotations
from plr.formats.options import FormatOptions


def read_people(
    paths: Sequence[Path], options: FormatOptions, named: Callable[[Annotations], Annotations] = dict
) -> People:
    """Each person has the videos that they labelled, and everybody calls a video by the same id.

    `named` gives a file's videos the ids under which their recordings are found.
    """
    if not paths:
        raise InputError("there is no file of labels; give at least one")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("a file of labels is given twice; give each once")
    options.by_person, people, subsets = True, People(), dict[str, str]()
    ids: list[str] = []
    for path, owner in zip(paths, _owners(paths), strict=True):
        videos = named(read_annotations(path, options))
        earlier = VideoIds(ids).find_each(videos)
        for own_name, video in videos.items():
            name = earlier[own_name] or own_name
            if video.subset and subsets.setdefault(name, video.subset).casefold() != video.subset.casefold():
                raise InputError(
                    f"{path}: video {name!r} is in the subset {subsets[name]!r} of another file; give it one"
                )
            for person, own in _shares(video, owner).items():
                if (known := people.setdefault(person, {}).get(name)) and known.segments is not None:
                    if own.segments is None:
                        continue
                    raise InputError(f"{path}: {person!r} has labelled video {name!r} in another file too; keep one")
                people[person][name] = own
        ids += [name for name in videos if not earlier[name]]
    return people or {_owners(paths)[0]: {}}


def _owners(paths: Sequence[Path]) -> list[str]:
    """Files' names without their endings, or their paths where those recur."""
    stems = [path.stem for path in paths]
    return [stem if stems.count(stem) == 1 else path.as_posix() for stem, path in zip(stems, paths, strict=True)]


def _shares(video: Video, owner: str) -> dict[str, Video]:
    if not video.by_person:
        return {owner: video}
    return {person or owner: replace(video, segments=own, by_person=None) for person, own in video.by_person.items()}

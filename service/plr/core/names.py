"""Matching video ids between files that spell them differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from urllib.parse import parse_qs, unquote, urlsplit

from plr.core.errors import InputError, quoted

BACKGROUND = "background"

VIDEO_ENDINGS = "mp4|m4v|mov|avi|mkv|webm|mpg|mpeg|wmv|mts|ts|flv|ogv|m2ts|3gp"
# ActivityNet puts "v_" on some files' ids, and annotation tools keep the media file's extension.
# Some of its ids begin with "v_" themselves, and so have it twice.
_ENDING = re.compile(rf"\.({VIDEO_ENDINGS}|wav|mp3|flac|csv|tsv|npy)$", re.IGNORECASE)
# Label Studio cuts an upload's path to 100 characters, and then ends it with seven random ones.
_CUT_UPLOAD = re.compile(r"(?=.{76,82}$)[^.]+_[A-Za-z0-9]{7}\.\w+$")
# What trackers make of a video's name. A project may have DLC_ in its own name, so known networks are tried first.
_POSE_FILES = (
    re.compile(r"(.+?)(?:DLC|DeepCut)_(?i:[a-z]*(?:net|next|pose|dekr|ctd)).*shuffle\d.*"),
    re.compile(r"(.+)(?:DLC|DeepCut)_.*shuffle\d.*"),
    re.compile(r"(.+?)_superanimal_.*"),
    re.compile(r".*?\.\d{3}_(.+)\.analysis"),
    re.compile(r"(.+?)(?:\.predictions)?(?:\.slp)?\.analysis"),
)
_LONGEST_FILE_NAME, _MOST_FOLDERS = 255, 100
_SLASH = re.compile(r"[/\\]")
_LINK = re.compile(r"\w\w+://|/data/(upload|local-files)/")


def clean(name: str) -> str:
    """One spelling for names that look alike: spaces vary, and macOS stores accents as separate characters."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def is_background(label: str) -> bool:
    """As sensors' files and classifiers name the lack of a class."""
    return label.casefold() in ("", BACKGROUND, "null", "none", "nan", "na", "n/a")


def look_alikes(labels: Iterable[str]) -> list[list[str]]:
    """Groups that differ only in letter case, width, or a closing full stop."""
    groups = defaultdict(list)
    for label in sorted(labels):
        groups[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(label)
    return [group for group in groups.values() if len(group) > 1]


def without_ending(name: str) -> str:
    return _ENDING.sub("", name)


def without_pose_suffix(stem: str) -> str:
    """The video's name in that of DeepLabCut's or SLEAP's file."""
    patterns = _POSE_FILES if len(stem) <= _LONGEST_FILE_NAME else ()
    found = next(filter(None, (pattern.fullmatch(stem) for pattern in patterns)), None)
    return without_ending(found[1]) if found else stem


def _bare_name(name: str) -> str:
    stem = re.sub(r"(?i)\.(h5|hdf5)$", "", without_ending(clean(name)))
    return re.sub("(?i)^(v_)+", "", without_pose_suffix(stem)).replace(" ", "_")


def _is_upload_of(upload: str, name: str) -> bool:
    """Label Studio keeps only a file name's letters, digits, dashes and dots, and has underscores for its spaces."""
    kept, given = _bare_name(re.sub(r"[^-\w.]", "", name.replace(" ", "_"))), _bare_name(upload)
    if _CUT_UPLOAD.match(upload) and len(kept) > len(given):
        return kept.startswith(given[:-8])
    return kept == given and " " not in upload and without_ending(upload) != upload


def _index_key(name: str) -> str:
    """What is left in every spelling of a name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFD", _bare_name(name)))


def name_in_url(url: str) -> str:
    """The file's name in a tool's link or path to it."""
    # As Label Studio names an upload that it keeps in a bucket.
    url = re.sub(r"^(?=upload/\d+/)", "/data/", url)
    if not re.match(r"/|\.\.?/|\w\w+://", url):
        return re.split(r"[/\\]", url)[-1] if re.search(r"[/\\].*\.\w+$", url) else url
    if url.startswith("file:"):
        return unquote(url.rpartition("/")[2])
    try:
        parts = urlsplit(url)
    except ValueError:
        raise InputError(f"{quoted([url])} is not a usable link; correct it") from None
    if parts.path.rstrip("/").endswith("/data/local-files") and (given := parse_qs(parts.query).get("d")):
        return given[0].rpartition("/")[2]
    name = unquote(parts.path.rpartition("/")[2])
    # Label Studio puts eight random digits in front of an upload's name.
    return re.sub("^[0-9a-f]{8}-", "", name) if "/data/upload/" in parts.path else name


def path_in_url(url: str) -> str:
    """`name_in_url`, behind the folders that the link gives. An upload has none."""
    name = name_in_url(url)
    if name == url or re.search(r"(^|/data/)upload/\d+/", url):
        return name
    if not re.match(r"/|\.\.?/|\w\w+://", url):
        folders = _SLASH.split(url)[:-1]
    elif url.startswith("file:"):
        folders = list(map(unquote, url.split("/")[1:-1]))
    elif "/data/local-files" in (parts := urlsplit(url)).path and (given := parse_qs(parts.query).get("d")):
        folders = given[0].split("/")[:-1]
    else:
        folders = list(map(unquote, parts.path.split("/")[:-1]))
    return "/".join([*(folder for folder in folders if folder not in ("", ".", "..")), name])


def names_of_links(links: Iterable[str], labelled: Collection[str] | None = None) -> dict[str, str]:
    """Each link's id: its file's name, or its path if one name stands for several files.

    Where only some are `labelled`, the others may share a name among themselves.
    """
    names, paths = {link: name_in_url(link) for link in links}, defaultdict(set)
    for link, name in names.items():
        paths[name].add(path_in_url(link))
    recurs = any(len(paths[names[link]]) > 1 for link in (names if labelled is None else labelled))
    return {link: path_in_url(link) for link in names} if recurs else names


def _split(name: str) -> tuple[tuple[str, ...], str]:
    """An id's folders, in one spelling, and its file's name."""
    *folders, file = _SLASH.split(path_in_url(name) if _LINK.match(name) else name)
    if not file or len(folders) > _MOST_FOLDERS:
        return (), name
    return tuple(clean(folder).replace(" ", "_") for folder in folders if folder not in ("", ".", "..")), file


class VideoIds:
    """A set of known ids to look other spellings up in. Either side may be a path, with more folders in front."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = set(known)
        self._by_key: defaultdict[str, list[str]] = defaultdict(list)
        self._parts = {name: _split(name) for name in sorted(self._known)}
        self._folders = {folders[:depth] for folders, _ in self._parts.values() for depth in range(1, len(folders) + 1)}
        for name, (_, file) in self._parts.items():
            self._by_key[_index_key(file)].append(name)

    def matches(self, name: str) -> list[str]:
        """The id itself if it is known, else all its other spellings."""
        if name in self._known:
            return [name]
        folders, file = _split(name)
        key, bare = _index_key(file), _bare_name(file)
        keys = [longer for longer in self._by_key if longer.startswith(key[:-7])] if _CUT_UPLOAD.match(file) else [key]
        near = (known for key in keys for known in self._by_key.get(key, ()))
        fits = {known: fit for known in near if (fit := self._fit(folders, self._parts[known][0]))}
        files = {known: self._parts[known][1] for known in fits}
        found = [known for known, own in files.items() if _bare_name(own) == bare or _is_upload_of(file, own)]
        found = found or [known for known, own in files.items() if _is_upload_of(own, file)]
        best = max((fits[known] for known in found), default=None)
        return [known for known in found if fits[known] == best]

    def _fit(self, asked: tuple[str, ...], known: tuple[str, ...]) -> tuple[int, bool] | None:
        """How many folders two paths share at their end, and whether that is all. None if they lead apart."""
        shared = min(len(asked), len(known))
        if shared and asked[-shared:] != known[-shared:]:
            return None
        # s2/01.mp4 is not the 01.mp4 at the top, where s2 is one of the subfolders.
        if any(asked[first:] in self._folders for first in range(len(asked) - shared)):
            return None
        return shared, len(asked) == len(known)

    def find(self, name: str) -> str | None:
        matches = self.matches(name)
        if len(matches) > 1:
            raise InputError(
                f"video {name!r} could be any of {quoted(matches)}; give its exact id or path, or rename one"
            )
        return matches[0] if matches else None

    def find_each(self, names: Iterable[str]) -> dict[str, str | None]:
        """For the names of different videos, no two of which may be the same known one."""
        found, taken = {name: self.find(name) for name in names}, dict[str, str]()
        for name, match in found.items():
            if match is not None and taken.setdefault(match, name) != name:
                raise InputError(f"videos {taken[match]!r} and {name!r} both match {match!r}; rename or remove one")
        return found

    def resolve(self, names: Iterable[str], option: str, place: str) -> list[str]:
        """The known spelling of each id that a user's `option` lists. All must be found in `place`."""
        found = {name: self.find(name) for name in names}
        if unknown := [name for name, match in found.items() if match is None]:
            raise InputError(f"{option} names {quoted(unknown)}, not found in {place}; check the ids and --subset")
        return list(dict.fromkeys(match for match in found.values() if match is not None))

"""Matching video ids between files that spell them differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import parse_qs, unquote, urlsplit

from plr.core.errors import InputError, quoted

BACKGROUND = "background"

VIDEO_ENDINGS = "mp4|m4v|mov|avi|mkv|webm|mpg|mpeg|wmv|mts|ts|flv|ogv|m2ts|3gp"
# ActivityNet puts "v_" on some files' ids, and annotation tools keep the media file's extension.
# Some of its ids begin with "v_" themselves, and so have it twice.
_ENDING = re.compile(rf"\.({VIDEO_ENDINGS}|wav|mp3|flac|csv|tsv|npy)$", re.IGNORECASE)
# Label Studio cuts an upload's path to 100 characters, and then ends it with seven random ones.
_CUT_UPLOAD = re.compile(r"(?=.{76,82}$)[^.]+_[A-Za-z0-9]{7}\.\w+$")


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


def _bare_name(name: str) -> str:
    return re.sub("(?i)^(v_)+", "", without_ending(clean(name))).replace(" ", "_")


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


class VideoIds:
    """A set of known ids to look other spellings up in."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = set(known)
        self._by_key: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(self._known):
            self._by_key[_index_key(name)].append(name)

    def matches(self, name: str) -> list[str]:
        """The id itself if it is known, else all its other spellings."""
        if name in self._known:
            return [name]
        key, bare = _index_key(name), _bare_name(name)
        keys = [longer for longer in self._by_key if longer.startswith(key[:-7])] if _CUT_UPLOAD.match(name) else [key]
        near = [known for key in keys for known in self._by_key.get(key, ())]
        found = [known for known in near if _bare_name(known) == bare or _is_upload_of(name, known)]
        return found or [known for known in near if _is_upload_of(known, name)]

    def find(self, name: str) -> str | None:
        matches = self.matches(name)
        if len(matches) > 1:
            raise InputError(f"video {name!r} could be any of {quoted(matches)}; give its exact id, or rename one")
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

"""Matching video ids between files that spell them differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from plr.core.errors import InputError, some

# ActivityNet puts "v_" on some files' ids, and annotation tools keep the media file's extension.
# Some of its ids begin with "v_" themselves, and so have it twice.
_DECORATION = re.compile(r"^(v_)+|\.(mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv|wav|csv|npy)$", re.IGNORECASE)


def clean(name: str) -> str:
    """One spelling for names that look alike: spaces vary, and macOS stores accents as separate characters."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _bare(name: str) -> str:
    return _DECORATION.sub("", clean(name))


class VideoIds:
    """A set of known ids to look other spellings up in."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = set(known)
        self._by_bare: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(self._known):
            self._by_bare[_bare(name)].append(name)

    def matches(self, name: str) -> list[str]:
        """The id itself if it is known, else all its other spellings."""
        return [name] if name in self._known else self._by_bare.get(_bare(name), [])

    def find(self, name: str) -> str | None:
        matches = self.matches(name)
        if len(matches) > 1:
            raise InputError(f"video {name!r} could be any of {some(matches)}; give its exact id")
        return matches[0] if matches else None

    def resolve(self, names: Iterable[str], option: str, place: str) -> list[str]:
        """The known spelling of each id that a user's `option` lists. All must be found in `place`."""
        found = {name: self.find(name) for name in names}
        if unknown := [name for name, match in found.items() if match is None]:
            raise InputError(f"{option} names {some(unknown)}, not found in {place}; check the ids and --subset")
        return list(dict.fromkeys(match for match in found.values() if match is not None))

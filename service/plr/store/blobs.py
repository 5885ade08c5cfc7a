"""Whole files in a folder or an S3 bucket. A reader sees all of a file or none of it."""

import errno
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, S3Store

from plr.core.errors import SetupError

if sys.platform != "win32":
    import fcntl

# obstore writes a folder's file as KEY#N, and then renames it. Every key has an id, which other programs' names lack.
_UNFINISHED = re.compile(r".*[0-9a-f]{32}.*#\d+")


class Entry(NamedTuple):
    name: str
    size: int
    written: datetime


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except AlreadyExistsError:
        raise FileExistsError from None
    except BaseError as error:
        cause = str(error).partition("\n")[0]
        code = int(match[1]) if (match := re.search(r"\(os error (\d+)\)", cause)) else errno.EIO
        code = errno.ETIMEDOUT if "TimedOut" in str(error) else code
        raise OSError(code, os.strerror(code), cause) from None


def is_id(name: str) -> bool:
    """Only such a name of a job, an array or a video may become part of a key."""
    return bool(re.fullmatch("[0-9a-f]{32}", name))


class Blobs:
    """Every failure is an `OSError`. A folder is made by the first write."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._folder = None if location.startswith("s3://") else Path(location).expanduser().absolute()
        if self._folder and "://" in location:
            raise SetupError("PLR_STORE is neither a folder nor s3://bucket/prefix; give one of those")

    def __str__(self) -> str:
        return str(self._folder or self._location)

    @cached_property
    def _store(self) -> LocalStore | S3Store:
        if self._folder:
            self._folder.stat()
            return LocalStore(self._folder)
        # obstore's own limit is on a whole body, however large. `client_options` would hide the other AWS_* variables.
        os.environ.setdefault("AWS_TIMEOUT", "30d")
        os.environ.setdefault("AWS_READ_TIMEOUT", "30s")
        # The default retries for three minutes, while a caller waits for an answer.
        return S3Store.from_url(self._location, retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=20)})

    def write(self, key: str, content: bytes | IO[bytes], *, once: bool = False, durable: bool = True) -> bool:
        """With `once`, the first writer wins, and the others get False."""
        if self._folder and "_store" not in vars(self):
            self._folder.mkdir(parents=True, exist_ok=True)
        try:
            with self._write_lock():
                self._put(key, content, once)
        except FileExistsError:
            return False
        if self._folder and durable:
            with suppress(FileNotFoundError), (self._folder / key).open("rb+") as written:
                os.fsync(written.fileno())
        return True

    def _put(self, key: str, content: bytes | IO[bytes], once: bool, parts_at_once: int = 12) -> None:
        if not isinstance(content, bytes):
            content.seek(0)
        try:
            with _as_os_errors():
                self._store.put(key, content, mode="create" if once else "overwrite", max_concurrency=parts_at_once)
        except TimeoutError:
            # A bucket has to take each part of 5 MB in time, which a slow link may manage for one part alone.
            if once or parts_at_once == 1:
                raise
            self._put(key, content, once, parts_at_once=1)

    @contextmanager
    def _write_lock(self, alone: bool = False) -> Iterator[None]:
        """All who write to a folder share it, until they finish or die. Where locks fail, nobody can have it alone."""
        with (self._folder / ".lock").open("ab+") if self._folder else nullcontext() as file:
            if file and sys.platform != "win32":
                with nullcontext() if alone else suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            yield

    def delete_unfinished(self) -> None:
        """What killed writers left in a folder. While any process is writing, it stays for the next call."""
        for path in self._folder.glob("*/**/*#*") if self._folder else ():
            if _UNFINISHED.fullmatch(str(path), len(str(self))):
                with suppress(OSError), self._write_lock(alone=True):
                    path.unlink()

    def read(self, key: str) -> bytes:
        with _as_os_errors():
            return bytes(self._store.get(key).bytes())

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        """A real file, which can be mapped into memory."""
        with (self._folder / key).open("rb") if self._folder else TemporaryFile() as file, _as_os_errors():
            if not self._folder:
                file.writelines(self._store.get(key).stream())
            yield file

    def exists(self, key: str) -> bool:
        with suppress(FileNotFoundError), _as_os_errors():
            return bool(self._store.head(key))
        return False

    def files(self, folder: str) -> list[Entry]:
        """All that lie under a folder, named relative to it. Hidden ones are other programs'."""
        with suppress(FileNotFoundError), _as_os_errors():
            found = self._store.list(folder, chunk_size=1000).collect()
            entries = (Entry(item["path"][len(folder) + 1 :], item["size"], item["last_modified"]) for item in found)
            return [entry for entry in entries if "/." not in f"/{entry.name}"]
        return []

    def folders(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError), _as_os_errors():
            return [path[len(folder) + 1 :] for path in self._store.list_with_delimiter(folder)["common_prefixes"]]
        return []

    def delete(self, keys: Sequence[str]) -> None:
        # A folder stops at the first key that is absent; a bucket takes a thousand at once.
        for batch in ([key] for key in keys) if self._folder else [keys]:
            with suppress(FileNotFoundError), _as_os_errors():
                self._store.delete(batch)

    def delete_folder(self, folder: str) -> None:
        if self._folder:
            shutil.rmtree(self._folder / folder, ignore_errors=True)
        self.delete([f"{folder}/{entry.name}" for entry in self.files(folder)])

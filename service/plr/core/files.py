"""Writing files without harm: a reader never sees half of one, and nothing that a person made is lost."""

import hashlib
import json
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from plr.core.errors import InputError, quoted

# In a folder of results: the SHA-256 of each file as plr left it.
WRITTEN_BY_PLR = ".plr-written.json"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds. A link, mode and owner stay."""
    if path.exists() and not path.is_file():
        # A device or a pipe holds nothing to keep, and must itself stay.
        yield path
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    earlier, scratch = path.stat() if path.exists() else None, path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        scratch.touch(0o600 if earlier else 0o666)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if earlier:
            for owner in (earlier.st_uid, -1):
                with suppress(OSError, AttributeError):
                    os.chown(scratch, owner, earlier.st_gid)
            scratch.chmod(stat.S_IMODE(earlier.st_mode))
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_file(path: Path, content: bytes) -> None:
    write_files({path: content})


def write_files(files: Mapping[Path, bytes]) -> None:
    """None takes its place until all are written."""
    with ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(replacing(path)).write_bytes(content)


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Under any name: links and letter case do not hide that two paths are one file."""
    present = {_identity(path): path for path in outputs if path and path.exists()}
    for source in inputs:
        if present and source and source.exists() and (output := present.get(_identity(source))):
            raise InputError(f"{output} would overwrite {source}, which this command reads; give another place")


def _identity(path: Path) -> tuple[int, int]:
    return (found := path.stat()).st_dev, found.st_ino


def refuse_others_files(folder: Path, files: Mapping[Path, bytes]) -> dict[str, str]:
    """In a folder, only what plr wrote there and nobody has changed since may be replaced -> its list of those"""
    ours: dict[str, str] = {}
    with suppress(FileNotFoundError, ValueError, TypeError):
        ours = dict(json.loads((folder / WRITTEN_BY_PLR).read_bytes()))
    present = {path: _digest(path.read_bytes()) for path in files if path.exists()}
    if theirs := [p.name for p, found in present.items() if found not in (ours.get(p.name), _digest(files[p]))]:
        raise InputError(
            f"{folder} holds {quoted(theirs)}, which plr did not write or someone has changed since, and will not "
            "overwrite; give another folder, or move those away"
        )
    return ours


def write_folder(folder: Path, files: Mapping[Path, bytes]) -> None:
    ours = refuse_others_files(folder, files) | {path.name: _digest(content) for path, content in files.items()}
    write_files({folder / WRITTEN_BY_PLR: json.dumps(ours).encode(), **files})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

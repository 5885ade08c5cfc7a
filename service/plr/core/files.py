"""Walking folders, and writing files without harm: none is seen half written, and no person's work is lost."""

import hashlib
import json
import logging
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from plr.core.errors import InputError, quoted

log = logging.getLogger(__name__)

# In a folder of results: the SHA-256 of each file as plr left it.
WRITTEN_BY_PLR = ".plr-written.json"
# Besides hidden folders: what archivers, file servers and Windows keep among a person's files.
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def subfolders(root: Path, marks: Sequence[str] = ()) -> list[Path]:
    """At any depth, less hidden ones and those that hold a file which matches one of the patterns in `marks`.

    A link is followed if it leads to a folder that is not reached in another way.
    """
    found, links = list[Path](), [root] if root.is_dir() else []
    trees: list[Path] = []
    for start in links:
        real = start.resolve()
        if any(real.is_relative_to(tree) for tree in trees) or (trees and trees[0].is_relative_to(real)):
            continue
        trees.append(real)
        pending = [start]
        for folder in pending:
            try:
                with os.scandir(folder) as entries:
                    inner = sorted(folder / entry.name for entry in entries if _is_folder(entry))
            except OSError as error:
                log.warning("Left out the folder %s: %s.", folder, error.strerror)
                continue
            if folder != root:
                if any(any(folder.glob(mark)) for mark in marks) or (folder != start and folder.resolve() in trees):
                    continue
                found.append(folder)
            for each in inner:
                (links if each.is_symlink() else pending).append(each)
    return sorted(found)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # A link that leads to itself is an error to look at.
    with suppress(OSError):
        return entry.name[0] != "." and entry.name not in _SYSTEM_FOLDERS and entry.is_dir()
    return False


def stem_below(root: Path, file: Path, stem: str | None = None) -> str:
    """A file's path from `root`, with / between its parts and without its ending. `root` may be the file itself."""
    folders = () if file == root else file.parent.relative_to(root).parts
    return "/".join([*folders, stem or file.stem])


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

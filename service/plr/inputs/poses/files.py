"""Which files hold poses, and reading one of any layout."""

import re
from functools import lru_cache
from pathlib import Path
from typing import IO

from plr.core.tables import HEAD_CHARACTERS
from plr.inputs.poses.hdf5 import Content, content_of, read_hdf5
from plr.inputs.poses.tables import has_pose_header, read_csv
from plr.inputs.poses.tracks import Poses

HDF5_ENDINGS = (".h5", ".hdf5")
POSE_ENDINGS = (*HDF5_ENDINGS, ".csv", ".tsv")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# DeepLabCut's other tables: images that were labelled for its training, and the lengths of bones.
_BY_PRODUCT = re.compile(r"CollectedData_|machinelabels|.*shuffle\d.*_skeleton$")


def read_poses(file: IO[bytes]) -> Poses:
    """By its content, as an upload has no name."""
    file.seek(0)
    return (read_hdf5(file) if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE else read_csv(file)).checked()


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in HDF5_ENDINGS


def holds_poses(path: Path) -> bool:
    return _content(path) == "poses"


def pose_files(files: list[Path]) -> list[Path]:
    """Those of one folder's `files` to read. A damaged one among them is listed too, to be refused with the reason.

    DeepLabCut leaves a table as HDF5 and as CSV, and its filtered form beside it. The filtered HDF5 is taken first.
    """
    files = [file for file in files if not _BY_PRODUCT.match(file.stem)]
    if not any(map(holds_poses, files)):
        return []
    usable = [file for file in files if _content(file) != "other"]
    chosen: dict[str, Path] = {}
    for file in sorted(usable, key=lambda f: (not holds_poses(f), not f.stem.endswith("_filtered"), not is_hdf5(f))):
        chosen.setdefault(file.stem.removesuffix("_filtered"), file)
    return sorted(chosen.values())


def _content(path: Path) -> Content:
    if path.suffix.lower() not in POSE_ENDINGS or not path.is_file():
        return "other"
    facts = path.stat()
    return _content_of_version(path, facts.st_mtime_ns, facts.st_size)


@lru_cache(2**16)
def _content_of_version(path: Path, *_version: int) -> Content:
    try:
        with path.open("rb") as file:
            if is_hdf5(path):
                return content_of(file)
            # One in another encoding is recognised here, and refused when it is read.
            head = file.read(HEAD_CHARACTERS).replace(b"\0", b"").decode("utf-8-sig", "ignore")
        return "poses" if has_pose_header(head) else "other"
    except (OSError, ValueError):
        return "damaged" if is_hdf5(path) else "other"

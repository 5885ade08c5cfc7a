"""What the fuzzers aim at: each reader and request parser, with a good input. Only an `InputError` may come out.

test_fuzzing.py mutates the inputs with Hypothesis. For a longer, guided search, install atheris and run:

    python tests/fuzzing.py CORPUS_FOLDER -max_total_time=300
"""

import io
import json
import logging
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from plr.core.annotations import Segment, Video
from plr.core.errors import InputError
from plr.formats.files import WRITTEN, dumps, format_of, read_annotations
from plr.formats.options import FormatOptions
from plr.inputs.arrays import map_npy, read_feature_table, to_npy
from plr.inputs.poses.features import pose_features
from plr.inputs.poses.files import read_poses
from plr.inputs.signals.features import features_of
from plr.inputs.signals.table import SignalTable
from plr.labelstudio.config import Config, ready_config
from plr.schemas.base import parse
from plr.schemas.jobs import JobRequest
from plr.schemas.models import SignalFeatureSpec
from plr.schemas.records import Policy
from plr.schemas.tasks import RecordsRequest, RefineRequest
from plr.server.review import _download
from plr.timeline.layer import given_evidence, policy_of, timeline

_VIDEOS = {"a": Video([Segment(1, 2.5, "jump"), Segment(3, 4, "run", extra={"note": "x"})], "train", 5, 10)}
_SIGNAL = "time_s,x,y,label\n" + "".join(f"{n / 10},{n % 3}.5,-1,{'ab'[n > 3]}\n" for n in range(8))
_VIA = {
    "attribute": {"1": {"aname": "what", "options": {"0": "jump"}}},
    "file": {"1": {"fname": "a.mp4"}},
    "view": {"1": {"fid_list": ["1"]}},
    "metadata": {"m": {"vid": "1", "z": [1, 2], "av": {"1": "0"}}},
}
_FILES = {
    "boris.csv": "Observation id,Behavior,Start (s),Stop (s),Media file\no,jump,1.0,2.0,a.mp4\n",
    "boris-tabular.csv": "Time,Media file path,Behavior,Status\n1,a.mp4,jump,START\n2,a.mp4,jump,STOP\n",
    "via.json": json.dumps(_VIA),
    "via.csv": 'metadata_id,file_list,temporal_coordinates,metadata\nm,"[""a.mp4""]","[1,2]","{""what"":""jump""}"\n',
    "label-studio.csv": 'actions,annotation_id,annotator,id,lead_time,video\n"[{""ranges"":[{""start"":1,""end"":5}],'
    '""timelinelabels"":[""jump""]}]",1,1,1,,a.mp4\n',
    "Jump_test.txt": "a 1.0 2.0\nb 3.0 4.5\n",
    "signal.csv": _SIGNAL,
}
_HABITS = {"a": {"count": 2, "seconds": 2, "spread": 0.3, "followed_by": {"a": 1}, "touching": {"a": 1}}}
_RECORDS = {
    "posteriors": [{"values": [[1, 0], [0, 1], [0, 1]], "hop": 1, "window": w, "offset": 1} for w in (2, 3)],
    "classes": ["background", "a"],
    "policy": {"decoder": "durations", "habits": _HABITS, "padding": 1, "mean_seconds": 3, "median_seconds": 3},
}
_RESULT = {"id": "a", "records": [{"start": 1, "end": 2, "label": "jump", "confidence": 1}], "duration": 3, "notes": {}}
_REVIEWED = {"result": _RESULT, "decisions": [{"state": "moved", "start": 1, "end": 2}]}


def _in_file(name, read, content):
    with TemporaryDirectory() as folder:
        (path := Path(folder) / name).write_bytes(content)
        read(path)


def _annotations(path):
    """Whatever is read can be written, too."""
    videos = read_annotations(path, FormatOptions(10))
    for format in {"csv", "activitynet", "elan", format_of(path)} & set(WRITTEN):
        dumps(videos, format, FormatOptions(10, as_given=True))


def _signal(content):
    signal_spec = SignalFeatureSpec(channels=2, names=("x", "y"), rate=2.5, samples=4)
    signal = SignalTable(io.BytesIO(content), "").signal_for(signal_spec)
    # Hours of dropout are slow, and nothing new.
    if not 1e3 < signal.seconds < 1e6:
        features_of(signal, signal_spec)


def _poses(content):
    poses = read_poses(io.BytesIO(content))
    # Hours of absent frames are slow, and nothing new.
    if poses.frame_count < 1e4:
        pose_features(poses, 30, poses.own_spec(25))


def _records(content):
    request = parse(RecordsRequest, content)
    if request.posteriors and request.classes:
        found = timeline(given_evidence(request.posteriors, request.classes), policy_of(request, Policy()))
        assert (np.diff([edge for record in found.records for edge in (record.start, record.end)]) >= 0).all()


def _targets():
    files = {name: text.encode() for name, text in _FILES.items()}
    for format in WRITTEN:
        ((name, content),) = dumps(_VIDEOS, format, FormatOptions(10)).items()
        files[format + Path(name).suffix] = content
    for name, content in files.items():
        yield name, (partial(_in_file, name, _annotations), content)
    requests = {
        "refine": (partial(parse, RefineRequest), {"features": [[1]], "candidates": [{"start": 1, "end": 2}, [1, 2]]}),
        "job": (partial(parse, JobRequest), {"items": [{"id": 1, "features_id": "f", "records": _RECORDS}], "rate": 1}),
        "records": (_records, _RECORDS),
        "download": (_download, {"format": "label-studio", "fps": 10, "videos": [_REVIEWED]}),
    }
    for name, (target, fields) in requests.items():
        yield f"{name}-request.json", (target, json.dumps(fields).encode())
    yield "signal", (_signal, _SIGNAL.encode())
    yield "deeplabcut", (_poses, b"scorer,n,n,n\nbodyparts,a,a,a\ncoords,x,y,likelihood\n0,1.5,2,0.9\n1,,,0\n3,2,2,1\n")
    yield "sleap", (_poses, b"track,frame_idx,instance.score,a.x,a.y,a.score\n,0,1,1.5,2,\ntrack_1,1,1,2,2,0.5\n")
    yield "features.csv", (lambda content: read_feature_table(io.BytesIO(content)), b"a,b\n1.5,2\n3,4\n")
    yield "features.npy", (lambda content: map_npy(io.BytesIO(content)), to_npy(np.ones((2, 2))))
    config = ready_config(["jump"], 30).encode()
    yield "config", (lambda xml: Config(xml.decode(errors="replace")).task(1, 1, {"video": "a.mp4"}), config)


TARGETS = dict(_targets())


def attempt(name, content):
    """-> why it was refused, or None"""
    try:
        TARGETS[name][0](content)
    except InputError as error:
        return str(error)
    return None


if __name__ == "__main__":
    import atheris

    logging.disable()
    names = list(TARGETS)
    Path(sys.argv[1]).mkdir(exist_ok=True)
    # The first byte chooses the target.
    for number, name in enumerate(names):
        Path(sys.argv[1], name).write_bytes(bytes([number]) + TARGETS[name][1])
    for module in [module for name, module in sys.modules.items() if name.startswith("plr.")]:
        for value in list(vars(module).values()):
            for function in list(vars(value).values()) if isinstance(value, type) else [value]:
                function = getattr(function, "__func__", function)
                if hasattr(function, "__code__") and function.__module__ == module.__name__:
                    atheris.instrument_func(function)
    atheris.Setup(sys.argv, lambda data: attempt(names[sum(data[:1]) % len(names)], data[1:]))
    atheris.Fuzz()

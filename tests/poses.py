"""Generated poses, [frames, animals, points, 2], and files of them as DeepLabCut and SLEAP write them."""

import json
import pickle

import h5py
import numpy as np
import pandas as pd

POINTS = ("nose", "neck", "tail")
SUFFIX = "DLC_resnet50_openfieldAug20shuffle1_30000"


def acting(segments, seconds, rate, seed=0):
    """One animal that wanders, is fast while it runs, and is short while it jumps."""
    rng, times = np.random.default_rng(seed), (np.arange(round(seconds * rate)) + 0.5) / rate
    speed, length = np.full(len(times), 5.0), np.full(len(times), 20.0)
    for start, end, label in segments:
        (speed if label == "run" else length)[(times >= start) & (times < end)] = 80 if label == "run" else 8
    angle = rng.uniform(0, 6) + 0.3 * times
    heading = np.column_stack([np.cos(angle), np.sin(angle)])
    centre = rng.uniform(0, 500, 2) + (heading * speed[:, None] / rate).cumsum(axis=0)
    xy = centre[:, None] + np.array([1, 0.2, -1])[:, None] * (length[:, None] * heading)[:, None]
    return (xy + rng.normal(0, 0.05, xy.shape))[:, None]


def deeplabcut_frame(xy, scores=None, points=POINTS, animals=None):
    scores = np.ones(xy.shape[:3]) if scores is None else scores
    levels = {"scorer": [SUFFIX], "individuals": animals, "bodyparts": points, "coords": ["x", "y", "likelihood"]}
    levels = {name: values for name, values in levels.items() if values}
    columns = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
    return pd.DataFrame(np.concatenate([xy, scores[..., None]], axis=3).reshape(len(xy), -1), columns=columns)


def write_deeplabcut_csv(path, *values, **names):
    path.parent.mkdir(parents=True, exist_ok=True)
    deeplabcut_frame(*values, **names).to_csv(path)
    return path


def write_deeplabcut_table(path, *values, **names):
    frame = deeplabcut_frame(*values, **names)
    table = np.zeros(len(frame), [("index", "i8"), ("values_block_0", "f8", frame.shape[1])])
    table["index"], table["values_block_0"] = frame.index, frame
    with h5py.File(path, "w") as file:
        group = file.create_group("df_with_missing")
        info = {1: {"names": list(frame.columns.names), "type": "MultiIndex"}}
        group.attrs.update(pandas_type=np.bytes_("frame_table"), info=np.bytes_(pickle.dumps(info, 0)))
        group["table"] = table
        group["table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(list(frame.columns), 0))
    return path


def write_deeplabcut_fixed(path, *values, **names):
    frame = deeplabcut_frame(*values, **names)
    with h5py.File(path, "w") as file:
        group, columns = file.create_group("df"), frame.columns
        group.attrs.update(pandas_type=np.bytes_("frame"), nblocks=1, block0_items_nlevels=columns.nlevels)
        group.update(axis1=frame.index.to_numpy(), block0_values=frame.to_numpy())
        for axis in ("axis0", "block0_items"):
            for number, level in enumerate(columns.levels):
                group[f"{axis}_level{number}"] = np.array([name.encode() for name in level])
                group[f"{axis}_level{number}"].attrs["name"] = np.bytes_(level.name)
                group[f"{axis}_label{number}"] = columns.codes[number]
    return path


def write_sleap(path, xy, scores=None, points=POINTS, animals=None, axes=("track", "xy", "node", "frame"), dims=False):
    order = [("frame", "track", "node", "xy").index(axis) for axis in axes]
    with h5py.File(path, "w") as file:
        file["tracks"], file["track_occupancy"] = xy.transpose(order), ~np.isnan(xy).all(axis=(2, 3))
        file["node_names"], file["track_names"] = ([name.encode() for name in each] for each in (points, animals or ()))
        if scores is not None:
            file["point_scores"] = scores.transpose([axis for axis in order if axis < 3])
        if dims:
            file["tracks"].attrs["dims"] = json.dumps(axes)
    return path


def write_sleap_csv(path, xy, scores=None, points=POINTS, animals=None):
    scores = np.ones(xy.shape[:3]) if scores is None else scores
    rows = [
        [name, frame, 1, *np.column_stack([xy[frame, animal], scores[frame, animal]]).flat]
        for frame in range(len(xy))
        for animal, name in enumerate(animals or [""] * xy.shape[1])
        if not np.isnan(xy[frame, animal]).all()
    ]
    columns = (f"{point}.{kind}" for point in points for kind in ("x", "y", "score"))
    pd.DataFrame(rows, columns=["track", "frame_idx", "instance.score", *columns]).to_csv(path, index=False)
    return path

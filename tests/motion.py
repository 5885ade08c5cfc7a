"""Generated sensor recordings: each class shakes at its own frequency."""

import numpy as np

RATE = 20
HERTZ = {"jump": 1.5, "run": 4.0}


def recording(segments, seconds, seed=0, rate=RATE):
    """[samples, 3]. `segments` are (start, end, label)."""
    times = np.arange(round(seconds * rate)) / rate
    values = np.random.default_rng(seed).normal(0, 0.05, (len(times), 3)) + np.array([0, 0, 1])
    for start, end, label in segments:
        inside = (start <= times) & (times < end)
        values[inside] += np.sin(2 * np.pi * HERTZ[label] * times[inside, None] + np.arange(3))
    return values.round(4)


def table(values, segments=None, rate=RATE):
    """As a watch writes it, with Unix milliseconds -> the lines"""
    lines = ["x,y,z,timestamp" + ("" if segments is None else ",label")]
    for index, row in enumerate(values.tolist()):
        cells = [*row, 1_700_000_000_000 + round(1000 * index / rate)]
        if segments is not None:
            cells.append(next((label for start, end, label in segments if start <= index / rate < end), "null"))
        lines.append(",".join(map(str, cells)))
    return lines


def write(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path

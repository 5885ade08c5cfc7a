"""A signal's features. A row holds its magnitude, statistics of each channel, perhaps its samples, and the share of
it that is missing. The last travels with the array, so a dropout is known wherever the features go.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from plr.core.arrays import MAX_ROWS, FloatArray, IntArray, as_features
from plr.core.errors import InputError
from plr.core.grid import MAX_RATE_GAP, TimeGrid, rate_for_labels
from plr.inputs.signals.samples import Signal
from plr.schemas.base import parse
from plr.schemas.models import SignalFeatureSpec

DEFAULT_RATE = 2.5
_RATES = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
_SPECTRUM_SECONDS = 2.0
_BANDS = 6
# The mean, the spread, the skew, two covariances, and the bands.
_STATISTICS = 5 + _BANDS
_VALUES_AT_ONCE = 2**18


def signal_spec_for(
    signal: Signal, rate: float | None, sample_rate: float | None, label_lengths_s: FloatArray, keeps_samples: bool
) -> SignalFeatureSpec:
    """For a new model. Without a `rate`, there are rows enough to resolve the short labels, and no more."""
    if rate is None:
        rate = rate_for_labels(label_lengths_s, _RATES) if len(label_lengths_s) else DEFAULT_RATE
    rate = min(rate, float(f"{signal.rate:.2g}"))
    fields = {"channels": signal.values.shape[1], "names": signal.names, "keeps_samples": keeps_samples}
    samples = max(round((sample_rate or signal.rate) / rate), 1)
    return parse(SignalFeatureSpec, fields | {"rate": rate, "samples": samples})


def width_of(spec: SignalFeatureSpec) -> int:
    return 2 + spec.channels * (_STATISTICS + spec.samples * spec.keeps_samples)


def features_of(signal: Signal, spec: SignalFeatureSpec) -> FloatArray:
    """Row i describes `i / rate` to `(i + 1) / rate` seconds. Works a block at a time."""
    if signal.values.shape[1] != spec.channels:
        raise InputError(f"it has {signal.values.shape[1]} channels, not {spec}; give the same ones, a column each")
    if signal.rate * MAX_RATE_GAP < spec.sample_rate * 0.99:
        raise InputError(
            f"it has {signal.rate:.3g} samples a second, under half of {spec}; check its rate and the unit of "
            "its times, or train on recordings like it"
        )
    if (rows := max(math.ceil(signal.seconds * spec.rate - 0.5), 1)) > MAX_ROWS:
        raise InputError(
            f"it lasts {signal.seconds / 3600:,.0f} hours, and the limit is {MAX_ROWS / spec.rate / 3600:,.0f}; "
            "check its first and last times, or split it"
        )
    own = spec.samples
    # Samples that a row's spectrum takes from either side.
    margin = max(math.ceil((_SPECTRUM_SECONDS * spec.sample_rate - own) / 2), own, 4)
    step = max(_VALUES_AT_ONCE // ((own + 2 * margin) * spec.channels), 1)
    features = np.empty((rows, width_of(spec)), np.float32)
    for first in range(0, rows, step):
        stop = min(first + step, rows)
        values, missing = signal.resampled(spec.sample_rate, first * own - margin, stop * own + margin)
        with np.errstate(over="ignore", invalid="ignore"):
            around = sliding_window_view(np.ascontiguousarray(values.T), own + 2 * margin, axis=1)[:, ::own]
            inside = around[..., margin:-margin]
            columns = [np.linalg.norm(inside[:3], axis=0).mean(axis=1), *_statistics(around, margin, spec)]
        if spec.keeps_samples:
            columns.append(values[margin:-margin].reshape(stop - first, -1))
        columns.append(missing[margin:-margin].reshape(-1, own).mean(axis=1))
        features[first:stop] = as_features(np.column_stack(columns), first_row=first)
    return features


def _statistics(around: FloatArray, margin: int, spec: SignalFeatureSpec) -> list[FloatArray]:
    """[channels, rows, samples] -> `_STATISTICS` arrays [rows, channels]"""
    half = math.ceil(spec.samples / 2)
    near = around[..., margin - half : around.shape[2] - margin + half]
    taper = np.hanning(around.shape[2] + 2)[1:-1]
    taper /= taper.sum()
    centred = around - (around @ taper)[..., None]
    tapered = centred * taper
    spectrum = np.fft.rfft(tapered)[..., 1:]
    bins = spectrum.shape[2]
    band = (_BANDS * np.log((np.arange(bins) + 2) / 2) / np.log(bins / 2 + 1)).astype(int)
    power = (spectrum.real**2 + spectrum.imag**2) @ np.eye(_BANDS)[band]
    moments = [np.einsum("crs,crs->cr", tapered, np.roll(centred, shift, axis=0)) for shift in (1, 2)]
    parts = [
        around[..., margin:-margin].mean(axis=2),
        _root(near.var(axis=2), 8),
        _root(np.einsum("crs,crs,crs->cr", tapered, centred, centred), 3),
        *(_root(moment, 2) for moment in moments),
        *_root(power, 8).transpose(2, 0, 1),
    ]
    return [part.T for part in parts]


def _root(values: FloatArray, degree: int) -> FloatArray:
    """Compresses as a logarithm would, with no floor that depends on the sensor's unit."""
    return np.sign(values) * np.abs(values) ** (1 / degree)


class Trace(NamedTuple):
    """What a recording's features say about its signal."""

    grid: TimeGrid
    # Of the first three channels, for each row.
    magnitude: FloatArray
    dropouts: FloatArray  # [G, 2], in seconds
    samples: FloatArray  # [N, channels]; none unless the features keep them

    @classmethod
    def of(cls, features: NDArray[Any], grid: TimeGrid, spec: SignalFeatureSpec) -> "Trace":
        missing = np.asarray(features[:, -1], np.float64).clip(0, 1)
        first, stop = np.flatnonzero(np.diff(missing > 0, prepend=False, append=False)).reshape(-1, 2).T
        # Within a single row, only its length is known.
        spare = (1 - np.column_stack([missing[first], missing[stop - 1]])) / (1 + (stop - first == 1))[:, None]
        dropouts = grid.to_seconds(np.column_stack([first, stop]) - 0.5 + spare * [1, -1])
        return cls(grid, np.array(features[:, 0], np.float32), dropouts, samples_in(features, spec))


def samples_in(features: NDArray[Any], spec: SignalFeatureSpec) -> FloatArray:
    kept = features[:, 1 + spec.channels * _STATISTICS : -1]
    return np.array(kept, np.float32).reshape(-1, spec.channels)


def windows_at(samples: FloatArray, centres: IntArray, length: int) -> FloatArray:
    """-> [windows, length, channels]. The first and last samples are held beyond the ends."""
    return samples.take(centres[:, None] + np.arange(length) - length // 2, axis=0, mode="clip")

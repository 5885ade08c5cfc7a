"""A folder of sensor recordings, whose features are made when they are asked for."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from plr.core.annotations import Annotations, spans_of
from plr.core.errors import InputError, PlrError, errors_about, quoted
from plr.core.files import write_file
from plr.inputs.folder import ARRAYS, SENSING, FeatureFolder, by_id, files_in, read_description
from plr.inputs.npy import open_npy, to_npy
from plr.inputs.signals.features import DEFAULT_RATE, Trace, features_of, rate_for, width_of
from plr.inputs.signals.samples import Signal
from plr.inputs.signals.table import SignalTable, signal_tables
from plr.schemas.base import as_json, parse
from plr.schemas.models import SignalFeatureSpec

log = logging.getLogger(__name__)


def holds_signals(path: Path) -> bool:
    """Tables with a time column, and no arrays, which would be used in their place."""
    return not _has_arrays(path) and bool(signal_tables(path))


def _has_arrays(path: Path) -> bool:
    return path.is_dir() and bool(files_in(path, ARRAYS))


@dataclass(frozen=True)
class Recipe:
    """What a user has said of the signals. The first one that is read supplies the rest."""

    sample_rate: float | None = None
    rate: float | None = None
    names: tuple[str, ...] = ()
    # A column that holds labels, and so is no channel.
    field: str | None = None
    keeps_samples: bool = False

    def settled(self, signal: Signal) -> SignalFeatureSpec:
        rate = min(DEFAULT_RATE if self.rate is None else self.rate, float(f"{signal.rate:.2g}"))
        samples = max(round((self.sample_rate or signal.rate) / rate), 1) if rate > 0 else 1
        fields = {"channels": signal.values.shape[1], "names": signal.names, "keeps_samples": self.keeps_samples}
        return parse(SignalFeatureSpec, fields | {"rate": rate, "samples": samples})


class SignalFolder(FeatureFolder):
    """Tables, arrays of samples, or one table. Arrays of a model's own features pass as they are."""

    def __init__(
        self,
        path: Path,
        recipe: Recipe,
        signal_spec: SignalFeatureSpec | None = None,
        *,
        transposed: bool = False,
        out: Path | None = None,
    ) -> None:
        super().__init__(path, transposed=transposed)
        self._recipe, self._out, self.signal_spec = recipe, out, signal_spec

    def suit(self, labelled: Annotations) -> None:
        """Comes before any use. Unless it was given, the rate of the rows follows the labels' lengths."""
        if self._recipe.rate is None:
            spans = spans_of([segment for video in labelled.values() for segment in video.segments or ()])
            self._recipe = replace(self._recipe, rate=rate_for(spans[:, 1] - spans[:, 0]))

    def _listing(self) -> dict[str, Path]:
        tables = [] if _has_arrays(self._folder) else signal_tables(self._folder)
        return by_id(tables) or super()._listing()

    def _usable(self, stem: str) -> Path:
        source, array = self._files[stem], None
        if source.suffix.lower() in ARRAYS:
            array = open_npy(path := super()._usable(stem))
            if self.signal_spec and array.shape[1] == width_of(self.signal_spec) and not self._out:
                return path
        with errors_about(source):
            signal = self._read(source) if array is None else Signal(array, self._array_rate())
            signal_spec = self.signal_spec or self._recipe.settled(signal)
            features = features_of(signal, signal_spec)
        if self.signal_spec is None:
            log.info(
                "Reading signals of %s%s.",
                signal_spec,
                f": {', '.join(signal_spec.names)}" if signal_spec.names else "",
            )
        self.signal_spec = signal_spec
        if len(gaps := Trace.of(features, signal_spec.grid, signal_spec).dropouts):
            log.warning(
                "%s has dropouts: %d, of %.1f s in all, the first at %.1f s.",
                *(source, len(gaps), (gaps[:, 1] - gaps[:, 0]).sum(), gaps[0, 0]),
            )
        write_file(path := self._destination(signal_spec, stem), to_npy(features))
        self.extracted += 1
        return path

    def _array_rate(self) -> float:
        if self._recipe.sample_rate is not None:
            return self._recipe.sample_rate
        if self.signal_spec is None:
            raise InputError("an array has no times; give --sample-rate, in samples a second")
        return self.signal_spec.sample_rate

    def _read(self, source: Path) -> Signal:
        with source.open("rb") as file:
            table, recipe = SignalTable.of(file, source), self._recipe
            if self.signal_spec:
                return table.signal_for(self.signal_spec, recipe.field)
            signal = table.signal(
                recipe.names or table.channels(recipe.field, self._files.values()), recipe.sample_rate
            )
        used = table.layout.columns(signal.names)
        unused = (name for index, name in enumerate(table.layout.header) if name and index not in used)
        log.info("Not taken as channels: %s. --channels overrides that.", quoted(unused, 20))
        return signal

    def _destination(self, signal_spec: SignalFeatureSpec, stem: str) -> Path:
        if (out := self._out) is None:
            return self._copy_of(stem).with_suffix(".features.npy")
        if read_description(SignalFeatureSpec, out / SENSING) != signal_spec:
            if out.is_dir() and files_in(out, ARRAYS):
                raise PlrError(f"{out} holds other arrays; give --out another folder")
            write_file(out / SENSING, as_json(signal_spec))
        return out / self._copy_of(stem).name if self._files[stem] == self._folder else out / f"{stem}.npy"

"""A folder of sensor recordings, whose features are made when they are asked for."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from plr.core.annotations import Annotations, spans_of
from plr.core.errors import InputError, PlrError, about, some
from plr.core.files import write_file
from plr.formats.features import open_npy, to_npy
from plr.formats.files import signal_tables
from plr.formats.folder import ARRAYS, SENSING, FeatureFolder, by_id, files_in, read_description
from plr.formats.signals import SignalTable
from plr.schemas import Sensing, as_json, parse
from plr.sensors.features import DEFAULT_RATE, Trace, features_of, rate_for, width_of
from plr.sensors.signal import Signal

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

    def settled(self, signal: Signal) -> Sensing:
        rate = min(DEFAULT_RATE if self.rate is None else self.rate, float(f"{signal.rate:.2g}"))
        samples = max(round((self.sample_rate or signal.rate) / rate), 1) if rate > 0 else 1
        fields = {"channels": signal.values.shape[1], "names": signal.names, "keeps_samples": self.keeps_samples}
        return parse(Sensing, fields | {"rate": rate, "samples": samples})


class SignalFolder(FeatureFolder):
    """Tables, arrays of samples, or one table. With a model's `sensing`, arrays of its features pass as they are."""

    def __init__(
        self,
        path: Path,
        recipe: Recipe,
        sensing: Sensing | None = None,
        *,
        transposed: bool = False,
        out: Path | None = None,
    ) -> None:
        super().__init__(path, transposed=transposed)
        self._recipe, self._out, self.sensing = recipe, out, sensing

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
            if self.sensing and array.shape[1] == width_of(self.sensing) and not self._out:
                return path
        with about(source):
            signal = self._read(source) if array is None else Signal(array, self._array_rate())
            sensing = self.sensing or self._recipe.settled(signal)
            features = features_of(signal, sensing)
        if self.sensing is None:
            log.info("Reading signals of %s%s.", sensing, f": {', '.join(sensing.names)}" if sensing.names else "")
        self.sensing = sensing
        if len(gaps := Trace.of(features, sensing.grid, sensing).dropouts):
            log.warning(
                "%s has dropouts: %d, of %.1f s in all, the first at %.1f s.",
                *(source, len(gaps), (gaps[:, 1] - gaps[:, 0]).sum(), gaps[0, 0]),
            )
        write_file(path := self._destination(sensing, stem), to_npy(features))
        self.extracted += 1
        return path

    def _array_rate(self) -> float:
        if self._recipe.sample_rate is not None:
            return self._recipe.sample_rate
        if self.sensing is None:
            raise InputError("an array has no times; give --sample-rate, in samples a second")
        return self.sensing.sample_rate

    def _read(self, source: Path) -> Signal:
        with source.open("rb") as file:
            table, recipe = SignalTable.of(file, source), self._recipe
            if self.sensing:
                return table.signal_for(self.sensing, recipe.field)
            signal = table.signal(recipe.names or table.layout.channels(recipe.field), recipe.sample_rate)
        used = table.layout.columns(signal.names)
        unused = (name for index, name in enumerate(table.layout.header) if name and index not in used)
        log.info("Not taken as channels: %s. --channels overrides that.", some(unused, 20))
        return signal

    def _destination(self, sensing: Sensing, stem: str) -> Path:
        if (out := self._out) is None:
            return self._copy_of(stem).with_suffix(".features.npy")
        if read_description(Sensing, out / SENSING) != sensing:
            if out.is_dir() and files_in(out, ARRAYS):
                raise PlrError(f"{out} holds other arrays; give --out another folder")
            write_file(out / SENSING, as_json(sensing))
        return out / self._copy_of(stem).name if self._files[stem] == self._folder else out / f"{stem}.npy"

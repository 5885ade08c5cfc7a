"""Inputs shaped like THUMOS14's, models with random weights, and a fair clock."""

import time
from statistics import NormalDist

import numpy as np

from plr.core.grid import TimeGrid
from plr.engine.bundle import Bundle
from plr.formats.options import FormatOptions
from plr.formats.output import Output

GRID, CLASSES = TimeGrid(7.5, 8 / 30), [f"class {index}" for index in range(20)]
WIDTHS = {"thumos14": 2048, "small": 64}
# Log-normal fits to THUMOS14's labels, in rows: the median and the log's standard deviation.
_VIDEO_ROWS, _SEGMENT_ROWS = (1090, 0.88), (23, 0.84)


class Workload:
    def __init__(self, folder, seed):
        self.folder, self.rng = folder, np.random.default_rng(seed)

    def _spread(self, count, median, sigma):
        """One draw from each of `count` equally likely ranges, so that even a few cover the distribution."""
        shares = (self.rng.permutation(count) + self.rng.uniform(1e-6, 1, count)) / count
        return median * np.exp([NormalDist(0, sigma).inv_cdf(share) for share in shares])

    def lengths(self, count):
        return self._spread(count, *_VIDEO_ROWS).clip(200, 12_000).astype(int).tolist()

    def spans(self, rows, count):
        """In rows."""
        lengths = self._spread(count, *_SEGMENT_ROWS).clip(2, rows / 2)
        starts = self.rng.uniform(0, rows - 1 - lengths)
        return np.column_stack([starts, starts + lengths])

    def candidates(self, rows, count):
        return GRID.to_seconds(self.spans(rows, count)).tolist()

    def features(self, rows, preset="thumos14"):
        return self.rng.standard_normal((rows, WIDTHS[preset]), np.float32)

    def model(self, preset="thumos14", detector="actionformer"):
        """The bundle's folder."""
        if not (folder := self.folder / f"{preset}-{detector}").exists():
            from plr_train.export.bundle import export_graphs

            model, spec = self.network(preset, detector)
            Bundle.of(spec, export_graphs(model, spec)).write(folder)
        return folder

    def bundle(self, preset="thumos14"):
        return Bundle.read(self.model(preset))

    def network(self, preset="thumos14", detector="actionformer"):
        import torch

        from plr_train.model import Learner, Model
        from plr_train.options import Options
        from plr_train.refiner.edges import EdgeModel
        from plr_train.stages.loop import model_spec

        torch.manual_seed(0)
        options, sizes = Options.preset(preset, detector=detector), (WIDTHS[preset], len(CLASSES))
        options = options.model_copy(update={"cell_rows": options.cell_rows or 1})
        edges = EdgeModel(*sizes, members=4)
        for net in edges.cue_nets:
            torch.nn.init.normal_(net.out.weight)
        edges.lengths.copy_(torch.tensor([np.log(_SEGMENT_ROWS[0]), _SEGMENT_ROWS[1]]))
        return Model(Learner(*sizes, options), edges), model_spec(self.dataset([], preset), options)

    def dataset(self, videos, preset="thumos14"):
        from plr_train.data.dataset import Dataset

        zeros = np.zeros(WIDTHS[preset], np.float32)
        return Dataset(videos, CLASSES, GRID, zeros, zeros + 1, "", np.empty(0))


def in_turns(calls, inputs, warm_up=1):
    """Each call on each input -> its milliseconds. They take turns, so a change in the machine's speed falls on all."""
    times = {name: [] for name in calls}
    for given in inputs:
        for name, call in calls.items():
            time.sleep(0.05)  # lets the other side's threads stop spinning
            began = time.perf_counter()
            call(given)
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: np.array(values[warm_up:]) for name, values in times.items()}


def show(title, times, over=None, summary=np.median):
    """With `over`, also how many times as long that one took as each of the others."""
    figures = {name: float(summary(values)) for name, values in times.items()}
    ratios = {name: f" ({figures[over] / value:.1f}x)" for name, value in figures.items() if over and name != over}
    print(f"  {title}:", ", ".join(f"{n} {v:.1f} ms{ratios.get(n, '')}" for n, v in figures.items()), flush=True)


def write_annotations(path, annotations):
    Output.checked(path, None, FormatOptions(), None).write(annotations)

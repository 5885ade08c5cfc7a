"""The steps of `plr demo`."""

import json
import logging
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from plr.client import Client
from plr.core.annotations import Segment
from plr.core.files import write_file
from plr.engine.manifest import ModelSpec
from plr.formats.files import read_annotations
from plr.formats.replies import as_segment
from plr.metrics.plots import save_timeline
from plr.server.review import EXAMPLE
from plr.server.server import Server
from plr.settings import Settings
from plr_train import train
from plr_train.data.synthetic import write_synthetic

# The generated data is easy, so a narrow model and a short run are enough.
_SETTINGS: dict[str, Any] = {"width": 32, "steps": 200, "edge_steps": 80, "crop_rows": 400, "calibration_folds": 1}
_TOLERANCE = 0.15


class Demo:
    """Synthetic data in `folder`, and rough labels of a video that the model does not train on."""

    def __init__(self, folder: Path) -> None:
        write_synthetic(folder, _TOLERANCE)
        self.name, video = next(iter(read_annotations(folder / "rough.json").items()))
        self.rough = video.segments or ()
        self.truth = read_annotations(folder / "annotations.json")[self.name].segments or ()
        self._folder, self._features = folder, folder / "features" / f"{self.name}.npy"
        self._candidates = [{"start": rough.start, "end": rough.end, "label": rough.label} for rough in self.rough]
        self.picture, self._model = folder / "timeline.png", folder / "model"

    def train(self) -> ModelSpec:
        return train(self._folder / "annotations.json", self._features.parent, self._model, **_SETTINGS)

    def server(self, port: int) -> Server:
        """Its review page offers the video as an example."""
        fields = {"features": np.load(self._features).tolist(), "candidates": self._candidates, "tolerance": _TOLERANCE}
        write_file(self._model / EXAMPLE, json.dumps(fields).encode())
        # The demo's table is its output; a line for each request would only be in the way.
        logging.getLogger("plr.server.observe").setLevel(logging.WARNING)
        settings = Settings.load(store=self._folder / "store", redis_url=None, api_key=None)
        return Server(self._model, "127.0.0.1", port, settings)

    def refine(self, url: str) -> list[Segment]:
        """Over HTTP. It also draws the picture."""
        with Client(url) as client:
            reply = client.refine(np.load(self._features), self._candidates, tolerance=_TOLERANCE)
        refined = [as_segment(segment) for segment in reply.segments]
        lanes = {"truth": self.truth, "before": self.rough, "after": refined}
        save_timeline(self.picture, f"{self.name} (synthetic)", lanes)
        return refined

    def curl_line(self, url: str) -> str:
        request = json.dumps({"candidates": self._candidates[:1], "tolerance": _TOLERANCE})
        # curl has its own quoting for file names, inside the shell's.
        upload = f"features=@{json.dumps(str(self._features.resolve()), ensure_ascii=False)}"
        return shlex.join(["curl", "-F", upload, "-F", f"request={request}", f"{url}/refine"])

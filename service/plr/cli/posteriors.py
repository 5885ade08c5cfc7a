"""Folders of a caller's own class posteriors, one for each scale."""

import logging
import re
from pathlib import Path
from typing import Any

from plr.core.errors import InputError, errors_about
from plr.core.files import write_file
from plr.core.names import BACKGROUND
from plr.engine.bundle import read_manifest
from plr.formats.files import read_annotations
from plr.formats.options import FormatOptions
from plr.inputs.folder import FeatureFolder
from plr.inputs.npy import open_npy
from plr.schemas.base import as_json, parse
from plr.schemas.records import Policy, RecordOptions, Timeline
from plr.timeline.fit import Labelled, fit_any, measure
from plr.timeline.layer import Evidence
from plr.timeline.requests import given_evidence, policy_of, timeline

log = logging.getLogger(__name__)


class PosteriorFolders:
    def __init__(self, specifications: list[str], classes: str | None, hop: float, model: Path | None) -> None:
        if classes is not None:
            self._classes = classes.split(",")
        elif model:
            self._classes = [BACKGROUND, *read_manifest(model).classes]
        else:
            raise InputError("--posteriors needs --classes; name their columns in order, as background,walk,run")
        parts = (re.fullmatch(r"(?:(\d+\.?\d*)s?=)?(.*)", given, re.DOTALL) for given in specifications)
        self._scales = [(part[1], FeatureFolder(Path(part[2]).expanduser())) for part in parts if part]
        self.first, self._hop = self._scales[0][1], hop

    def of(self, name: str) -> dict[str, Any]:
        """A request's fields for one recording."""
        scales = [
            {"values": open_npy(folder.paths([name])[name]), "window": window, "hop": self._hop}
            for window, folder in self._scales
        ]
        return {"posteriors": scales, "classes": self._classes}

    def decode(self, name: str, options: dict[str, Any]) -> Timeline:
        return timeline(self._evidence(name), policy_of(parse(RecordOptions, options), Policy()))

    def fit(self, labels: Path, choices: FormatOptions, out: Path) -> dict[str, Any]:
        """On the labelled recordings that have posteriors -> the policy's fields"""
        recordings = []
        for name, video in read_annotations(labels, choices).items():
            if video.segments is not None and self.first.ids.find(name):
                with errors_about(f"video {name!r}"):
                    recordings.append(Labelled(self._evidence(name), video.segments))
        if not any(s.label in recording.evidence.classes for recording in recordings for s in recording.truth):
            raise InputError(
                f"{labels} has no segment of these classes in a recording of {self.first}; check the names"
            )
        policy = fit_any(recordings)
        write_file(out, as_json(policy))
        f1 = measure(recordings, policy).f1
        log.info(
            "Fitted a policy on %d recordings, where its F1 is %.3f. Reuse it with --policy %s",
            len(recordings),
            f1,
            out,
        )
        return policy.model_dump(mode="json")

    def _evidence(self, name: str) -> Evidence:
        fields = parse(RecordOptions, self.of(name))
        return given_evidence(fields.posteriors or (), fields.classes or ())

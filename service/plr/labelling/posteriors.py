"""Making records from folders of a caller's own class posteriors, one for each scale."""

import logging
import re
from pathlib import Path
from typing import Any

from plr.core.annotations import Annotations
from plr.core.errors import InputError, errors_about
from plr.core.files import refuse_overwriting, write_file
from plr.core.names import BACKGROUND
from plr.engine.bundle import read_manifest
from plr.formats.files import label_files, read_annotations
from plr.inputs.folder import RecordingFolder
from plr.inputs.recording import ModelInput
from plr.labelling.folder import Labelling
from plr.schemas.base import as_json, parse
from plr.schemas.inputs import InputOptions, Selection
from plr.schemas.records import Policy, Records
from plr.timeline.fit import Labelled, fit_posterior_policy, score_policy
from plr.timeline.layer import given_evidence

log = logging.getLogger(__name__)


class PosteriorFolders:
    def __init__(self, specifications: list[str], classes: str | None, hop: float | None, model: Path | None) -> None:
        """Each specification is [SECONDS=]DIR."""
        if classes is not None:
            self._classes = classes.split(",")
        elif model:
            self._classes = [BACKGROUND, *read_manifest(model).classes]
        else:
            raise InputError("--posteriors needs --classes; name their columns in order, as background,walk,run")
        parts = (re.fullmatch(r"(?:(\d+\.?\d*)s?=)?(.*)", given, re.DOTALL) for given in specifications)
        self._scales = [(part[1], RecordingFolder(Path(part[2]).expanduser())) for part in parts if part]
        self._first, self._model, self._hop = self._scales[0][1], model, {} if hop is None else {"hop": hop}

    def labelling(self, features: Path | None, options: InputOptions, selection: Selection) -> Labelling:
        """Of the recordings in `features`, or without that of those that have posteriors."""
        work = Labelling(features or self._first.path, options, selection)
        work.has_features = features is not None
        if not features and work.folder.options.given():
            raise InputError("the grid options are for --features; place posteriors with --hop and SECONDS=DIR")
        return work

    def label(
        self, work: Labelling, task: Records, fit: Path | None, out: Path, to: str | None, policy: Path | None
    ) -> None:
        """Write their records to `out`. A policy is fitted on the labels in `fit`, and saved beside it."""
        labels, fields = read_annotations(fit, work.formats) if fit else {}, dict(task)
        files = [file for _, folder in self._scales for file in folder.files]
        output = work.output(out, to, self._model, policy, *files, *(label_files(fit) if fit else ()))
        fitted, saved = self._fit(labels) if fit else None, out.with_name(f"{out.stem}.policy.json")
        if fitted:
            refuse_overwriting([saved], output.inputs)
            fields["policy"] = fitted.model_dump(mode="json") | task.policy
        work.run(lambda name: parse(Records, fields | self._fields(name)), self._model, output)
        if fitted:
            write_file(saved, as_json(fitted))
            log.info("Reuse the fitted policy with --policy %s", saved)

    def _fields(self, name: str) -> dict[str, Any]:
        """A request's fields for one recording."""
        scales = [
            {"values": folder.recording(name).features(ModelInput()).values, "window": window, **self._hop}
            for window, folder in self._scales
        ]
        return {"posteriors": scales, "classes": self._classes}

    def _fit(self, labels: Annotations) -> Policy:
        """On the labelled recordings that have posteriors."""
        recordings = []
        for name, video in labels.items():
            if video.segments is not None and self._first.ids.find(name):
                with errors_about(f"video {name!r}"):
                    task = parse(Records, self._fields(name))
                    evidence = given_evidence(task.posteriors or (), task.classes or ())
                recordings.append(Labelled(evidence, video.segments))
        if not any(s.label in recording.evidence.classes for recording in recordings for s in recording.truth):
            raise InputError(f"--fit has no segment of these classes in a recording of {self._first}; check the names")
        policy = fit_posterior_policy(recordings)
        f1 = score_policy(recordings, policy).f1
        log.info("Fitted a policy on %d recordings, where its F1 is %.3f.", len(recordings), f1)
        return policy

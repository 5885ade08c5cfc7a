"""What a command is to label: which recordings of a folder, with which candidates or posteriors, into which file."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from plr.core.annotations import Annotations, Video, in_subset, only_labelled
from plr.core.errors import InputError, NotFoundError, errors_about, quoted
from plr.core.files import refuse_overwriting, write_file
from plr.core.names import BACKGROUND, VideoIds
from plr.engine.bundle import bundle_files, read_manifest
from plr.formats.files import label_files, read_annotations, read_ids
from plr.formats.options import FormatOptions
from plr.formats.output import Output
from plr.inputs.folder import RecordingFolder, check_durations
from plr.inputs.recording import ModelInput, Recording
from plr.refiner import Refiner
from plr.schemas.base import as_json, parse
from plr.schemas.inputs import InputOptions, Selection
from plr.schemas.jobs import JobResult
from plr.schemas.records import Policy, Records
from plr.schemas.tasks import Refine, RefineOptions, Task
from plr.tasks import run_each, shared_tolerance
from plr.timeline.fit import Labelled, fit_posterior_policy, score_policy
from plr.timeline.layer import given_evidence

log = logging.getLogger(__name__)


class Labelling:
    """Making one reads the labels and checks every option and the output, so that mistakes show before any work."""

    def __init__(
        self, features: Path, options: InputOptions, selection: Selection, candidates: Path | None = None
    ) -> None:
        self.folder, self.selection, self._source = RecordingFolder(features, options), selection, candidates
        self.formats = formats = FormatOptions.of(options, self.folder.kind)
        self.given: Annotations = self.folder.named(read_annotations(candidates, formats)) if candidates else {}
        self.candidates = only_labelled(self.given)
        described = self.candidates
        if selection.annotations:
            described = self.folder.named(read_annotations(selection.annotations, formats, need_labels=False))
        if selection.subset is not None:
            if candidates or not selection.annotations:
                raise InputError("--subset chooses among the videos of --annotations; give that, and no candidates")
            described = in_subset(described, selection.subset)
        ids = VideoIds(described)
        chosen = self._chosen(described)
        # Candidates without a file come back unchanged, unless they are to be left out.
        keeps_missing = bool(candidates) and not selection.skip_missing
        found = self.folder.stems(chosen, selection.skip_missing, quiet=keeps_missing)
        if chosen and not found:
            raise NotFoundError(f"{self.folder} has no feature file for {quoted(chosen)}; check --features")
        if selection.annotations and found and not any(map(ids.find, found)):
            raise InputError(f"{selection.annotations} describes none of {quoted(found)}; check its ids")
        # The frame rate and the duration of each chosen video, where they are known.
        self.facts = dict.fromkeys(found, Video(None))
        for name, stem in found.items():
            # What is said of the 01.mp4 at the top of a folder is not said of its s2/01.mp4.
            if (known := ids.find(name)) and stem in (self.folder.ids.matches(known) or [stem]):
                self.facts[name] = described[known]
        # Why each of them that cannot be used cannot.
        missing = (name for name in chosen if keeps_missing and name not in found)
        self.faults = dict.fromkeys(missing, f"{self.folder} has no feature file for it")
        # False where the folder holds posteriors, and so only names the recordings.
        self.has_features = True

    def _chosen(self, described: Annotations) -> list[str]:
        listed, subset = self.selection.videos, self.selection.subset
        names = read_ids(listed) if listed else self.folder.names
        if self._source or subset is not None:
            among, place = (self.candidates, "the candidates") if self._source else (described, f"subset {subset!r}")
            names = VideoIds(among).resolve(names, "--videos", place) if listed else list(among)
        return names

    def output(self, out: Path, to: str | None, model: Path | None, *other_inputs: Path | None) -> Output:
        described = self.selection.annotations
        inputs = [*self.folder.files, self.selection.videos, *(label_files(described) if described else ())]
        inputs += bundle_files(model) if model else ()
        output = Output(out, to, self.formats, self._source, *inputs, *other_inputs)
        output.expect({name: self.given.get(name, Video(None)) for name in self.facts})
        return output

    def arrays(self, facts: Annotations, wanted: ModelInput, *, go_on: bool) -> dict[str, Recording]:
        """Each video's features, checked and placed in time. With `go_on`, those that fail are noted in `faults`."""
        arrays, shapes = self.folder.arrays(facts, wanted, self.faults if go_on else None)
        check_durations(facts, shapes)
        return arrays

    def spans(self, name: str) -> list[tuple[float, float, str | None]] | None:
        """A video's candidates, if this is refining."""
        return [(s.start, s.end, s.label) for s in self.candidates[name].segments or ()] if self._source else None

    def refine(self, options: RefineOptions, model: Path | None, output: Output) -> None:
        """Refine the candidates and write the results."""
        loaded, fields = Refiner.load(model), dict(options) | {"keep_unusable": True}
        arrays = self.arrays(self.facts, loaded.input, go_on=True)
        # In the order of a job's items, so that both give the same tolerance.
        names = list(dict.fromkeys([*self.facts, *self.faults]))

        def task_for(name: str) -> Refine:
            return parse(Refine, fields | {"candidates": self.spans(name)})

        def fetch(index: int) -> tuple[Refine, Recording | None]:
            return task_for(names[index]), arrays.get(names[index])

        if options.tolerance == "auto":
            fields["tolerance"] = shared_tolerance(len(names), fetch, loaded)
        self._finish(run_each(arrays, task_for, loaded, go_on=True), output)

    def run(self, task_for: Callable[[str], Task], model: Path | None, output: Output) -> None:
        """Label the recordings from scratch and write the results."""
        loaded, go_on = Refiner.load(model), self.selection.skip_missing
        arrays = self.arrays(self.facts, loaded.input, go_on=go_on) if self.has_features else dict.fromkeys(self.facts)
        self._finish(run_each(arrays, task_for, loaded, go_on=go_on), output)

    def _finish(self, results: list[JobResult], output: Output) -> None:
        results += [JobResult(id=name, error=cause) for name, cause in self.faults.items()]
        if not self._source:
            if all(result.error for result in results):
                raise InputError(str(results[0].error))
            for cause in filter(None, (result.error for result in results)):
                log.warning("Left out: %s.", cause)
        output.write_results(results, self.given)


class PosteriorFolders:
    """A caller's own class posteriors, a folder for each scale."""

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
        labels, fields = self._first.named(read_annotations(fit, work.formats)) if fit else {}, dict(task)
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

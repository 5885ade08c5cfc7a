"""What a command is to label: which recordings of a folder, with which candidates, into which file."""

import logging
from collections.abc import Callable
from pathlib import Path

from plr.core.annotations import Annotations, Video, in_subset, only_labelled
from plr.core.errors import InputError, NotFoundError, quoted
from plr.core.names import VideoIds
from plr.engine.bundle import bundle_files
from plr.formats.files import label_files, read_annotations, read_ids
from plr.formats.options import FormatOptions
from plr.inputs.folder import RecordingFolder, check_durations
from plr.inputs.recording import ModelInput, Recording
from plr.labelling.output import Output
from plr.refiner import Refiner
from plr.schemas.inputs import InputOptions, Selection
from plr.schemas.jobs import JobResult
from plr.schemas.tasks import Task
from plr.tasks import run_each

log = logging.getLogger(__name__)


class Labelling:
    """Making one reads the labels and checks every option and the output, so that mistakes show before any work."""

    def __init__(
        self, features: Path, options: InputOptions, selection: Selection, candidates: Path | None = None
    ) -> None:
        self.folder, self._selection, self._source = RecordingFolder(features, options), selection, candidates
        self.formats = formats = FormatOptions.of(options, self.folder.kind)
        self.given: Annotations = read_annotations(candidates, formats) if candidates else {}
        self.candidates = only_labelled(self.given)
        described = self.candidates
        if selection.annotations:
            described = read_annotations(selection.annotations, formats, need_labels=False)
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
        cause = f"{self.folder} has no feature file for it"
        self.missing = [JobResult(id=name, error=cause) for name in chosen if keeps_missing and name not in found]
        # The frame rate and the duration of each chosen video, where they are known.
        self.facts = {name: described.get(ids.find(name) or "", Video(None)) for name in found}
        # Why each of them that cannot be used cannot.
        self.faults: dict[str, str] = {}
        # False where the folder holds posteriors, and so only names the recordings.
        self.has_features = True

    def _chosen(self, described: Annotations) -> list[str]:
        listed, subset = self._selection.videos, self._selection.subset
        names = read_ids(listed) if listed else self.folder.names
        if self._source or subset is not None:
            among, place = (self.candidates, "the candidates") if self._source else (described, f"subset {subset!r}")
            names = VideoIds(among).resolve(names, "--videos", place) if listed else list(among)
        return names

    def output(self, out: Path, to: str | None, model: Path | None, *other_inputs: Path | None) -> Output:
        described = self._selection.annotations
        inputs = [*self.folder.files, self._selection.videos, *(label_files(described) if described else ())]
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

    def run(self, task_for: Callable[[str], Task], model: Path | None, output: Output) -> None:
        """Label the recordings and write the results."""
        loaded = Refiner.load(model) if model else None
        go_on = bool(self._source) or self._selection.skip_missing
        arrays = self.arrays(self.facts, loaded.input, go_on=go_on) if loaded and self.has_features else None
        results = run_each(dict.fromkeys(self.facts) if arrays is None else arrays, task_for, loaded, go_on=go_on)
        results += [*self.missing, *(JobResult(id=name, error=cause) for name, cause in self.faults.items())]
        if not self._source:
            if all(result.error for result in results):
                raise InputError(str(results[0].error))
            for cause in filter(None, (result.error for result in results)):
                log.warning("Left out: %s.", cause)
        output.write_results(results, self.given)

"""From imperfect labels to better ones, and a list of what to look at. `plr clean` and Python callers start here."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from plr.consensus.merge import Consensus, merge
from plr.core.annotations import Annotations, Segment, only_labelled
from plr.core.errors import InputError, NotFoundError, quoted
from plr.core.files import refuse_overwriting, write_file
from plr.core.issues import Issue
from plr.formats.files import label_files
from plr.formats.options import FormatOptions
from plr.formats.output import Output
from plr.formats.people import read_people
from plr.inputs.folder import RecordingFolder
from plr.inputs.kinds import ArrayRecording
from plr.schemas.inputs import FeatureOptions, InputOptions, Users, flag_of
from plr.schemas.tasks import Roughness
from plr.settings import Settings
from plr_train.cleaning.page import report_page
from plr_train.cleaning.results import Cleaned, Findings, by_video, cleaned_video, dump_issues, to_apply
from plr_train.cleaning.timelines import Sources, refine_by_spacing
from plr_train.data.loading import AnyPath, as_paths, load_labelled, read_labels, take_options
from plr_train.options import Options

log = logging.getLogger(__name__)

# The edge model has a size of its own, so the detector's encoder, which is never trained here, is as small as can be.
_NETWORKS = {"method": "supervised", "width": 8, "heads": 1, "windows": [3]}
DEFAULT_STEPS = 300
_REPEAT_CHANCE = 0.99


def clean(
    labels: AnyPath | Sequence[AnyPath],
    features: AnyPath | None = None,
    out: AnyPath | None = None,
    *,
    issues: AnyPath | None = None,
    report: AnyPath | None = None,
    apply: bool = False,
    to: str | None = None,
    seed: int = 0,
    steps: int = DEFAULT_STEPS,
    **options: Any,
) -> Cleaned:
    """Refine one person's labels or merge those of several, and find what is probably wrong with them.

    The keywords are the options of `plr clean`. The same call resumes after a stop.
    """
    inputs, making = take_options(options, InputOptions), take_options(options, FeatureOptions)
    users, roughness = take_options(options, Users), take_options(options, Roughness)
    if options:
        raise InputError(f"there is no option {quoted(options)}; see plr clean --help")
    networks, paths = Options.preset("small", **_NETWORKS, seed=seed, edge_steps=steps), as_paths(labels)
    folder = None if features is None else RecordingFolder(Path(features), inputs)
    if folder:
        people, formats = read_labels(paths, inputs, folder)
    else:
        given = [*inputs.given(), *making.model_dump(exclude_none=True), *users.model_dump(exclude_none=True)]
        if unused := [name for name in given if name not in ("fps", "label_fps", "field")]:
            raise InputError(
                f"{flag_of(unused[0])} would have no effect without --features; give that, or leave it out"
            )
        people = read_people(paths, formats := FormatOptions.of(inputs, ArrayRecording))

    read = [
        *paths,
        *(file for path in paths for file in label_files(path)),
        users.users,
        *(folder.files if folder else ()),
    ]
    output = None if out is None else Output(Path(out), to, formats, paths[0], *read)
    formats.refuse_unused()
    consensus = merge(people)
    if output:
        output.expect(only_labelled(consensus.videos))
    # A deleted row cannot carry a mark, so what is applied is always listed.
    if output and apply and issues is None:
        issues = output.path.with_name(f"{output.path.stem}.issues.csv")
    table, page = (None if path is None else Path(path) for path in (issues, report))
    _check_places(output.path if output else None, table, page, read)

    usable, unjudged, repeats = _usable(consensus.videos, folder)
    sources = Sources.of(consensus, roughness.tolerance)
    if folder:
        from plr_train.cleaning.judging import judge

        dataset = load_labelled(usable, folder, making, users)
        runs = Settings.load().cache_dir.expanduser() / "cleaning"
        findings = judge(dataset, consensus, sources, networks, runs)
        outside = (s for video in usable.values() for s in video.segments or () if id(s) not in findings.placed)
        unjudged |= dict.fromkeys(map(id, outside), "it lies outside its recording")
    else:
        findings = refine_by_spacing(usable, consensus, sources)
    result = _result(consensus, findings, unjudged, repeats, apply=apply)

    if table:
        write_file(table, dump_issues(result.issues, "\t" if table.suffix.lower() == ".tsv" else ","))
    if page:
        write_file(page, report_page(result))
    if output:
        output.write(result.labels)
    for path, what in ((table, f"{len(result.issues)} possible issues"), (page, "the report")):
        if path:
            log.info("Wrote %s to %s", what, path)
    return result


def _check_places(out: Path | None, table: Path | None, page: Path | None, read: Sequence[Path | None]) -> None:
    refuse_overwriting([table, page], read)
    for path, flag, endings in ((table, "--issues", (".csv", ".tsv")), (page, "--report", (".html", ".htm"))):
        if path and (path.suffix.lower() not in endings or path.is_dir()):
            raise InputError(f"{flag} is {path}; give a file whose name ends in {endings[0]}")
    places = [os.path.realpath(path).casefold() for path in (out, table, page) if path]
    if len(set(places)) < len(places):
        raise InputError("--out, --issues and --report need a file each; give three different names")


def _usable(videos: Annotations, folder: RecordingFolder | None) -> tuple[Annotations, dict[int, str], list[Issue]]:
    """-> the segments that can be judged, why each of the others cannot, and the rows that repeat an earlier one"""
    labelled, unjudged, repeats = only_labelled(videos), dict[int, str](), list[Issue]()
    with_file = folder.stems(labelled, quiet=True) if folder else labelled
    if not with_file:
        raise NotFoundError(f"{folder} has no feature file for {quoted(labelled)}; check --features")
    has_classes = any(segment.label for video in labelled.values() for segment in video.segments or ())
    usable = {}
    for name, video in labelled.items():
        seen: dict[tuple[float, float, str | None], Segment] = {}
        for segment in video.segments or ():
            if name not in with_file:
                unjudged[id(segment)] = f"{folder} has no feature file for it"
            elif segment.end <= segment.start:
                unjudged[id(segment)] = "its end is not after its start"
            elif has_classes and not segment.label:
                unjudged[id(segment)] = "it has no class"
            elif seen.setdefault((segment.start, segment.end, segment.label), segment) is not segment:
                unjudged[id(segment)] = "it repeats an earlier row"
                repeats.append(Issue(name, "spurious", _REPEAT_CHANCE, segment))
        if name in with_file:
            usable[name] = replace(video, segments=list(seen.values()))
    if not any(video.segments for video in usable.values()):
        raise InputError(f"there is no segment that can be cleaned; {next(iter(unjudged.values()), 'check the file')}")
    return usable, unjudged, repeats


def _result(
    consensus: Consensus, findings: Findings, unjudged: dict[int, str], repeats: list[Issue], *, apply: bool
) -> Cleaned:
    issues = sorted([*findings.issues, *repeats], key=lambda issue: -issue.chance)
    applied = {name: to_apply(own) for name, own in by_video(issues).items() if apply}
    videos = {}
    for name, video in consensus.videos.items():
        videos[name] = cleaned_video(video, findings.placed, unjudged, applied.get(name, ()))
        # A tool's file can be given back with other edges, but not with other segments.
        if applied.get(name):
            videos[name] = replace(videos[name], origin=None)
    cautions = list(findings.cautions)
    if unjudged:
        cautions.append(
            f"{len(unjudged)} segments could not be judged, and are marked: {next(iter(unjudged.values()))}."
        )
    done = [issue for own in applied.values() for issue in own]
    return Cleaned(videos, consensus.videos, issues, done, consensus.people, findings.tolerances, cautions)

"""The service's answers as annotations, ready for any writer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from plr.core.annotations import UNREFINED, Segment, Video
from plr.core.values import number
from plr.schemas.jobs import JobItem, JobResult
from plr.schemas.tasks import RefinedSegment

_MODELS_FIELDS = ("predicted_label", "mie", "weight")


def as_segment(refined: RefinedSegment, source: Segment | None = None) -> Segment:
    """A reply's segment for a file. What `source` held, the fields that we do not use too, goes with it."""
    if refined.unrefined:
        source = source or Segment(refined.start, refined.end)
        return _marked(replace(source, label=source.label or refined.label), refined.unrefined)
    extra = refined.model_dump(include={*_MODELS_FIELDS, "start_std", "end_std"}, exclude_none=True)
    score = refined.confidence
    if source is not None:
        kept = {key: value for key, value in source.extra.items() if key != UNREFINED}
        # A file that was refined before already says where it began. If a model did that, the score is the model's.
        again, own_score = "original_start" in kept, source.score
        replaced = {} if again else {"start": source.start, "end": source.end} | {key: kept.get(key) for key in extra}
        if again and "mie" in kept:
            kept = {key: value for key, value in kept.items() if key not in _MODELS_FIELDS}
            stored = kept.pop("original_score", None)
            own_score = None if stored is None else number(stored, "original_score")
        # With no model there is no confidence, and the person's own score stays.
        score, replaced["score"] = (own_score, None) if score is None else (score, own_score)
        extra = kept | {f"original_{key}": value for key, value in replaced.items() if value is not None} | extra
    return Segment(refined.start, refined.end, refined.label, score, extra, source and source.origin)


def _marked(source: Segment, cause: str) -> Segment:
    """As the person made it, with a mark."""
    return replace(source, extra={**source.extra, UNREFINED: cause})


def notes_for(video: Video, sources: Sequence[Segment]) -> dict[str, Any]:
    """What a file of candidates held besides, for a job's item to carry to its result."""
    others = [[segment.score, dict(segment.extra)] for segment in sources]
    if video.subset or any(score is not None or extra for score, extra in others):
        return {"subset": video.subset, "carried": others}
    return {"carried": []}


def notes_of(result: JobItem | JobResult) -> dict[str, Any]:
    return result.notes if isinstance(result.notes, dict) else {}


def names_of(results: Sequence[JobResult]) -> list[str]:
    """A Label Studio task goes by its file's name, with its number too if another has the same."""
    names = [str(notes_of(result).get("name") if "link" in notes_of(result) else result.id) for result in results]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{result.id}-{name}" for name, result in zip(names, results, strict=True)]


def as_video(result: JobResult, given: Video | None = None) -> Video:
    """`given` holds its candidates, if they are at hand. Otherwise the result's notes stand in for them."""
    notes, refined = notes_of(result), result.segments or []
    # Why its file was never uploaded, which the server could not know.
    if refused := notes.get("refused"):
        refined = [segment.model_copy(update={"unrefined": str(refused)}) for segment in refined]
    if given and result.error:
        return replace(given, segments=[_marked(source, result.error) for source in given.segments or ()])
    if given:
        segments = list(map(as_segment, refined, given.segments or ()))
        # Writers cut at the duration, and an edge that stayed may lie beyond the last row of features.
        duration = given.duration or max([result.duration or 0, *(s.end for s in refined if not s.unrefined)]) or None
        return replace(given, segments=segments, duration=duration, trained_on=result.trained_on)
    try:
        carried = zip((s.original for s in refined), notes["carried"] or [(None, {})] * len(refined), strict=True)
        sources = [Segment(old.start, old.end, None, score, dict(extra)) for old, (score, extra) in carried]
    except (KeyError, TypeError, ValueError):
        # The notes are a caller's own.
        sources, notes = [], {}
    subset = notes.get("subset") if isinstance(notes.get("subset"), str) else None
    link = link if isinstance(link := notes_of(result).get("link"), str) else None
    records = [Segment(record.start, record.end, record.label, record.confidence) for record in result.records or ()]
    segments = records or [as_segment(*pair) for pair in zip_longest(refined, sources)]
    return Video(segments, subset, result.duration, trained_on=result.trained_on, link=link)

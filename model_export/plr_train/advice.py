"""What to try when a model does poorly on held-out videos."""

from plr.core.grid import ROWS_A_LABEL
from plr.engine.manifest import ModelSpec

_GOOD_F1 = 0.7
# From this many segments on, a class is seldom the weak point for lack of them.
_ENOUGH_SEGMENTS = 20
_LARGE_PICTURE = 224


def what_to_try(spec: ModelSpec) -> list[str]:
    """The likeliest to help first. Empty if the model did well, or if nothing could be measured."""
    report, priors = spec.report, spec.policy.habits
    if not report or not priors:
        return []
    if report.moves_edges and (not report.confidence or report.confidence.detection_f1 >= _GOOD_F1):
        return []
    tips, video = [], spec.video_spec
    shortest, rarest = min(priors, key=lambda c: priors[c].seconds), min(priors, key=lambda c: priors[c].count)
    if (rows := priors[shortest].seconds * spec.grid.rate) < ROWS_A_LABEL / 2 and not spec.resize_rows:
        rate = f"{ROWS_A_LABEL / priors[shortest].seconds:.3g}"
        how = f"train on the videos with --rate {rate}" if video else f"make features at {rate} rows a second"
        tips.append(f"A usual {shortest!r} lasts only {rows:.1f} rows; {how}.")
    if video and not video.motion:
        tips.append("These features do not see motion; train on the videos themselves, without --see appearance.")
    elif video and not video.encoder:
        tips.append("If classes differ in an object or a posture, train on the videos without --see motion.")
    elif video and video.size and video.size < _LARGE_PICTURE and report.families.get("appearance"):
        tips.append(f"Appearance helped; if what tells the classes apart is small, try --size {_LARGE_PICTURE}.")
    if not spec.unlabelled_ids and spec.method == "plr":
        tips.append("Put unlabelled recordings in the folder; plr learns from them too.")
    few = f", above all with {rarest!r}, which has {priors[rarest].count} segments"
    tips.append(f"Label more recordings{few if priors[rarest].count < _ENOUGH_SEGMENTS else ''}.")
    tips.append("Check that each labelled recording has all of its actions labelled; the rest is learnt as background.")
    return tips

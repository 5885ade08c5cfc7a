"""What a pose file holds, whichever tool wrote it, and which of its tracks is which of a model's animals."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plr.core.arrays import MAX_ROWS, FloatArray, IntArray
from plr.core.errors import InputError, quoted
from plr.core.names import clean
from plr.core.tables import find_columns
from plr.schemas.base import parse
from plr.schemas.models import Animal, PoseFeatureSpec

# SLEAP numbers its tracks anew in each video, and begins another whenever it loses an animal.
_NUMBERED = re.compile(r"(?:track_(\d{1,9}))?")
# Tracks beyond the number that is in the picture for this share of the time are taken to be false.
_LEAST_PRESENCE = 0.1
# Frames times points, which bounds the memory that a recording takes.
_MOST_POSITIONS = 30_000_000


class Track(NamedTuple):
    """Only the frames in which it has a point are kept."""

    name: str
    points: tuple[str, ...]
    frames: IntArray  # [N], rising
    xy: FloatArray  # [N, P, 2], NaN where a point is missing
    sureness: FloatArray  # [N, P], from 0 to 1

    @classmethod
    def of(cls, name: str, points: Sequence[str], frames: IntArray, xy: FloatArray, scores: FloatArray) -> "Track":
        """A point without a score, as a person places it, is sure."""
        if twice := [point for point, count in Counter(map(clean, points)).items() if count > 1]:
            raise InputError(f"it has the point {quoted(twice)} twice; rename or remove one")
        xy = xy.astype(np.float64)
        seen = (np.abs(xy) < 1e15).all(axis=2)
        kept = np.flatnonzero(seen.any(axis=1))
        kept = kept[np.argsort(frames[kept])]
        sureness = np.nan_to_num(scores[kept].astype(np.float64), nan=1).clip(0, 1) * seen[kept]
        xy = np.where(seen[kept, :, None], xy[kept], np.nan)
        return cls(clean(name), tuple(map(clean, points)), frames[kept], xy, sureness)


class Poses(NamedTuple):
    frame_count: int
    tracks: list[Track]

    def own_spec(self, rate: float) -> PoseFeatureSpec:
        """For a model that is to take files like this one."""
        if self._are_numbered():
            tracks = self._joined(self._usual_count())
        else:
            # A short numbered track among named ones is what proofreading left over.
            least = _LEAST_PRESENCE * self.frame_count
            tracks = [one for one in self.tracks if len(one.frames) >= least or not _NUMBERED.fullmatch(one.name)]
        animals = [{"name": track.name, "points": track.points} for track in tracks]
        return parse(PoseFeatureSpec, {"rate": rate, "animals": animals})

    def tracks_of(self, animals: Sequence[Animal]) -> list[Track]:
        """A track for each of a model's animals, with that animal's points in the model's order."""
        names, tracks = [animal.name for animal in animals], self.tracks
        if numbered := self._are_numbered():
            tracks = self._joined(max(self._usual_count(), min(len(names), len(tracks))))
        own = {track.name: track for track in tracks}
        by_order = numbered or len(names) == 1 or all(map(_NUMBERED.fullmatch, names))
        if not numbered and own.keys() >= set(names):
            tracks = [own[name] for name in names]
        elif not (by_order and len(tracks) == len(names)):
            raise InputError(
                f"it has {_described(list(own))} and the model takes {_described(names)}; "
                "correct its tracks, or train on recordings like it"
            )
        return [_with_points(track, animal.points) for track, animal in zip(tracks, animals, strict=True)]

    def checked(self) -> "Poses":
        if not any(len(track.frames) for track in self.tracks):
            raise InputError("no point is found with any certainty in any frame; check the tracking")
        if twice := [name for name, count in Counter(track.name for track in self.tracks).items() if count > 1]:
            raise InputError(f"it has two tracks named {quoted(twice)}; rename one")
        return self

    def _are_numbered(self) -> bool:
        return all(_NUMBERED.fullmatch(track.name) and track.points == self.tracks[0].points for track in self.tracks)

    def _usual_count(self) -> int:
        at_once = np.bincount(np.concatenate([track.frames for track in self.tracks]))
        return int(np.quantile(at_once[at_once > 0], 1 - _LEAST_PRESENCE, method="higher"))

    def _joined(self, count: int) -> list[Track]:
        """Numbered tracks as `count` animals. Each goes to the nearest animal that is not elsewhere at the time."""
        points = self.tracks[0].points
        check_length(self.frame_count, count * len(points))
        tracks = sorted(self.tracks, key=lambda track: int(track.name.removeprefix("track_") or 0))
        if len(tracks) == count:
            return tracks
        # Long tracks that share a frame are surely different animals, so those begin.
        tracks = sorted(tracks, key=lambda track: -len(track.frames))
        weights = np.zeros(self.frame_count)
        for track in tracks:
            weights[track.frames] += len(track.frames) ** 0.5
        fullest = int(weights.argmax())
        tracks.sort(key=lambda track: fullest not in track.frames)
        xy = np.full((count, self.frame_count, len(points), 2), np.nan)
        sureness, taken = np.zeros(xy.shape[:3]), np.zeros(xy.shape[:2], np.bool_)
        for track in (track for track in tracks if len(track.frames)):
            shared = taken[:, track.frames].mean(axis=1)
            if free := [index for index in range(count) if shared[index] < 0.5]:
                animal = min(free, key=lambda index: _distance(track, xy[index], np.flatnonzero(taken[index])))
                new = ~taken[animal, track.frames]
                frames = track.frames[new]
                xy[animal, frames], sureness[animal, frames] = track.xy[new], track.sureness[new]
                taken[animal, frames] = True
        every = np.arange(self.frame_count)
        return [Track.of(f"track_{index}", points, every, xy[index], sureness[index]) for index in range(count)]


def check_length(frame_count: float, point_count: int) -> None:
    if frame_count > (most := min(MAX_ROWS, _MOST_POSITIONS // max(point_count, 1))):
        raise InputError(
            f"it comes to {frame_count:,.0f} frames, and the limit for {point_count} points is {most:,}; "
            "check its frame numbers and its rate, or split it"
        )


def _distance(track: Track, xy: FloatArray, frames: IntArray) -> float:
    """From one end of a track to where an animal, seen in `frames`, is nearest to that in time."""
    if not len(frames):
        return 0.0
    apart = np.abs(frames[:, None] - track.frames[[0, -1]])
    nearest, end = divmod(int(apart.argmin()), 2)
    step = np.nanmean(xy[frames[nearest]], axis=0) - np.nanmean(track.xy[-end], axis=0)
    return float(np.hypot(step[0], step[1]))


def _with_points(track: Track, points: tuple[str, ...]) -> Track:
    order = find_columns(track.points, points, "point")
    return track._replace(points=points, xy=track.xy[:, order], sureness=track.sureness[:, order])


def _described(names: Sequence[str]) -> str:
    count = "one animal" if len(names) == 1 else f"{len(names)} animals"
    return count if all(map(_NUMBERED.fullmatch, names)) else f"{count} ({quoted(names)})"

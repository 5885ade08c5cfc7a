"""The options that place feature rows in time, which several commands share."""

from dataclasses import dataclass

from plr.formats.options import FormatOptions
from plr.inputs.grids import Timing, timing_of


@dataclass(frozen=True)
class Placing:
    rate: float | None
    offset: float | None
    stride: float | None
    window: float | None
    offset_frames: float | None
    fps: float | None
    fit_duration: bool

    def choices(self, field: str | None = None) -> FormatOptions:
        """With --stride, --fps is the features' frame rate, and must not be taken for that of the labels."""
        if self.stride is None:
            return FormatOptions(self.fps, field)
        advice = "convert it to seconds first, as --fps goes with --stride here: run plr convert with --fps"
        return FormatOptions(None, field, advice=advice)

    def timing(self, choices: FormatOptions) -> Timing | None:
        """Comes after the labels are read, which may have taken --fps for themselves."""
        fps = None if choices.counts_frames else self.fps
        return timing_of(self.rate, self.offset, self.stride, self.window, self.offset_frames, fps, self.fit_duration)

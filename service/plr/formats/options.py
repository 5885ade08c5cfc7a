"""What a reader or a writer has to be told, because its file does not say."""

from dataclasses import dataclass

from plr.core.errors import InputError


@dataclass
class FormatOptions:
    fps: float | None = None
    # The column, tier, attribute or control that holds the classes.
    field: str | None = None
    # Turns a video's id into its link, in place of {}.
    media: str = "{}"
    # The field of a Label Studio task's data that holds its own frame rate.
    fps_field: str | None = None
    # Settles the unit of a signal's times, where they could be in several.
    sample_rate: float | None = None
    # Whether a table or ActivityNet JSON goes back in the layout that it came in.
    as_given: bool = False
    advice: str = "give --fps"
    # Set once a file has needed `fps`.
    counts_frames: bool = False

    def frame_rate(self, whose: str) -> float:
        if self.fps is None:
            raise InputError(f"this format counts frames and does not say how fast; {self.advice}, {whose}")
        if not 0 < self.fps <= 1e5:
            raise InputError(f"--fps is {self.fps:g}; give a positive number of frames a second")
        self.counts_frames = True
        return self.fps

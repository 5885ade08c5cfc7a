"""What a reader or a writer has to be told, because its file does not say."""

import dataclasses

from plr.core.errors import InputError
from plr.inputs.recording import Recording
from plr.schemas.inputs import InputOptions, flag_of

_USERS = {
    "fps": "labels that count frames",
    "field": "labels in a table, a signal, ELAN, VIA or Label Studio",
    "fps_field": "reading Label Studio's exports",
    "media": "writing ELAN's or Label Studio's files",
}


@dataclasses.dataclass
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
    # Whether each video is to say who labelled what, in `by_person`.
    by_person: bool = False
    advice: str = "give --fps"
    # The names of the options that a file has needed so far.
    used: set[str] = dataclasses.field(default_factory=set)

    @classmethod
    def of(cls, options: InputOptions, kind: type[Recording]) -> "FormatOptions":
        """For the labels of such recordings. With --stride, --fps is the videos' frame rate, and not the labels'."""
        fps, advice = (options.fps, "give --fps") if options.stride is None else (None, "give --label-fps")
        used = {"field"} if "field" in kind.takes else set()
        return cls(options.label_fps or fps, options.field, sample_rate=options.sample_rate, advice=advice, used=used)

    def refuse_unused(self) -> None:
        """Comes after a command has read its inputs and checked its output's format."""
        for name, users in _USERS.items():
            if name not in self.used and getattr(self, name) != getattr(FormatOptions, name):
                raise InputError(f"{flag_of(name)} would have no effect, as it is for {users}; leave it out")

    def frame_rate(self, whose: str) -> float:
        if self.fps is None:
            raise InputError(f"this format counts frames and does not say how fast; {self.advice}, {whose}")
        if not 0 < self.fps <= 1e5:
            raise InputError(f"--fps is {self.fps:g}; give a positive number of frames a second")
        self.used.add("fps")
        return self.fps

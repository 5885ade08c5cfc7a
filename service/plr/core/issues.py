"""Something that may be wrong with a set of labels."""

from dataclasses import dataclass
from typing import Literal

from plr.core.annotations import Segment

Kind = Literal["wrong-class", "spurious", "missing", "split", "merge"]


@dataclass(frozen=True)
class Issue:
    video: str
    kind: Kind
    chance: float
    # The very one among the labels. For `missing`, the one to add.
    segment: Segment
    # What `wrong-class` would change to, where `split` would cut, and the later segment that `merge` would join.
    label: str | None = None
    at: float | None = None
    other: Segment | None = None

    @property
    def likely(self) -> bool:
        return self.chance > 0.5

    @property
    def suggestion(self) -> str:
        if self.kind == "merge" and self.other:
            return f"merge with {round(self.other.start, 3)} to {round(self.other.end, 3)}"
        if self.kind == "split" and self.at is not None:
            return f"split at {round(self.at, 3)}"
        return self.label or ("add" if self.kind == "missing" else "delete")

"""What a project's label config says about its video timeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from plr.core.errors import InputError, quoted
from plr.core.names import clean, name_in_url
from plr.schemas.base import parse
from plr.schemas.jobs import StudioTask

_DEFAULT_FPS = 24.0
# The name of the per-region choice that says which region to snap.
SNAP_MARK = "plr_snap"
# Both tags have the one key. Only a label makes Label Studio call the backend, and only a choice shows in that call.
# With the label first, Undo goes back to before the mark. They are hidden, as a click would work just one of them.
_SNAP_TAGS = f"""<View style="display: none">
<Labels name="tool" toName="video" smartOnly="true"><Label value="Snap" hotkey="s"/></Labels>
<Choices name="{SNAP_MARK}" toName="video" perRegion="true"><Choice value="Snap" hotkey="s"/></Choices>
</View>"""


@dataclass(frozen=True)
class Config:
    control: str
    target: str
    video: str
    frame_rate: str
    # For each class that the config offers, what a region holds for it.
    labels: dict[str, str]

    @classmethod
    def parse(cls, xml: str) -> "Config":
        try:
            root = ElementTree.fromstring(xml)
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(f"the label config is not XML ({error}); correct it in Label Studio") from None
        videos = {tag.get("name"): tag for tag in root.iter("Video")}
        for control in root.iter("TimelineLabels"):
            if (video := videos.get(control.get("toName"))) is not None:
                offered = ((tag.get("value", ""), tag.get("alias")) for tag in control.iter("Label"))
                labels = {clean(alias or value): alias or value for value, alias in offered}
                rate = video.get("frameRate", video.get("framerate", ""))
                return cls(control.get("name", ""), video.get("name", ""), video.get("value", ""), rate, labels)
        raise InputError("the label config has no TimelineLabels on a Video; GET /label-config gives one that fits")

    def lacking(self, classes: Sequence[str]) -> list[str]:
        """The model's classes that a region cannot have here. It is an error if that is all of them."""
        if len(lacking := [name for name in classes if name not in self.labels]) == len(classes):
            raise InputError(
                f"the config has the labels {quoted(self.labels)} and the model {quoted(classes)}; rename them"
            )
        return lacking

    def task(self, project: int, task: int, data: Mapping[str, Any]) -> StudioTask:
        if not isinstance(media := _look_up_field(self.video, data), str):
            raise InputError(f"task {task} has no video under {self.video}; check its data")
        place = {"project": project, "id": task, "media": media, "name": name_in_url(media), "fps": self._fps(data)}
        return parse(StudioTask, place | {"control": self.control, "target": self.target, "labels": self.labels})

    def _fps(self, data: Mapping[str, Any]) -> float:
        """As the editor reads it, whatever the file's own rate is."""
        try:
            rate = float(_look_up_field(self.frame_rate, data))
        except (TypeError, ValueError, OverflowError):
            return _DEFAULT_FPS
        return max(rate, 1 / rate) if 1e-5 < rate < 1e5 else _DEFAULT_FPS


def _look_up_field(value: str, data: Any) -> Any:
    if not value.startswith("$"):
        return value
    for key in value[1:].split("."):
        data = data.get(key) if isinstance(data, Mapping) else None
    return data


def ready_config(classes: Sequence[str], fps: float) -> str:
    """Without smartOnly on the timeline too, every second press of the key would call nobody."""
    root = ElementTree.Element("View")
    timeline = ElementTree.SubElement(root, "TimelineLabels", name="actions", toName="video", smartOnly="true")
    for name in classes:
        ElementTree.SubElement(timeline, "Label", value=name)
    root.append(ElementTree.fromstring(_SNAP_TAGS))
    ElementTree.SubElement(root, "Header", value="To snap a region, select it and press s.", size="5")
    ElementTree.SubElement(root, "Video", name="video", value="$video", frameRate=f"{fps:g}")
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"

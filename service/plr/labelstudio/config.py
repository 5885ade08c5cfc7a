"""What a project's label config says about its video timeline."""

from collections.abc import Mapping, Sequence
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


class Config:
    def __init__(self, xml: str) -> None:
        try:
            root = ElementTree.fromstring(xml)
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(f"the label config is not XML ({error}); correct it in Label Studio") from None
        videos = {tag.get("name"): tag for tag in root.iter("Video")}
        control = next((tag for tag in root.iter("TimelineLabels") if tag.get("toName") in videos), None)
        if control is None:
            raise InputError("the label config has no TimelineLabels on a Video; GET /label-config gives one that fits")
        video = videos[control.get("toName")]
        self._names = {"control": control.get("name", ""), "target": video.get("name", "")}
        self._video, self._frame_rate = video.get("value", ""), video.get("frameRate", video.get("framerate", ""))
        offered = (tag.get("alias") or tag.get("value", "") for tag in control.iter("Label"))
        # For each class that the config offers, what a region holds for it.
        self._labels = {clean(label): label for label in offered}

    def lacking(self, classes: Sequence[str]) -> list[str]:
        """The model's classes that a region cannot have here. It is an error if that is all of them."""
        if len(lacking := [name for name in classes if name not in self._labels]) == len(classes):
            offered = quoted(self._labels)
            raise InputError(f"the config has the labels {offered} and the model {quoted(classes)}; rename them")
        return lacking

    def task(self, project: int, task: int, data: Mapping[str, Any]) -> StudioTask:
        if not isinstance(media := _look_up_field(self._video, data), str):
            raise InputError(f"task {task} has no video under {self._video}; check its data")
        place = {"project": project, "id": task, "media": media, "name": name_in_url(media), "fps": self._fps(data)}
        return parse(StudioTask, place | self._names | {"labels": self._labels})

    def _fps(self, data: Mapping[str, Any]) -> float:
        """As the editor reads it, whatever the file's own rate is."""
        try:
            rate = float(_look_up_field(self._frame_rate, data))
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

"""ELAN's .eaf, a file for each video. The independent tiers are read; an empty annotation has its tier's name."""

import itertools
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from plr.core.annotations import UNREFINED, Annotations, Segment, Video, leave_out_points
from plr.core.errors import InputError, quoted
from plr.core.names import name_in_url, path_in_url
from plr.core.values import text
from plr.formats.options import FormatOptions

# A fresh file's tiers. An empty annotation on one of them has no class.
_TIER = "plr"


class Document(NamedTuple):
    """Each segment's origin is its annotation's id."""

    stem: str
    content: bytes
    # The milliseconds of the media that come before ELAN's zero.
    shift: int


def read(path: Path, only_tier: str | None, stem: str) -> Annotations:
    """`stem` is the file's path below the folder of labels, without its ending."""
    from pympi.Elan import Eaf

    content = path.read_bytes()
    try:
        # pympi prints what it thinks of newer versions, and raises plain exceptions.
        with redirect_stdout(None):
            eaf = Eaf(str(path))
        media: dict[str, str] = next(iter(eaf.media_descriptors), {})
        shift = int(media.get("TIME_ORIGIN") or 0)
    except Exception as error:
        raise InputError(f"this is not an ELAN file ({error}); save it again from ELAN") from None
    tiers = [name for name, tier in eaf.tiers.items() if not tier[2].get("PARENT_REF")]
    if only_tier is not None and only_tier not in tiers:
        raise InputError(f"there is no independent tier {only_tier!r}; give --field one of {quoted(tiers, 20)}")
    segments = []
    for tier in tiers if only_tier is None else [only_tier]:
        for key, (*slots, value, _) in eaf.tiers[tier][0].items():
            if None in (times := [eaf.timeslots.get(slot) for slot in slots]):
                raise InputError(f"annotation {key} on tier {tier!r} has an edge without a time; align it in ELAN")
            label = text(value, "label") or (None if tier.split(" ")[0] == _TIER else text(tier, "tier"))
            start, end = ((time + shift) / 1000 for time in times)
            segments.append(Segment(start, end, label, None, {"id": key, "tier": tier}, key))
    link = media.get("MEDIA_URL") or media.get("RELATIVE_MEDIA_URL")
    # A file without any annotation is one that nobody has worked on.
    labelled = _TIER in tiers or any(tier[0] for tier in eaf.tiers.values())
    segments.sort(key=lambda segment: segment.start)
    document = Document(stem.replace("/", "%2F"), content, shift)
    video = Video(segments if labelled else None, origin=document, path=path_in_url(link) if link else None)
    return leave_out_points({name_in_url(link) if link else stem: video})


def _milliseconds(segment: Segment, shift: int = 0) -> tuple[int, int]:
    start, end = (max(round(1000 * time) - shift, 0) for time in (segment.start, segment.end))
    return start, end if UNREFINED in segment.extra else max(end, start + 1)


def dumps(name: str, video: Video, options: FormatOptions) -> bytes:
    from pympi.Elan import Eaf

    if isinstance(video.origin, Document):
        if options.media != "{}":
            raise InputError("an ELAN file that is written back keeps its link; leave --media out")
        return _write_back(video, video.origin)
    eaf = Eaf(author="plr")
    eaf.remove_tier("default")
    # A link that leads nowhere only has to give the id back whole.
    template, kept = ("./{}", "") if options.media == "{}" else (options.media, "/")
    link = template.replace("{}", quote(name, kept, errors="replace"))
    eaf.add_linked_file(link, link if link.startswith("./") else None, "video/*")
    # Annotations on one tier may not overlap.
    eaf.add_tier(_TIER)
    ends = {_TIER: 0}
    for segment in sorted(video.segments or (), key=lambda segment: segment.start):
        if not (segment.label or "").isprintable():
            raise InputError(f"the label {segment.label!r} holds a character that XML cannot; rename it")
        start, end = _milliseconds(segment)
        first = f"{_TIER} unrefined" if UNREFINED in segment.extra else _TIER
        names = (first if number == 1 else f"{first} {number}" for number in itertools.count(1))
        if (tier := next(each for each in names if ends.get(each, 0) <= start)) not in ends:
            eaf.add_tier(tier)
        # pympi's add_annotation refuses an end that is not after the start.
        slots = eaf.generate_ts_id(start), eaf.generate_ts_id(end)
        eaf.tiers[tier][0][eaf.generate_annotation_id()] = *slots, segment.label or "", None
        ends[tier] = max(start, end)
    with TemporaryDirectory() as folder:
        eaf.to_file(str(path := Path(folder) / "new.eaf"))
        return path.read_bytes()


def _write_back(video: Video, document: Document) -> bytes:
    """Only times change, so the XML is edited in place: pympi drops the attributes that it does not know.

    What is aligned on the tiers under an annotation is stretched with it.
    """
    root = ElementTree.fromstring(document.content)
    order, tiers = root.find("TIME_ORDER"), {tier.get("TIER_ID"): tier for tier in root.iter("TIER")}
    assert order is not None
    slots = {slot.get("TIME_SLOT_ID"): slot for slot in order}
    new = {s.origin: _milliseconds(s, document.shift) for s in video.segments or () if UNREFINED not in s.extra}
    families: dict[str | None, list[ElementTree.Element]] = {name: [] for name in tiers}
    for name, tier in tiers.items():
        for _ in tiers:
            name = tiers.get(name, tier).get("PARENT_REF", name)
        families.setdefault(name, []).extend(tier.iter("ALIGNABLE_ANNOTATION"))

    edges, used = ("TIME_SLOT_REF1", "TIME_SLOT_REF2"), set(slots)
    ids = (name for number in itertools.count(1) if (name := f"ts{number}") not in used)
    places: dict[ElementTree.Element, float] = {}
    # A slot without a time lies just after the one before it.
    for slot in order:
        places[slot] = float(slot.get("TIME_VALUE") or next(reversed(places.values()), 0) + 1e-3)
    for name, family in families.items():
        own = set(tiers[name].iter("ALIGNABLE_ANNOTATION")) if name in tiers else set()
        spans = np.array([[places[slots[one.get(edge)]] for edge in edges] for one in family]).reshape(-1, 2)
        for parent, old in zip(family, spans, strict=True):
            if (span := new.get(parent.get("ANNOTATION_ID"))) is None:
                continue
            # Neighbours may share a slot, so the annotation and those under it get slots of their own.
            moved: dict[str | None, str] = {}
            within = [family[i] for i in np.flatnonzero((spans[:, 0] >= old[0]) & (spans[:, 1] <= old[1] + 0.5))]
            # An instant on the annotation's own tier may lie at its edge.
            for one, edge in itertools.product([one for one in within if one is parent or one not in own], edges):
                if (before := one.get(edge)) not in moved:
                    moved[before] = next(ids)
                    slot = ElementTree.SubElement(order, "TIME_SLOT", TIME_SLOT_ID=moved[before])
                    slots[moved[before]], places[slot] = slot, float(np.interp(places[slots[before]], old, span))
                    if slots[before].get("TIME_VALUE"):
                        slot.set("TIME_VALUE", str(round(places[slot])))
                one.set(edge, moved[before])
    wanted = {one.get(edge) for one in root.iter("ALIGNABLE_ANNOTATION") for edge in edges}
    order[:] = sorted((slot for name, slot in slots.items() if name in wanted), key=places.__getitem__)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)

"""The report on a cleaning, as one page that loads nothing and runs nothing."""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, tostring

from plr.core.annotations import Segment
from plr.core.issues import Issue
from plr_train.cleaning import summary
from plr_train.cleaning.results import Cleaned, by_video

_RECORDINGS, _ISSUES_EACH = 12, 8
# A longer recording is shown around its likeliest issue.
_SEGMENTS_SHOWN = 120
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em }
h3, td { overflow-wrap: anywhere }
table { border-collapse: collapse; margin: 1em 0 }
td, th { padding: .2em .8em; border-bottom: 1px solid #ddd; text-align: right }
td:first-child, th:first-child { text-align: left }
.caution { background: #fff3cd; padding: .5em }
.lane { display: flex; margin: 2px 0 }
.lane b { width: 5em; font-weight: normal }
.lane div { position: relative; flex: 1; height: 22px; overflow: hidden; background: #f3f3f3 }
.lane span { position: absolute; height: 100%; min-width: 2px; overflow: hidden; white-space: nowrap;
  font-size: 11px; line-height: 22px; opacity: .8; box-shadow: inset 0 0 0 1px #fff }
"""


def _tag(name: str, *content: Element | str, **attributes: str) -> Element:
    """Built as a tree, so that users' text stays text."""
    element = Element(name, {key.rstrip("_"): value for key, value in attributes.items()})
    element.text = "".join(part for part in content if isinstance(part, str))
    element.extend(part for part in content if isinstance(part, Element))
    return element


def _table(table: summary.Table) -> Element:
    header = _tag("tr", *(_tag("th", name) for name in table.header))
    return _tag("table", header, *(_tag("tr", *(_tag("td", str(value)) for value in row)) for row in table.rows))


def report_page(result: Cleaned) -> bytes:
    classes = summary.classes_table(result)
    colours = {row[0]: f"hsl({137.5 * number % 360:.0f} 60% 72%)" for number, row in enumerate(classes.rows)}
    body = [
        _tag("h1", "Cleaned labels"),
        *(_tag("p", text) for text in (*summary.sentences(result), *summary.next_steps(result))),
        *(_tag("p", text, class_="caution") for text in result.cautions),
        _table(summary.issues_table(result)),
        _tag("h2", "By class"),
        _tag("p", "Each kind of issue has the number of them that is to be expected."),
        _table(classes),
        _tag("h2", "By annotator"),
        _tag(
            "p",
            "Agreement is the share of segments that two people both have, in the recordings that they share.",
        ),
        _table(summary.people_table(result.people)),
        _tag("h2", "The recordings with the most issues"),
    ]
    worst = sorted(by_video(result.issues).items(), key=lambda item: -sum(issue.chance for issue in item[1]))
    for name, issues in worst[:_RECORDINGS]:
        body += _recording(name, result, issues, colours)
    policy = {"http-equiv": "Content-Security-Policy", "content": "default-src 'none'; style-src 'unsafe-inline'"}
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", **policy),
        _tag("title", "Cleaned labels"),
        _tag("style", _STYLE),
    )
    page = tostring(_tag("html", head, _tag("body", *body), lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{page}\n".encode(errors="backslashreplace")


def _recording(name: str, result: Cleaned, issues: Sequence[Issue], colours: Mapping[object, str]) -> list[Element]:
    given, first = result.given[name].segments or (), issues[0].segment
    near = [first, *sorted(given, key=lambda segment: abs(segment.start - first.start))[:_SEGMENTS_SHOWN]]
    start, end = min(segment.start for segment in near), max(segment.end for segment in near)

    def bar(segment: Segment, text: str, colour: str) -> Element:
        left, width = (
            100 * seconds / max(end - start, 1e-9) for seconds in (segment.start - start, segment.end - segment.start)
        )
        title = f"{text}, {segment.start:.2f} to {segment.end:.2f} s"
        return _tag("span", text, title=title, style=f"left:{left:.3f}%;width:{width:.3f}%;background:{colour}")

    def shown(segment: Segment) -> bool:
        return segment.end > start and segment.start < end

    lanes = {
        title: [bar(s, s.label or "", colours.get(s.label or "", "#ccc")) for s in filter(shown, segments)]
        for title, segments in (("given", given), ("cleaned", result.labels[name].segments or ()))
    }
    doubts = [issue for issue in issues if issue.chance >= summary.WORTH_A_LOOK] or issues[:1]
    lanes["issues"] = [bar(i.segment, i.kind, f"rgb(220 40 40 / {i.chance:.2f})") for i in doubts if shown(i.segment)]
    rows: list[list[object]] = [
        [
            i.kind,
            i.segment.label or "",
            f"{i.segment.start:.2f}",
            f"{i.segment.end:.2f}",
            f"{i.chance:.0%}",
            i.suggestion,
        ]
        for i in doubts[:_ISSUES_EACH]
    ]
    return [
        _tag("h3", f"{name}, from {start:.1f} to {end:.1f} s"),
        *(_tag("div", _tag("b", title), _tag("div", *bars), class_="lane") for title, bars in lanes.items()),
        _table(summary.Table(["issue", "class", "start", "end", "chance", "suggestion"], rows)),
    ]

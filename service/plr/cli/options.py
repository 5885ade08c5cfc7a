"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from plr.core.errors import InputError

DEFAULT_ENCODER, DEFAULT_SIZE, DEFAULT_RATE = "facebook/dinov2-small", 112, 5.0

Model = Annotated[Path, Option("--model", metavar="MODEL", help="A model bundle, from plr train.")]
ModelOut = Annotated[Path, Option("--out", metavar="MODEL", help="Folder for the model bundle.")]
Features = Annotated[Path, Option(metavar="DIR", help="Folder of videos, of signals, or of an array for each.")]
FileOut = Annotated[Path, Option("--out", metavar="FILE", help="Its ending chooses the format, unless --to does.")]
To = Annotated[
    str | None, Option("--to", metavar="FORMAT", help="See plr convert --help. same: that of the candidates.")
]
Transposed = Annotated[bool, Option("--transposed", help="The arrays are [width, rows].")]
Encoder = Annotated[
    str | None,
    Option(metavar="NAME", help=f"On the Hugging Face hub, a folder, or an .onnx file. Default: {DEFAULT_ENCODER}."),
]
Size = Annotated[int | None, Option(metavar="PIXELS", help=f"Of the encoder's pictures. Default: {DEFAULT_SIZE}.")]
Rate = Annotated[float | None, Option(metavar="HZ", help="Rows a second of the arrays. Default: the model's.")]
Offset = Annotated[
    float | None, Option(metavar="S", help="Time of the first row's centre. With --rate, 0.5 / rate by default.")
]
Stride = Annotated[
    float | None,
    Option(metavar="FRAMES", help="Frames from one row to the next. Each video's own frame rate then gives its grid."),
]
Window = Annotated[
    float | None, Option(metavar="FRAMES", help="With --stride: frames that one row covers. Default: the stride.")
]
OffsetFrames = Annotated[
    float | None, Option(metavar="FRAMES", help="With --stride, in place of --window: the first row's centre.")
]
Fps = Annotated[
    float | None,
    Option(metavar="N", help="Of labels that count frames. With --stride: of all videos, not each one's own."),
]
LabelFps = Annotated[float | None, Option("--fps", metavar="N", help="For formats that count frames.")]
Field = Annotated[
    str | None, Option("--field", metavar="NAME", help="The column, tier, attribute or control that holds the classes.")
]
FitDuration = Annotated[bool, Option("--fit-duration", help="Each video's rows span its duration in the annotations.")]
VideoFacts = Annotated[
    Path | None,
    Option("--annotations", metavar="FILE", help="Gives the videos' frame rates and durations. Labels are not used."),
]
Videos = Annotated[
    Path | None, Option(metavar="IDS.txt", help="One video id a line. Default: every file in the folder.")
]
Subset = Annotated[str | None, Option(metavar="NAME", help="With --annotations: label this subset's videos.")]
MinConfidence = Annotated[float | None, Option(metavar="X", help="Default: the model's. 0 keeps everything, for mAP.")]
Tolerance = Annotated[
    float | None, Option(metavar="X", help="Expected error of each edge, as a share of the length. Default: 0.1.")
]
MaxShift = Annotated[float | None, Option(metavar="S", help="Cap on how far an edge moves, in seconds.")]
SkipMissing = Annotated[bool, Option("--skip-missing", help="Leave out videos that have no feature file.")]
SampleRate = Annotated[
    float | None, Option(metavar="HZ", help="The arrays are a sensor's samples, this many a second.")
]
Channels = Annotated[
    str | None, Option(metavar="A,B,C", help="A signal's columns. Default: all numbers but times, labels and ids.")
]
PolicyName = Annotated[
    str | None, Option("--policy", metavar="fitted|source|source-relaxed|FILE", help="How evidence becomes records.")
]
PolicyChanges = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change one field of the policy.")
]
Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free port.")]


def parse_changes(settings: list[str]) -> dict[str, Any]:
    changes = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set is {setting!r}; write it as NAME=VALUE, with no spaces")
        try:
            changes[name] = json.loads(value)
        except ValueError:
            changes[name] = value
    return changes

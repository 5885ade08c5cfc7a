"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Model = Annotated[Path, Option("--model", metavar="MODEL", help="A model bundle, from plr train.")]
ModelOut = Annotated[Path, Option("--out", metavar="MODEL", help="Folder for the model bundle.")]
Features = Annotated[Path, Option(metavar="DIR", help="Folder of <video id>.npy arrays, [rows, width].")]
FileOut = Annotated[Path, Option("--out", metavar="FILE", help="A .json (ActivityNet), .csv or .tsv file.")]
Rate = Annotated[float | None, Option(metavar="HZ", help="Feature rows a second. Default: the model's.")]
Offset = Annotated[
    float | None, Option(metavar="S", help="Time of the first row's centre. With --rate, 0.5 / rate by default.")
]
Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free port.")]

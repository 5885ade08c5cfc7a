"""`plr clean`: better labels from imperfect ones, and a list of what to look at."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import plr_train
from plr.cli.options import FileOut, To
from plr.cli.terminal import print_table, printable, progress_bar
from plr.schemas.inputs import FeatureOptions, InputOptions, Users
from plr.schemas.tasks import Roughness
from plr_train.cleaning import summary
from plr_train.cleaning.clean import DEFAULT_STEPS

log = logging.getLogger(__name__)


def clean(
    labels: Annotated[list[Path], Argument(help="Labelled segments. Each file is one person's work.")],
    out: FileOut,
    roughness: Roughness,
    users: Users,
    inputs: InputOptions,
    making: FeatureOptions,
    features: Annotated[Path | None, Option(metavar="DIR", help="Folder of videos, signals, poses or arrays.")] = None,
    issues: Annotated[Path | None, Option(metavar="FILE", help="A .csv of what may be wrong, likeliest first.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="A page with figures and timelines.")] = None,
    apply: Annotated[bool, Option("--apply", help="Also mend the issues that are more likely than not.")] = False,
    to: To = None,
    seed: Annotated[int, Option(metavar="N")] = 0,
    steps: Annotated[int, Option(metavar="N", help="How long each small network learns.")] = DEFAULT_STEPS,
) -> None:
    """Improve a whole set of imperfect labels, or merge several people's. The same command resumes after a stop."""
    options = dict(roughness) | dict(users) | dict(inputs) | dict(making)
    options |= {"issues": issues, "report": report, "to": to, "apply": apply, "seed": seed, "steps": steps}
    with progress_bar():
        result = plr_train.clean(labels, features, out, **options)
    print(*map(printable, summary.sentences(result)), sep="\n")
    if len(result.people) > 1:
        print()
        print_table(*summary.people_table(result.people))
    if result.issues:
        print()
        print_table(*summary.issues_table(result))
    if steps_ahead := summary.next_steps(result):
        print("", *steps_ahead, sep="\n")
    for caution in result.cautions:
        log.warning("%s", caution)

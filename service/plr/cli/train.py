from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from plr.cli.options import Changes, Features, ModelOut, parse_changes
from plr.cli.terminal import progress_bar
from plr.schemas.inputs import FeatureOptions, InputOptions, TrainingSelection


def train(
    annotations: Annotated[Path, Argument(help="Labelled segments, in any format that plr convert reads.")],
    features: Features,
    out: ModelOut,
    selection: TrainingSelection,
    inputs: InputOptions,
    making: FeatureOptions,
    detector: Annotated[str, Option(metavar="actionformer|bmn|windows")] = "actionformer",
    method: Annotated[str, Option(metavar="plr|paper|mean-teacher|supervised")] = "plr",
    preset: Annotated[str, Option(metavar="small|thumos14|activitynet")] = "small",
    seed: Annotated[int, Option(metavar="N")] = 0,
    changes: Changes = None,
    runs: Annotated[Path | None, Option(metavar="DIR", help="Where checkpoints go. Default: MODEL/runs.")] = None,
) -> None:
    """Train a model and export it. The same command resumes a run that was stopped."""
    from plr.cli.report import print_report
    from plr_train import train

    chosen = {"detector": detector, "method": method, "seed": seed, "preset": preset, "runs": runs}
    options: dict[str, Any] = dict(selection) | dict(inputs) | dict(making) | chosen
    with progress_bar():
        trained = train(annotations, features, out, **options | parse_changes(changes))
    print_report(trained)

from pathlib import Path
from typing import Annotated

from typer import Argument

from plr.cli.options import ModelOut


def export(
    run: Annotated[Path, Argument(help="A run folder that plr train named, or a folder that holds just one.")],
    out: ModelOut,
) -> None:
    """Turn a training run into an ONNX bundle, checked against torch."""
    from plr_train.export.bundle import export_run
    from plr_train.stages.run import Run

    export_run(Run.find(run), out)

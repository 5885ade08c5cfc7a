"""The entry point, and the rule that a failure the user can fix is one line without a traceback."""

import logging
import sys

import typer

from plr.cli.clean import clean
from plr.cli.jobs import jobs
from plr.cli.label import detect, records, refine
from plr.cli.label_files import convert, evaluate
from plr.cli.options import with_options
from plr.cli.serve import demo, doctor, serve, worker
from plr.cli.terminal import Notes, printable
from plr.cli.train import export, extract, train
from plr.core.errors import PlrError, missing_extra

_TRAINING_PACKAGES = ("matplotlib", "onnx", "safetensors", "torch")

app = typer.Typer(
    help="Refines labels in time: rough intervals in, tighter ones out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, extract, train, export, refine, clean, detect, records, evaluate, convert, serve, worker, doctor):
    app.command()(with_options(command))
app.add_typer(jobs, name="jobs")


def main() -> None:
    for package in ("plr", "plr_train"):
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).handlers = [Notes()]
    try:
        app(prog_name="plr")
    except PlrError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename2 or error.filename}: {error.strerror}" if error.filename else str(error)
    except ModuleNotFoundError as error:
        if error.name not in _TRAINING_PACKAGES:
            raise
        message = str(missing_extra(error.name, "train"))
    sys.exit(f"error: {printable(message)}")

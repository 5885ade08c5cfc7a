"""plr, with faults that a video's number of rows sets off. Each detection is noted in the file $CALLS."""

import os
import signal
import time
from pathlib import Path

from plr.cli.main import main
from plr.engine.pipeline import Pipeline
from plr.store import ledger

# A gated video runs until the file $CALLS.open exists.
KILLS, RAISES, GATED, BREAKS = 13, 14, 15, 16
# So that a few dozen videos are more than the queue is given at once.
BLOCK = 8
detect = Pipeline.detect


def faulty(self, video, task):
    rows, calls = len(video.latent), Path(os.environ["CALLS"])
    if task.model_fields_set or rows != 32:  # not the warm-up
        with calls.open("a") as file:
            print(os.getpid(), rows, file=file)
    if rows == KILLS:
        os.kill(os.getpid(), signal.SIGKILL)
    if rows == BREAKS:
        Pipeline.encode = None
    if rows in (RAISES, BREAKS):
        raise MemoryError
    while rows == GATED and not calls.with_suffix(".open").exists():
        time.sleep(0.02)
    return detect(self, video, task)


if __name__ == "__main__":
    Pipeline.detect, ledger.BLOCK = faulty, BLOCK
    main()

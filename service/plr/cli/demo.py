import json
import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from plr.cli.options import Port
from plr.cli.report import print_report
from plr.cli.terminal import print_table, progress_bar

# The generated data is easy, so a narrow model and a short run are enough.
_SETTINGS: dict[str, Any] = {"width": 32, "steps": 200, "edge_steps": 80, "crop_rows": 400, "calibration_folds": 1}
_TOLERANCE = 0.15


def demo(
    serve: Annotated[bool, Option("--serve", help="Leave the server running, and print a curl line for it.")] = False,
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the data, model and picture.")] = Path("plr-demo"),
    port: Port = 0,
) -> None:
    """Generate synthetic data, train, serve, and refine rough labels over HTTP."""
    import numpy as np

    from plr.client import Client
    from plr.core.annotations import spans_of
    from plr.core.files import write_file
    from plr.core.segments import tiou
    from plr.formats.files import read_annotations
    from plr.formats.replies import as_segment
    from plr.metrics.plots import save_timeline
    from plr.server.review import EXAMPLE
    from plr.server.server import Server
    from plr.settings import Settings
    from plr_train import train
    from plr_train.data.synthetic import write_synthetic

    write_synthetic(out, _TOLERANCE)
    print(f"Wrote a synthetic data set to {out}. Its scores say nothing about real videos.", flush=True)
    with progress_bar():
        trained = train(out / "annotations.json", out / "features", out / "model", **_SETTINGS)
    print_report(trained)

    name, video = next(iter(read_annotations(out / "rough.json").items()))
    rough, truth = video.segments or (), read_annotations(out / "annotations.json")[name].segments or ()
    candidates = [{"start": segment.start, "end": segment.end, "label": segment.label} for segment in rough]
    features = out / "features" / f"{name}.npy"
    example = {"features": np.load(features).tolist(), "candidates": candidates, "tolerance": _TOLERANCE}
    write_file(out / "model" / EXAMPLE, json.dumps(example).encode())
    # The demo's table is its output; a line for each request would only be in the way.
    logging.getLogger("plr.server.observe").setLevel(logging.WARNING)
    server = Server(out / "model", "127.0.0.1", port, Settings.load(store=out / "store", redis_url=None, api_key=None))
    with server.in_background() as running, Client(server.url) as client:
        reply = client.refine(np.load(features), candidates, tolerance=_TOLERANCE)
        refined = [as_segment(segment) for segment in reply.segments]
        before, after = (tiou(spans_of(truth), spans_of(segments)) for segments in (rough, refined))

        print(f"\nPOST {server.url}/refine on {name}, which the model has not seen (seconds):\n")
        print_table(
            ["label", "truth", "before", "after", "tIoU before", "tIoU after", "confidence"],
            [
                [
                    str(r.label),
                    *(f"{s.start:.1f}-{s.end:.1f}" for s in (t, g, r)),
                    *map("{:.2f}".format, (b, a, r.score)),
                ]
                for t, g, r, b, a in zip(truth, rough, refined, before, after, strict=True)
            ],
        )
        print(f"\nMean tIoU: {before.mean():.3f} before, {after.mean():.3f} after.")
        save_timeline(out / "timeline.png", f"{name} (synthetic)", {"truth": truth, "before": rough, "after": refined})
        print(f"Picture: {out / 'timeline.png'}", flush=True)

        if serve:
            request = json.dumps({"candidates": candidates[:1], "tolerance": _TOLERANCE})
            # curl has its own quoting for file names, inside the shell's.
            upload = f"features=@{json.dumps(str(features.resolve()), ensure_ascii=False)}"
            print(f"\nThe server runs until Ctrl-C, with the review page at {server.url}. Try:\n")
            print(shlex.join(["curl", "-F", upload, "-F", f"request={request}", f"{server.url}/refine"]), flush=True)
            running.join()

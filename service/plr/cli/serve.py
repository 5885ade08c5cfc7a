"""`plr serve` and `plr worker`, and `plr doctor` and `plr demo`, which try them out."""

from pathlib import Path
from typing import Annotated

from typer import Option

from plr.cli.options import OptionalModel
from plr.cli.terminal import print_table, printable, progress_bar
from plr.cli.train import print_report
from plr.core.annotations import spans_of
from plr.core.errors import InputError, SetupError
from plr.core.segments import tiou
from plr.logs import log_as_json
from plr.refiner import Refiner
from plr.settings import Settings

Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free port.")]


def serve(
    model: OptionalModel = None,
    host: Annotated[str, Option(help="Address to listen on. Any but loopback needs PLR_API_KEY.")] = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Serve a model over HTTP. Without one, the server can only refine."""
    from plr.server.server import Server

    log_as_json(settings := Settings.load())
    server = Server(model, host, port, settings)
    print(f"Serving {server.model} at {server.url}", flush=True)
    server.run()


def worker(
    model: OptionalModel = None,
    metrics_port: Annotated[int | None, Option(min=1, max=65535, metavar="N", help="For Prometheus metrics.")] = None,
    metrics_host: Annotated[str | None, Option(help="Address for the metrics. Default: 127.0.0.1.")] = None,
) -> None:
    """Run the videos of batch jobs, from PLR_REDIS_URL and PLR_STORE."""
    from prometheus_client import start_http_server

    from plr.jobs.runner import Runner
    from plr.jobs.worker import work_until_signalled
    from plr.store import Store

    if not (settings := Settings.load()).redis_url:
        raise SetupError("PLR_REDIS_URL is not set; set it as for plr serve, which without it runs jobs by itself")
    if metrics_host and not metrics_port:
        raise InputError("--metrics-host needs --metrics-port; give that too")
    log_as_json(settings)
    loaded = Refiner.load(model)
    loaded.warm_up()
    runner = Runner(Store(settings.store, loaded), settings)
    if metrics_port:
        start_http_server(metrics_port, metrics_host or "127.0.0.1")
    ready = f"Working with {loaded}, for {runner.store.blobs}"
    work_until_signalled(runner, settings, lambda: print(ready, flush=True))


def doctor(model: Annotated[Path | None, Option("--model", metavar="MODEL", help="A bundle to try.")] = None) -> None:
    """Check this machine and the PLR_* settings, and say how to fix what fails."""
    from plr.doctor import FAILED, run_checks

    failed = []
    for name, verdict, note in run_checks(Settings.load(), model):
        print(f"{name:<14}{verdict:<8}{printable(note)}", flush=True)
        if verdict == FAILED:
            failed.append(name)
    if failed:
        raise SetupError(f"these checks failed: {', '.join(failed)}")


def demo(
    serve: Annotated[bool, Option("--serve", help="Leave the server running, and print a curl line for it.")] = False,
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the data, model and picture.")] = Path("plr-demo"),
    port: Port = 0,
) -> None:
    """Generate synthetic data, train, serve, and refine rough labels over HTTP."""
    from plr.demo import Demo

    steps = Demo(out)
    print(f"Wrote a synthetic data set to {out}. Its scores say nothing about real videos.", flush=True)
    with progress_bar():
        trained = steps.train()
    print_report(trained)
    server = steps.server(port)
    with server.in_background() as running:
        refined = steps.refine(server.url)
        before, after = (tiou(spans_of(steps.truth), spans_of(segments)) for segments in (steps.rough, refined))
        rows = []
        for row, segment in enumerate(refined):
            spans = (f"{lane[row].start:.1f}-{lane[row].end:.1f}" for lane in (steps.truth, steps.rough, refined))
            rows.append([segment.label, *spans, f"{before[row]:.2f}", f"{after[row]:.2f}", f"{segment.score:.2f}"])
        print(f"\nPOST {server.url}/refine on {steps.name}, which the model has not seen (seconds):\n")
        print_table(["label", "truth", "before", "after", "tIoU before", "tIoU after", "confidence"], rows)
        print(f"\nMean tIoU: {before.mean():.3f} before, {after.mean():.3f} after.")
        print(f"Picture: {steps.picture}", flush=True)
        if serve:
            print(f"\nThe server runs until Ctrl-C, with the review page at {server.url}. Try:\n")
            print(steps.curl_line(server.url), flush=True)
            running.join()

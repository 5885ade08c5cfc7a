from typing import Annotated

from typer import Option

from plr.cli.options import Model, Port


def serve(
    model: Model,
    host: Annotated[str, Option(help="Address to listen on. Any but loopback needs PLR_API_KEY.")] = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Serve a model over HTTP."""
    from plr.logs import log_as_json
    from plr.server.server import Server
    from plr.settings import Settings

    settings = Settings.load()
    log_as_json(settings)
    server = Server(model, host, port, settings)
    print(f"Serving model {server.info.model} on {server.info.device} at {server.url}", flush=True)
    server.run()

from typing import Annotated

from typer import Option

from plr.cli.options import Model, Port


def serve(
    model: Model,
    host: Annotated[str, Option(help="Address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Serve a model over HTTP."""
    from plr.api.server import Server
    from plr.settings import Settings

    server = Server(model, host, port, Settings.load())
    print(f"Serving model {server.info.model} on {server.info.device} at {server.url}", flush=True)
    server.run()

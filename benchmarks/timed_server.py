"""The same engine behind LitServe or behind plr's server, with the time inside it noted in each reply.

python benchmarks/timed_server.py plr|litserve MODEL PORT
"""

import io
import json
import sys
import time

import numpy as np

import plr

_refine = plr.Refiner.refine


def _timed(self, features, candidates, **options):
    """The reply's model is the engine's milliseconds."""
    began = time.perf_counter()
    reply = _refine(self, features, candidates, **options)
    return reply.model_copy(update={"model": str(1000 * (time.perf_counter() - began))})


plr.Refiner.refine = _timed

if sys.argv[1] == "litserve":
    import litserve

    class Api(litserve.LitAPI):
        def setup(self, device):
            self.refiner = plr.Refiner.load(sys.argv[2])

        def decode_request(self, request):
            return np.load(io.BytesIO(request["features"].file.read())), json.loads(request["request"])

        def predict(self, x):
            return self.refiner.refine(self.refiner.open(x[0]), **x[1])

        def encode_response(self, output):
            return output.model_dump()


if __name__ == "__main__":
    kind, model, port = sys.argv[1:]
    if kind == "plr":
        from plr.server.server import Server
        from plr.settings import Settings

        Server(model, "127.0.0.1", int(port), Settings.load()).run()
    else:
        server = litserve.LitServer(Api(api_path="/refine"), accelerator="cpu")
        server.run(host="127.0.0.1", port=int(port), generate_client_file=False, log_level="error")

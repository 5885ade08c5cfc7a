"""What a server keeps: recordings, models and the ledger of jobs. The store is the truth."""

from plr.engine.model import Model
from plr.store.blobs import Blobs
from plr.store.ledger import Ledger
from plr.store.models import Models
from plr.store.recordings import Recordings


class Store:
    def __init__(self, location: str, model: Model, cache_bytes: int = 0) -> None:
        self.blobs = blobs = Blobs(location)
        self.recordings, self.models, self.ledger = Recordings(blobs, cache_bytes), Models(blobs, model), Ledger(blobs)

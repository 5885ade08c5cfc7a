"""The log of a server or worker: one JSON object a line, with no secret in it."""

import json
import logging
import os
import re
from contextvars import ContextVar
from datetime import UTC, datetime
from urllib.parse import unquote, urlsplit

from plr.settings import Settings

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_FIELDS = ("job", "video", "method", "route", "status", "ms")


class _JsonLines(logging.Formatter):
    def __init__(self, secrets: list[str]) -> None:
        super().__init__()
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "request_id": request_id.get(),
            **{name: getattr(record, name, None) for name in _FIELDS},
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({name: self._hidden(value) for name, value in fields.items() if value is not None})

    def _hidden(self, value: object) -> object:
        for secret in self._secrets:
            value = value.replace(secret, "***") if isinstance(value, str) else value
        return value


def log_as_json(settings: Settings) -> None:
    """Takes over the log of every library too, as any of them may quote a URL or a header."""
    url = urlsplit(settings.redis_url.get_secret_value() if settings.redis_url else "")
    password = url.password or "".join(re.findall("password=([^&]*)", url.query))
    amazon = (os.environ.get(name) for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
    token = settings.label_studio_token and settings.label_studio_token.get_secret_value()
    secrets = [text for text in (settings.key, token, password, unquote(password), *amazon) if text]
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(secrets))
    logging.getLogger("plr").handlers = []
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)

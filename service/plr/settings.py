"""The PLR_* environment variables."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from plr.core.errors import SetupError, UnavailableError

LOCAL_URL = "http://127.0.0.1:8000"
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["float32", "float16", "int8"]


@dataclass(frozen=True)
class Compute:
    """How a model is to be run."""

    device: Device = "cpu"
    precision: Precision = "float32"
    threads: int | None = None
    cuda_graphs: bool = False


_SECRETS = ("api_key", "redis_url", "label_studio_token", "label_studio_url")


def _usable_key(key: SecretStr) -> SecretStr:
    if not re.fullmatch("[!-~]+", text := key.get_secret_value().strip()):
        raise ValueError("use only ASCII letters, digits and punctuation")
    return SecretStr(text)


def _redis_url(url: SecretStr) -> SecretStr:
    with suppress(ValueError):
        if (parts := urlsplit(url.get_secret_value())).scheme in ("redis", "rediss", "unix") and parts.port != 0:
            return url
    raise ValueError("write it as redis://host:6379/0, with any password percent-encoded")


def _web_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        plain = parts.hostname and parts.port != 0 and not (parts.username or parts.query or parts.fragment)
        if plain and parts.scheme in ("http", "https"):
            return url.rstrip("/")
    raise ValueError("write it as http://host:8080")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PLR_", env_ignore_empty=True)

    device: Annotated[Device, BeforeValidator(str.lower)] = "auto"
    precision: Annotated[Literal["auto", Precision], BeforeValidator(str.lower)] = "auto"
    threads: int | None = Field(None, ge=1, le=1024)
    cuda_graphs: bool = False
    store: Annotated[str, BeforeValidator(str)] = "plr-store"
    redis_url: Annotated[SecretStr, AfterValidator(_redis_url)] | None = None
    api_key: Annotated[SecretStr, AfterValidator(_usable_key)] | None = None
    max_upload_mb: PositiveInt = 4096
    max_json_mb: PositiveInt = 128
    max_requests: PositiveInt = 32
    cache_mb: PositiveInt = 512
    cache_dir: Path = Path("~/.cache/plr")
    label_studio_url: Annotated[str, AfterValidator(_web_url)] | None = None
    label_studio_token: Annotated[SecretStr, AfterValidator(_usable_key)] | None = None
    lease_seconds: float = Field(10, ge=0.1, le=3600)
    keep_days: Annotated[float, Field(gt=0, le=36_500)] | None = None

    @property
    def key(self) -> str:
        return self.api_key.get_secret_value() if self.api_key else ""

    @property
    def compute(self) -> Compute:
        # Fewer bits are faster only on some processors, so they are never chosen unasked.
        precision = "float32" if self.precision == "auto" else self.precision
        return Compute(self.device, precision, self.threads, self.cuda_graphs)

    def label_studio(self) -> tuple[str, str]:
        """Its URL and the token."""
        if not (self.label_studio_url and self.label_studio_token):
            raise UnavailableError("PLR_LABEL_STUDIO_URL and PLR_LABEL_STUDIO_TOKEN are not both set; set them for plr")
        return self.label_studio_url, self.label_studio_token.get_secret_value()

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        try:
            return cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            name, cause = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
            shown = "not usable" if name in _SECRETS else repr(fault["input"])
            raise SetupError(f"PLR_{name.upper()} is {shown}: {cause}") from None

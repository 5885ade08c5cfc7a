"""The PLR_* environment variables."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from plr.core.errors import SetupError

Device = Literal["auto", "cpu", "cuda"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PLR_", env_ignore_empty=True)

    device: Annotated[Device, BeforeValidator(str.lower)] = "auto"
    store: Path = Path("plr-store")
    max_upload_mb: PositiveInt = 4096
    max_json_mb: PositiveInt = 128
    cache_mb: PositiveInt = 512

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        try:
            return cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = f"PLR_{fault['loc'][0]}".upper()
            raise SetupError(f"{name} is {fault['input']!r}: {fault['msg']}") from None

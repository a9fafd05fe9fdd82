"""Settings, from USTAR_* variables unless given."""

import os
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="USTAR_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    data_dir: Path = Path("ustar-data")
    database_url: str | None = None
    storage_url: str | None = None
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$")

    def environment(self) -> dict[str, str]:
        """For a process that must have these same settings."""
        ours = self.model_dump(exclude_none=True)
        return os.environ | {f"USTAR_{name.upper()}": str(value) for name, value in ours.items()}

"""Settings, from USTAR_* variables unless given."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class SetupError(Exception):
    """A command cannot run as things are set up. The message is for the operator."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="USTAR_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True, allow_inf_nan=False
    )

    data_dir: Path = Path("ustar-data")
    database_url: str | None = Field(None, repr=False)
    storage_url: str | None = Field(None, repr=False)
    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    processes: int = Field(1, ge=1, le=256)
    worker: bool = True
    bootstrap_key: SecretStr | None = Field(None, min_length=16, max_length=1024)
    warm_versions: int = Field(128, ge=4)
    max_queued_jobs: int = Field(1000, ge=1)
    max_refinements: int = Field(64, ge=1, le=1024)

    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$")
    job_seconds: float = Field(6 * 3600, gt=0)
    job_memory_mb: int | None = Field(None, gt=0)
    preload: bool = True  # whether an idle training process loads torch ahead of its first job
    pulse_file: Path | None = None  # that a worker touches at each beat
    keep_jobs_days: float = Field(90, gt=0)

    def environment(self) -> dict[str, str]:
        """For a process that must have these same settings."""
        ours = self.model_dump(exclude_none=True, exclude={"bootstrap_key"})
        return os.environ | {f"USTAR_{name.upper()}": str(value) for name, value in ours.items()}

    def on_folder(self, folder: Path) -> "Settings":
        """The same, with the database and the storage in a data folder."""
        return self.model_copy(update={"data_dir": folder, "database_url": "", "storage_url": ""})

"""What the client raises."""

import json
from typing import Any

from ustar_client.results import Job


class UstarError(Exception):
    pass


class UnreachableError(UstarError):
    """No answer came."""


class ApiError(UstarError):
    """The server refused. For bad input, each of `errors` has a `pointer` and a `detail`."""

    def __init__(self, status: int, body: bytes | str) -> None:
        try:
            self.details: dict[str, Any] = dict(json.loads(body))
        except (TypeError, ValueError):
            self.details = {}
        self.status: int = self.details.get("status", status)
        self.errors: list[dict[str, Any]] = self.details.get("errors", [])
        super().__init__(self.details.get("detail") or self.details.get("error") or f"the server answered {status}")


class JobError(UstarError):
    """A job failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"job {job.id} failed: {job.error}" if job.error else f"job {job.id} was {job.status}")
        self.job = job

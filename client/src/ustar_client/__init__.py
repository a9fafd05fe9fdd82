"""The client of a ustar server: `Client`, or `AsyncClient` with the same methods."""

from ustar_client.clients import AsyncClient, Client
from ustar_client.errors import ApiError, JobError, UnreachableError, UstarError
from ustar_client.results import Answer, Job, Run
from ustar_client.streams import AsyncStream, Stream

__all__ = [
    "Answer",
    "ApiError",
    "AsyncClient",
    "AsyncStream",
    "Client",
    "Job",
    "JobError",
    "Run",
    "Stream",
    "UnreachableError",
    "UstarError",
]

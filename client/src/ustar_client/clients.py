"""The two clients."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from typing import Any, ClassVar, Self

import httpx
import websockets.asyncio.client
import websockets.sync.client

from ustar_client.operations import Operations, Refine, given, segment
from ustar_client.steps import Result, Steps
from ustar_client.streams import AsyncStream, Stream, reported

_LOCAL = "http://127.0.0.1:8000"


class _Connected(Operations):
    _HTTP: ClassVar[type[httpx.Client | httpx.AsyncClient]]

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, timeout: float = 120, patience: float = 5
    ) -> None:
        """By default from USTAR_URL and USTAR_API_KEY. A request that is safe to repeat waits out passing faults for
        `patience` seconds, and each try may take `timeout`."""
        url = url or os.environ.get("USTAR_URL") or _LOCAL
        self.url = httpx.URL(url if "://" in url else f"http://{url}")
        key = (api_key or os.environ.get("USTAR_API_KEY") or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("an API key is one line of ASCII")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        # A proxy that the environment names is not for this machine itself.
        self._is_remote = self.url.host not in ("127.0.0.1", "localhost", "::1")
        self._timeout, self._patience = timeout, patience
        self._http = self._HTTP(base_url=self.url, headers=self._headers, timeout=timeout, trust_env=self._is_remote)

    def _socket(self, ref: str, parameters: Sequence[str], **options: Any) -> dict[str, Any]:
        query = given(parameters=",".join(parameters) or None, **options)
        url = self._http.build_request("GET", f"/v1/policies/{segment(ref)}/stream", params=query).url
        return {
            "uri": str(url).replace("http", "ws", 1),
            "additional_headers": self._headers,
            "proxy": self._is_remote or None,
            "open_timeout": self._timeout,
            "compression": None,
            "max_size": None,
        }


class Client(_Connected):
    _HTTP = httpx.Client
    _http: httpx.Client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def stream(
        self,
        ref: str,
        parameters: Sequence[str] = (),
        *,
        hold: float | None = None,
        budget_ms: float | None = None,
        refine: Refine | None = None,
    ) -> Iterator[Stream]:
        """The quickest way to query. It stays with the version that `ref` means now.

        Each query gives the `parameters` named here; the others keep their defaults.
        """
        with reported():
            connection = websockets.sync.client.connect(
                **self._socket(ref, parameters, hold=hold, budget_ms=budget_ms, refine=refine)
            )
        with connection:
            yield Stream(connection, parameters, self._timeout)

    def _run(self, steps: Steps[Result]) -> Result:
        outcome: object = None
        with closing(steps):
            while True:
                try:
                    step = steps.send(outcome)
                    outcome = self._http.send(step) if isinstance(step, httpx.Request) else time.sleep(step)  # type: ignore[func-returns-value]
                except httpx.TransportError as error:
                    outcome = error
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]


class AsyncClient(_Connected):
    _HTTP = httpx.AsyncClient
    _http: httpx.AsyncClient

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    @asynccontextmanager
    async def stream(
        self,
        ref: str,
        parameters: Sequence[str] = (),
        *,
        hold: float | None = None,
        budget_ms: float | None = None,
        refine: Refine | None = None,
    ) -> AsyncIterator[AsyncStream]:
        """As `Client.stream`."""
        with reported():
            connection = await websockets.asyncio.client.connect(
                **self._socket(ref, parameters, hold=hold, budget_ms=budget_ms, refine=refine)
            )
        async with connection:
            yield AsyncStream(connection, parameters, self._timeout)

    async def _run(self, steps: Steps[Result]) -> Result:
        outcome: object = None
        with closing(steps):
            while True:
                try:
                    step = steps.send(outcome)
                    outcome = await (self._http.send(step) if isinstance(step, httpx.Request) else asyncio.sleep(step))
                except httpx.TransportError as error:
                    outcome = error
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]

"""A WebSocket to one version, for control loops."""

import asyncio
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike
from websockets.asyncio.client import ClientConnection as AsyncConnection
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection

from ustar_client.errors import ApiError, UnreachableError
from ustar_client.results import STATUSES, Answer


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except InvalidStatus as error:
        raise ApiError(error.response.status_code, bytes(error.response.body)) from None
    except (WebSocketException, OSError) as error:
        raise UnreachableError(f"the stream is closed: {str(error) or type(error).__name__}") from error


class _Frames:
    """Once a query is interrupted, a late answer could be taken for the next one's, so the stream is then over."""

    def __init__(
        self, connection: ClientConnection | AsyncConnection, parameters: Sequence[str], timeout: float
    ) -> None:
        assert connection.response
        self.version, self._states = (int(connection.response.headers[f"ustar-{key}"]) for key in ("version", "states"))
        self._parameters, self._timeout, self._is_waiting = tuple(parameters), timeout, False

    def _write(
        self, t: ArrayLike, x: ArrayLike, parameters: Mapping[str, ArrayLike] | None
    ) -> tuple[bytes, tuple[int, ...]]:
        x, parameters = np.asarray(x, float), parameters or {}
        if x.ndim not in (1, 2) or x.shape[-1] != self._states:
            raise ValueError(f"x has the shape {x.shape}; expected {self._states} numbers, or rows of as many")
        if parameters.keys() != set(self._parameters):
            raise ValueError(
                f"found the parameters {list(parameters)}; the stream was opened for {list(self._parameters)}"
            )
        rows = np.empty((*x.shape[:-1], 1 + self._states + len(parameters)), "<f8")
        rows[..., 0], rows[..., 1 : 1 + self._states] = t, x
        for k, name in enumerate(self._parameters, 1 + self._states):
            rows[..., k] = parameters[name]
        if self._is_waiting:
            raise UnreachableError("an earlier query of this stream was interrupted; open a new one")
        self._is_waiting = True
        return rows.tobytes(), x.shape[:-1]

    def _read(self, frame: bytes | str, count: tuple[int, ...]) -> Answer:
        self._is_waiting = False
        if isinstance(frame, str):
            raise ApiError(422, frame)
        rows = np.frombuffer(frame, "<f8").reshape(*count, -1).copy()
        if not count:
            return Answer(rows[:-2], float(rows[-2]), STATUSES[int(rows[-1])], self.version)
        return Answer(rows[:, :-2], rows[:, -2], np.array(STATUSES)[rows[:, -1].astype(int)], self.version)


class Stream(_Frames):
    def __init__(self, connection: ClientConnection, parameters: Sequence[str], timeout: float) -> None:
        super().__init__(connection, parameters, timeout)
        self._connection, self._turn = connection, threading.Lock()

    def control(self, t: ArrayLike, x: ArrayLike, parameters: Mapping[str, ArrayLike] | None = None) -> Answer:
        """For one state, or for each row of x."""
        with self._turn, reported():
            frame, count = self._write(t, x, parameters)
            self._connection.send(frame)
            return self._read(self._connection.recv(self._timeout), count)


class AsyncStream(_Frames):
    def __init__(self, connection: AsyncConnection, parameters: Sequence[str], timeout: float) -> None:
        super().__init__(connection, parameters, timeout)
        self._connection, self._turn = connection, asyncio.Lock()

    async def control(self, t: ArrayLike, x: ArrayLike, parameters: Mapping[str, ArrayLike] | None = None) -> Answer:
        """For one state, or for each row of x."""
        with reported():
            async with self._turn, asyncio.timeout(self._timeout):
                frame, count = self._write(t, x, parameters)
                await self._connection.send(frame)
                return self._read(await self._connection.recv(), count)

"""Operations are written once, as generators of steps. Each kind of client takes those steps in its own way."""

import random
import time
from collections.abc import Callable, Coroutine, Generator
from functools import update_wrapper, wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

import httpx

from ustar_client.errors import ApiError, UnreachableError

if TYPE_CHECKING:
    from ustar_client.clients import AsyncClient, Client

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# A step is a request, to which the response or the failure comes back, or a pause in seconds.
Steps = Generator[httpx.Request | float, Any, Result]
# Whether a request may be sent again once the server may have seen it. A control must be fresh, so it does not wait.
Repeat = Literal["never", "at once", "patiently"]

_UNSENT = httpx.ConnectError, httpx.ConnectTimeout
_PASSING = 502, 503, 504


class operation(Generic[Arguments, Result]):
    """Makes a method of steps a plain one on `Client`, and a coroutine on `AsyncClient`."""

    def __init__(self, steps: Callable[Concatenate[Any, Arguments], Steps[Result]]) -> None:
        self.steps = steps
        update_wrapper(self, steps)  # type: ignore[arg-type]

    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[Arguments, Result]: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> "operation[Arguments, Result]": ...
    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self
        return wraps(self.steps)(lambda _, *given, **named: client._run(self.steps(client, *given, **named))).__get__(
            client
        )


def exchange(request: httpx.Request, repeat: Repeat, patience: float) -> Steps[httpx.Response]:
    """A response that is a success. Passing faults are waited out for up to `patience` seconds, where that is safe."""
    deadline, pause, is_first = time.monotonic() + patience, 0.1, True
    while True:
        outcome = yield request
        if isinstance(outcome, httpx.Response) and outcome.is_success:
            return outcome
        is_passing = isinstance(outcome, httpx.TransportError) or outcome.status_code in _PASSING
        if repeat == "at once":
            # A kept connection may have been closed just before.
            is_safe = is_first and isinstance(outcome, httpx.NetworkError | httpx.RemoteProtocolError)
        else:
            is_safe = is_passing and (repeat == "patiently" or isinstance(outcome, _UNSENT))
        if not is_safe or time.monotonic() + pause > deadline:
            break
        if repeat != "at once":
            yield pause * random.uniform(0.5, 1)
        pause, is_first = min(2 * pause, 2.0), False
    if isinstance(outcome, httpx.Response):
        raise ApiError(outcome.status_code, outcome.content)
    server = f"{request.url.scheme}://{request.url.netloc.decode()}"
    raise UnreachableError(f"no answer from {server}: {str(outcome) or type(outcome).__name__}") from outcome

"""The one function that answers a control query, whichever door it came through."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ustar.app.control.warm import Warm
from ustar.app.errors import SOON, ApiError
from ustar.app.metrics import Metrics
from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import Answers
from ustar.models.requests.control import Query
from ustar.solvers.refinement import Improvement, Refiner, rows_to_refine

Reply = TypeVar("Reply")

# Past any of these, about a tenth of a millisecond, the work leaves the event loop.
_INLINE_BYTES, _INLINE_OPERATIONS, _INLINE_ROWS = 16_384, 400_000, 256


class Queries:
    def __init__(self, metrics: Metrics, most_refinements: int) -> None:
        self._metrics, self._most, self._refining = metrics, most_refinements, 0
        self._refiners = ThreadPoolExecutor(most_refinements, "refine")  # apart, so that they starve no batch

    async def answer(
        self, warm: Warm, door: str, size: int, read: Callable[[], Query], write: Callable[[Query, Answers], Reply]
    ) -> Reply:
        """A door supplies `read`, for a request of `size` bytes, and `write`."""
        began = warm.used = clock()
        loop, policy = asyncio.get_running_loop(), warm.policy
        query = read() if size <= _INLINE_BYTES else await loop.run_in_executor(None, read)
        count = len(query.cases.t)
        if count == 1 or (count <= _INLINE_ROWS and count * policy.operations <= _INLINE_OPERATIONS):
            answers = policy.control(query.cases, query.hold)
        else:
            answers = await loop.run_in_executor(None, policy.control, query.cases, query.hold)
        if warm.refiner and (rows := rows_to_refine(query, answers)):
            await self._refine(warm.refiner, query, answers, rows, began)
        reply = (
            write(query, answers) if count <= _INLINE_ROWS else await loop.run_in_executor(None, write, query, answers)
        )
        # The loop's next turn comes after the reply has left.
        loop.call_soon(self._metrics.count_query, warm.name, door, clock() - began, answers.status)
        return reply

    async def _refine(self, refiner: Refiner, query: Query, answers: Answers, rows: list[int], began: float) -> None:
        if self._refining >= self._most:
            detail = f'{self._most} queries are being refined, which is the limit; "budget_ms": 0 gets the policy alone'
            raise ApiError(429, detail, SOON)
        found, loop = list[Improvement](), asyncio.get_running_loop()
        work = loop.run_in_executor(
            self._refiners, refiner.refine, query, answers, rows, began + query.budget, found.append
        )
        self._refining += 1
        work.add_done_callback(self._refined)
        # The thread keeps the deadline itself. Should it be held up, the answer leaves without it.
        if (await asyncio.wait([work], timeout=max(began + 1.05 * query.budget - clock(), 0)))[0]:
            work.result()
        for improvement in found[:]:
            improvement.enter(answers)

    def _refined(self, _: object) -> None:
        self._refining -= 1

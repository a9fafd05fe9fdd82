"""The one function that answers a control query, whichever door it came through."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ustar.app.bodies import read_json
from ustar.app.control.warm import Warm
from ustar.models.compiled.clock import clock
from ustar.models.policy.controller import REFINED
from ustar.models.policy.policy import Answers
from ustar.models.requests.control import Query, read_query, reply
from ustar.solvers.refinement import Improvement, rows_to_refine

_INLINE_BYTES = 2048  # a larger query could hold up the event loop
_REFINERS = ThreadPoolExecutor(64, "refine")  # apart, so that long refinements can never take every thread


def _policy_alone(warm: Warm, body: bytes) -> tuple[Query, Answers]:
    query = read_query(warm.policy, read_json(body))
    return query, warm.policy.control(query.cases, query.hold)


async def answer_query(warm: Warm, body: bytes) -> dict[str, Any]:
    began, loop = clock(), asyncio.get_running_loop()
    if len(body) <= _INLINE_BYTES:
        query, answers = _policy_alone(warm, body)
    else:
        query, answers = await loop.run_in_executor(None, _policy_alone, warm, body)
    if warm.refiner and query.budget and (rows := rows_to_refine(query, answers)):
        # The thread keeps the deadline itself. Should it be held up, the answer leaves without it.
        deadline, found = began + query.budget, list[Improvement]()
        work = loop.run_in_executor(_REFINERS, warm.refiner.refine, query, answers, rows, deadline, found.append)
        if (await asyncio.wait([work], timeout=max(began + 1.05 * query.budget - clock(), 0)))[0]:
            work.result()
        for row, u, value in found[:]:
            answers.u[row], answers.value[row], answers.status[row] = u, value, REFINED
    return reply(query, answers) | {"version": warm.version}

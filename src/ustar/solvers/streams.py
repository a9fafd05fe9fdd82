"""Work on all cores whose result does not depend on how many there are."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

STREAMS = 8
Result = TypeVar("Result")


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_streams(work: Callable[[np.random.Generator], Result], random: np.random.Generator) -> list[Result]:
    """`work` done `STREAMS` times, each with random numbers of its own. It should release the GIL."""
    with ThreadPoolExecutor(min(cores(), STREAMS)) as threads:
        return list(threads.map(work, random.spawn(STREAMS)))

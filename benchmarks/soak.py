"""Queries on four policies through every door while jobs train and aliases move. It stops by itself.

python benchmarks/soak.py [MINUTES]
"""

import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import psutil
from running import serving, train, trained

POLICIES = ("corridor", "neural-hjb"), ("swap2", "neural-hjb"), ("window", "ft-dp"), ("springs", "lqr")
JOBS = ("springs", "lqr"), ("quadcopter", "ilqr"), ("pendulum", "ft-dp"), ("corridor", "neural-hjb")
PROMOTED = 3  # versions of each policy that stay


def main(minutes):
    done, stopping = Counter(), threading.Event()
    with serving("--processes", "2") as client:
        files = [trained(client, *pair) for pair in POLICIES]

        def query(name):
            client.promote(f"{name}@1")
            run, random = client.simulate(name), np.random.default_rng(0)
            while not stopping.wait(0.01):
                rows = random.integers(len(run.t) - 1, size=20)
                t, x = run.t[rows], run.x[rows] + 0.3 * random.standard_normal(run.x[rows].shape)
                answers = [client.control(name, t, x, budget_ms=0), client.control(name, t[0], x[0], budget_ms=5)]
                with client.stream(name, budget_ms=0) as stream:
                    answers += [stream.control(*row) for row in zip(t, x, strict=True)]
                assert all(np.isfinite(answer.u).all() for answer in answers)
                done["queries"] += len(answers)

        def promote():
            for turn in count():
                if stopping.wait(1):
                    return
                name, file = files[turn % 4].stem, files[turn % 4]
                client.promote(f"{name}@{(version := client.upload(name, file)['version'])}")
                if version > PROMOTED:
                    client.delete(f"{name}@{version - PROMOTED}")
                done["promotions"] += 1

        def solve():
            for turn in count():
                if stopping.is_set():
                    return
                train(client, *JOBS[turn % 4], {"time_limit": 15})
                done["jobs"] += 1

        with ThreadPoolExecutor(6) as threads:
            tasks = [
                threads.submit(promote),
                threads.submit(solve),
                *(threads.submit(query, file.stem) for file in files),
            ]
            for minute in range(1, minutes + 1):
                time.sleep(60)
                server = psutil.Process(client.pid)
                sizes = [round(process.memory_info().rss / 1e6) for process in (server, *server.children())]
                print(
                    f"minute {minute}: {dict(done)}; MB in the server, its worker and its second process: {sizes}",
                    flush=True,
                )
            stopping.set()
        print("errors:", [repr(task.exception()) for task in tasks if task.exception()])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)

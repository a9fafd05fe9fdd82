"""`nash` on the crossing, and `pvf` on the rooms with a first goal and then with new ones.

python benchmarks/games_and_rooms.py
"""

import time

import numpy as np
from running import serving, train

GOALS = "abs(x + 3) <= 0.25 and abs(y + 3) <= 0.25", "hypot(x - 3, y + 1) <= 0.3", "x <= -3.5 and y >= 3.5"


def crossing(client):
    began, job = time.perf_counter(), train(client, "crossing")
    print(f"crossing: {time.perf_counter() - began:.1f} s, {job.verdict['grade']}, {job.verdict['game']}")
    run, random = client.simulate(job.ref), np.random.default_rng(0)
    for label, size in (("shocks", 0.5), ("shocks six times as large", 3)):
        times, statuses = [], []
        with client.stream(job.ref, refine="always") as stream:
            for k in random.integers(len(run.t) * 3 // 4, size=300):
                x, began = run.x[k] + size * random.standard_normal(4), time.perf_counter()
                statuses.append(stream.control(run.t[k], x).status)
                times.append(1e3 * (time.perf_counter() - began))
        median, late = np.quantile(times, [0.5, 0.99])
        print(f"  after {label}: median {median:.1f} ms, p99 {late:.1f}, {statuses.count('refined')} of 300 refined")


def rooms(client):
    problem = client.examples()["rooms"]
    for goal in (None, *GOALS):
        began = time.perf_counter()
        changed, options = ({"stop": [{"when": goal}]}, {"from": "rooms@1"}) if goal else ({}, {})
        job = client.train(problem | changed, "pvf", options, progress=False)
        seconds, solving = time.perf_counter() - began, client.version(job.ref)["training"]["seconds"]
        print(f"rooms, {goal or 'first'}: {seconds:.1f} s, {solving} s of them solving; {job.verdict['grade']}")


if __name__ == "__main__":
    with serving() as client:
        train(client, "springs")  # the worker's start
        crossing(client)
        rooms(client)

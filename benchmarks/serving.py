"""A control query over loopback beside a typed FastAPI echo route, and each interface on small and large inputs.

python benchmarks/serving.py
"""

import json
import socket
import subprocess
import sys
import time

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from running import serving, train

echo = FastAPI()


class Query(BaseModel):
    t: float
    x: list[float]


@echo.post("/echo")
async def echo_route(query: Query) -> Query:
    return query


class Caller:
    """One kept connection, with as little client as possible between the clock and the server."""

    def __init__(self, port, path, body):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        content = json.dumps(body)
        head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        self.request = f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode()

    def seconds(self):
        began = time.perf_counter()
        self.socket.sendall(self.request)
        head, _, content = self.socket.recv(1 << 20).partition(b"\r\n\r\n")
        missing = int(head.partition(b"content-length: ")[2].split()[0]) - len(content)
        while missing:
            missing -= len(self.socket.recv(missing))
        assert head.startswith(b"HTTP/1.1 200"), content
        return time.perf_counter() - began


def beside_the_echo(port, queries):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        echo_port = probe.getsockname()[1]
    flags = ["--port", str(echo_port), "--log-level", "warning", "--no-proxy-headers", "--no-server-header"]
    with subprocess.Popen([sys.executable, "-m", "uvicorn", "serving:echo", "--app-dir", sys.path[0], *flags]) as peer:
        try:
            time.sleep(4)
            callers = {"typed FastAPI echo": Caller(echo_port, "/echo", queries["corridor"])}
            callers |= {name: Caller(port, f"/v1/policies/{name}@1/control", body) for name, body in queries.items()}
            # Turns, so that a slow spell of the machine falls on all alike.
            turns = [[[caller.seconds() for _ in range(500)] for caller in callers.values()] for _ in range(21)]
        finally:
            peer.terminate()
    times = 1e6 * np.concatenate(turns[1:], axis=1)
    print("one query                  median µs   p99 µs   ratio")
    for name, row in zip(callers, times, strict=True):
        median = np.median(row)
        print(f"{name:26} {median:9.0f} {np.quantile(row, 0.99):8.0f} {median / np.median(times[0]):7.2f}")


def by_size(port, name, query):
    random = np.random.default_rng(0)
    for route, counts in (("control", (100, 10_000)), ("simulate", (1, 100))):
        for count in counts:
            x = (query["x"] + 0.1 * random.standard_normal((count, len(query["x"])))).tolist()
            body = {"t": 0, "x": x} | ({"budget_ms": 0} if route == "control" else {})
            caller = Caller(port, f"/v1/policies/{name}@1/{route}", body)
            median = np.median([caller.seconds() for _ in range(15)])
            print(f"{name:11} {route:9} {count:6} states {1e3 * median:9.2f} ms")


def budgets(port, name, query):
    for budget in (2, 5, 20, 100):
        caller = Caller(port, f"/v1/policies/{name}@1/control", query | {"budget_ms": budget, "refine": "always"})
        times = 1e3 * np.array([caller.seconds() for _ in range(2000 // max(budget, 10))])
        print(f"{name:11} budget {budget:4} ms: median {np.median(times):6.2f}, longest {times.max():6.2f}")


def main():
    with serving() as client:
        queries = {}
        for name in ("corridor", "quadcopter"):
            train(client, name)
            x = client.get(f"/v1/policies/{name}@1").json()["problem"]["start"]["mean"]
            queries[name] = {"t": 0.0, "x": x}
            if client.post(f"/v1/policies/{name}@1/control", json=queries[name]).json()["status"] != "trusted":
                queries[name]["budget_ms"] = 0
        beside_the_echo(client.base_url.port, queries)
        for measure in (by_size, budgets):
            for name, query in queries.items():
                measure(client.base_url.port, name, query)


if __name__ == "__main__":
    main()

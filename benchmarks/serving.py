"""One trusted query beside its peers in one run, then while a job trains and an alias moves, then with a budget.

python benchmarks/serving.py
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import torch
from callers import Http, WebSocket, echoing, seconds
from running import KEY, serving, trained
from scoring import problem_text

import ustar
from ustar.models.policy import artifact
from ustar_client import ApiError, Client

MOVER = """
import sys, time
from ustar_client import Client
client = Client(*sys.argv[1:3])
for _ in range(8):
    client.promote(f"moving@{client.upload('moving', sys.argv[3])['version']}")
    time.sleep(0.3)
"""


def in_eager_torch(file):
    """The policy's own network and its gradient, and nothing else of a query."""
    torch.set_num_threads(1)
    stored = artifact.load(file.read_bytes())[0].tensors
    first, hidden, biases, output = (
        torch.tensor(stored[f"own_{part}"]).float() for part in ("first", "hidden", "biases", "output")
    )
    state = np.ones((1, len(first)), np.float32)

    def query():
        s = torch.from_numpy(state).requires_grad_()
        a = (1 + torch.addmm(biases[0], s, first) ** 2).sqrt()
        for matrix, bias in zip(hidden, biases[1:], strict=True):
            a = a + (1 + torch.addmm(bias, a, matrix) ** 2).sqrt()
        return torch.autograd.grad((a @ output).sum(), s)[0].numpy()

    return query


def show(title, callers, rounds=20):
    """In turns, so that a slow spell of the machine falls on all alike. Ratios are to the first."""
    turns = [[seconds(call, 500) for call in callers.values()] for _ in range(rounds + 1)]
    times = 1e6 * np.concatenate(turns[1:], axis=1)
    print(f"\n{title:32} median µs   p99 µs  most µs   ratio")
    for name, row in zip(callers, times, strict=True):
        median, late, most = np.quantile(row, [0.5, 0.99, 1])
        print(f"{name:32} {median:9.1f} {late:8.0f} {most:8.0f} {median / np.median(times[0]):7.3f}")


def main():
    with serving() as client, echoing() as echo_port:
        port, over_loopback, queries = client.url.port, {}, {}
        files = {name: trained(client, name, "neural-hjb") for name in ("corridor", "quadcopter")}
        for name, file in files.items():
            path, x = f"/v1/policies/{file.stem}@1", client.simulate(f"{file.stem}@1").x[0]
            queries[name] = query = {"t": 0.0, "x": x.tolist()}
            assert client.control(f"{file.stem}@1", **query).status == "trusted"
            over_loopback.setdefault("typed FastAPI echo", partial(Http, echo_port, "/echo", query))
            over_loopback[f"{name}, HTTP"] = partial(Http, port, f"{path}/control", query)
            over_loopback[f"{name}, socket, JSON"] = partial(WebSocket, port, f"{path}/stream", query)
            over_loopback[f"{name}, socket, binary"] = partial(
                WebSocket, port, f"{path}/stream", np.append(0, x).tobytes()
            )
        time.sleep(5)  # the worker's start
        cores, servers = psutil.Process().cpu_affinity(), psutil.Process().children()
        # On a virtual machine, waking an idle core can take as long as a query does.
        for title, ours, theirs in (
            ("on one core", cores[:1], cores[:1]),
            ("on two cores", cores[:1], cores[-1:]),
            ("unpinned", cores, cores),
        ):
            psutil.Process().cpu_affinity(ours)
            for server in servers:
                server.cpu_affinity(theirs)
            show(f"over loopback, {title}", {name: make() for name, make in over_loopback.items()}, 10)
        for name, file in files.items():
            ours = partial(ustar.load(file).control, 0.0, np.array(queries[name]["x"]))
            show(f"{name} in process", {"its network in eager torch": in_eager_torch(file), "ustar.load": ours})

        job = client.submit(problem_text("corridor").encode())
        time.sleep(10)
        show("while a job trains", {name: make() for name, make in over_loopback.items() if "socket" not in name}, 80)
        client.cancel(job)
        time.sleep(8)

        client.upload("moving", files["corridor"])
        call, times = Http(port, "/v1/policies/moving/control", queries["corridor"]), []
        call()
        with subprocess.Popen([sys.executable, "-c", MOVER, str(client.url), KEY, files["corridor"]]) as mover:
            while mover.poll() is None:
                times += [*1e6 * seconds(call, 1)]
                time.sleep(0.001)
        median, late, most = np.quantile(times, [0.5, 0.99, 1])
        print(f"\nat 1 kHz while 8 versions are promoted: median {median:.0f} µs, p99 {late:.0f}, most {most:.0f}\n")

        for budget in (2, 5, 20, 100):
            call = Http(
                port, "/v1/policies/moving/control", queries["corridor"] | {"budget_ms": budget, "refine": "always"}
            )
            times = 1e3 * seconds(call, 2000 // max(budget, 10))
            print(f"budget {budget:4} ms: median {np.median(times):6.2f}, longest {times.max():6.2f}")


def following():
    """From a promotion's answer until connections to both of two processes give the new version."""
    with serving("--processes", "2", "--no-worker") as client:
        files, times = [trained(client, name, "neural-hjb") for name in ("corridor", "quadcopter")], []
        states = [client.simulate(f"{file.stem}@1").x[0] for file in files]
        time.sleep(10)  # the second process's start
        with ThreadPoolExecutor(16) as threads:
            callers = [Client(str(client.url), KEY) for _ in range(16)]
            list(threads.map(lambda caller: caller.wait_until_ready(), callers))
        for file, x in [*zip(files, states, strict=True)] * 4:
            version = client.upload("moving", file)["version"]
            client.promote(f"moving@{version}", force=True)
            began = time.perf_counter()
            for caller in callers:
                while True:
                    with suppress(ApiError):
                        if caller.control("moving", 0, x, budget_ms=0).version == version:
                            break
            times.append(time.perf_counter() - began)
        print(f"\ntwo processes follow a new version in {np.median(times):.2f} s, at most {max(times):.2f} s")


if __name__ == "__main__":
    main()
    following()

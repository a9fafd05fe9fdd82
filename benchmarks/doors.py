"""Every door against every kind of policy, for 1, 100 and 10,000 states, with constraints active and not.

python benchmarks/doors.py [NAME-SOLVER ...]

Each cell has the median and the 99th percentile in µs, and thousands of states a second. The budget is 0.
"""

import ctypes
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from callers import Http, WebSocket, seconds
from running import serving, trained

import ustar
from ustar.models.export.vectors import draw_cases
from ustar.models.policy import artifact
from ustar.models.policy.controller import INFEASIBLE

POLICIES = [
    ("corridor", "neural-hjb"),
    ("quadcopter", "neural-hjb"),
    ("swap2", "neural-hjb"),
    ("window", "ft-dp"),
    ("wall", "ft-dp"),
    ("springs", "lqr"),
    ("swap2", "ilqr"),
]
COUNTS = 1, 100, 10_000
LOOP = """#include "p.h"
void rows(long count, const double *t, const double *x) {
    static p_work work; double u[P_CONTROLS];
    for (long k = 0; k < count; k++) p_control(t[k], x + k * P_STATES, 0, P_HOLD, u, 0, &work);
}"""


def groups(file):
    """States at which the projection leaves the control alone, and those at which it changes it."""
    policy, _ = artifact.load(file.read_bytes())
    cases, controller = draw_cases(policy, np.random.default_rng(0), 20_000), policy.controller
    answers = policy.control(cases, policy.hold)
    unguarded = policy.control(cases, policy.hold, controller._replace(guard=controller.guard._replace(advance=0)))
    is_active = (answers.u != unguarded.u).any(axis=1)
    for label, chosen in (("free", ~is_active), ("active", is_active)):
        if len(rows := np.flatnonzero(chosen & (answers.status != INFEASIBLE))):
            yield label, cases.take(np.resize(rows, COUNTS[-1]))


def compiled(local, folder):
    local.export(folder, "p")
    (folder / "rows.c").write_text(LOOP)
    flags = ["-O3", "-march=native", "-fno-math-errno", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, "p.c", "rows.c", "-lm", "-o", "p.so"], cwd=folder, check=True)
    return ctypes.CDLL(folder / "p.so").rows


def tensors(t, x, is_binary):
    inputs = [
        {"name": name, "shape": array.shape, "datatype": "FP64"}
        | ({"parameters": {"binary_data_size": array.nbytes}} if is_binary else {"data": array.ravel().tolist()})
        for name, array in (("t", t), ("x", x))
    ]
    head = json.dumps({"inputs": inputs, "parameters": {"budget_ms": 0, "binary_data_output": is_binary}}).encode()
    return {"body": head + (t.tobytes() + x.tobytes()) * is_binary, "Inference_Header_Content_Length": len(head)}


def doors(client, stream, ref, local, in_c, t, x):
    """For each, what makes its caller."""
    port, path, infer = client.url.port, f"/v1/policies/{ref}", f"/v2/models/{ref}/infer"
    at, states = (float(t[0]), x[0]) if len(t) == 1 else (t, x)
    query = {"t": np.asarray(at).tolist(), "x": states.tolist()}
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (t, x)]
    return {
        "HTTP": lambda: Http(port, f"{path}/control", query | {"budget_ms": 0}),
        "socket, JSON": lambda: WebSocket(port, f"{path}/stream?budget_ms=0", query),
        "socket, binary": lambda: WebSocket(port, f"{path}/stream?budget_ms=0", np.column_stack([t, x]).tobytes()),
        "/v2, JSON": lambda: Http(port, infer, **tensors(t, x, False)),
        "/v2, binary": lambda: Http(port, infer, **tensors(t, x, True)),
        "client": lambda: partial(client.control, ref, at, states, budget_ms=0),
        "client's stream": lambda: partial(stream.control, at, states),
        "in process": lambda: partial(local.control, at, states, budget_ms=0),
        "C": lambda: partial(in_c, ctypes.c_long(len(t)), *pointers),
    }


def cell(call, count):
    times = seconds(call, int(np.clip(0.4 / seconds(call, 2).min(), 5, 3000)))
    return f"{1e6 * np.median(times):9.0f} {1e6 * np.quantile(times, 0.99):8.0f} {count / times.mean() / 1e3:6.1f} |"


def main():
    with serving() as client:
        files = [trained(client, *pair) for pair in POLICIES if "-".join(pair) in sys.argv[1:] or not sys.argv[1:]]
        for file in files:
            with ExitStack() as stack:
                ref, local = f"{file.stem}@1", ustar.load(file)
                stream = stack.enter_context(client.stream(ref, budget_ms=0))
                in_c = compiled(local, Path(stack.enter_context(tempfile.TemporaryDirectory())))
                for label, (t, x, _) in groups(file):
                    print(f"\n{file.stem + ', ' + label:26}" + "".join(f"{count:>18} state(s)" for count in COUNTS))
                    made = [doors(client, stream, ref, local, in_c, t[:count], x[:count]) for count in COUNTS]
                    for door in made[0]:
                        cells = (cell(row[door](), count) for row, count in zip(made, COUNTS, strict=True))
                        print(f"{door:26}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()

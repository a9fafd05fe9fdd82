"""The process in which jobs run, so that a crash takes nothing else with it.

It starts ahead of its first job and loads torch while it waits. Once it has said that it is idle, it receives an order
in JSON, a stored policy and a checkpoint; the last two may be empty. It sends JSON messages, each followed by an
artifact, a checkpoint or nothing.
"""

import importlib
import json
import math
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ustar.app.processes import when_parent_is_gone
from ustar.models.compiled.clock import clock
from ustar.models.policy import artifact
from ustar.models.problem import build_problem
from ustar.solvers import driver, rivalry, warm_up
from ustar.solvers.catalogue import SOLVERS
from ustar.solvers.interface import Progress, Resources, SolverError
from ustar.solvers.verdict.judge import evaluate
from ustar.solvers.verdict.report import EvaluationOptions

_REPORT_SECONDS, _CHECKPOINT_SECONDS = 0.1, 5.0
_SILENCE_SECONDS = 10  # by then another worker takes the job
Send = Callable[[dict[str, Any], bytes], None]


def _reporter(send: Send) -> Callable[[Progress], None]:
    reported, saved, stage = -math.inf, -math.inf, ""

    def report(progress: Progress) -> None:
        nonlocal reported, saved, stage
        if clock() - reported >= _REPORT_SECONDS or progress.stage != stage:
            reported, stage, checkpoint = clock(), progress.stage, b""
            if progress.checkpoint and reported - saved >= _CHECKPOINT_SECONDS:
                saved, checkpoint = reported, progress.checkpoint()
            send({"progress": {"stage": stage, "fraction": progress.fraction, "metrics": progress.metrics}}, checkpoint)

    return report


def _carry_out(order: dict[str, Any], stored: bytes, checkpoint: bytes, send: Send) -> None:
    report, earlier = _reporter(send), artifact.load(stored)[0] if stored else None
    if order["kind"] == "evaluate" and earlier:
        options = EvaluationOptions.read(order["options"])
        return send({"verdict": evaluate(earlier, options, report, order["began"], order["longest"]).model_dump()}, b"")
    solver, problem = SOLVERS[order["solver"]], build_problem(order["problem"])
    resources = Resources(order["device"], earlier=earlier, checkpoint=checkpoint)
    chosen = solver.options.read(order["options"])
    job = problem, solver, chosen, resources, report, order["began"], order["longest"]
    stored, tries = rivalry.solve(*job) if order["is_automatic"] else (driver.solve(*job), "")
    return send({"tries": tries}, stored)


def main(channel: Connection) -> None:
    def send(message: dict[str, Any], payload: bytes = b"") -> None:
        channel.send_bytes(json.dumps(message).encode())
        channel.send_bytes(payload)

    for solver in SOLVERS.values() if os.environ["USTAR_PRELOAD"] == "True" else ():
        importlib.import_module(solver.generator.partition(":")[0])
    warm_up.planning()
    warm_up.backing_up()
    while True:
        send({"idle": True})
        order, stored, checkpoint = json.loads(channel.recv_bytes()), channel.recv_bytes(), channel.recv_bytes()
        try:
            _carry_out(order, stored, checkpoint, send)
        except SolverError as error:
            send({"error": str(error)})
        except Exception as error:
            cause = f"the solver crashed with {type(error).__name__}: {str(error)[:1000]}"
            send({"crash": cause, "traceback": traceback.format_exc()})


if __name__ == "__main__":
    when_parent_is_gone(lambda: os._exit(1), _SILENCE_SECONDS)
    os.nice(10)  # queries come first
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # and if memory runs out, this goes first
    with suppress(EOFError, ConnectionError):
        main(Connection(int(sys.argv[1])))

"""The process in which one job runs, so that a crash takes nothing else with it.

It starts ahead of its job and loads torch while it waits. It receives an order in JSON, a stored policy and a
checkpoint; the last two may be empty. It sends JSON messages, each followed by an artifact, a checkpoint or nothing.
"""

import importlib
import json
import math
import os
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

from ustar.app.processes import when_parent_exits
from ustar.models.compiled.clock import clock
from ustar.models.policy import artifact
from ustar.models.problem import build_problem
from ustar.solvers import driver, warm_up
from ustar.solvers.catalogue import SOLVERS
from ustar.solvers.interface import Progress, Resources, SolverError
from ustar.solvers.verdict.judge import evaluate
from ustar.solvers.verdict.report import EvaluationOptions

_REPORT_SECONDS, _CHECKPOINT_SECONDS = 0.1, 5.0


def main(channel: Connection) -> None:
    def send(message: dict[str, Any], payload: bytes = b"") -> None:
        channel.send_bytes(json.dumps(message).encode())
        channel.send_bytes(payload)

    reported, saved, stage = -math.inf, -math.inf, ""

    def report(progress: Progress) -> None:
        nonlocal reported, saved, stage
        if clock() - reported >= _REPORT_SECONDS or progress.stage != stage:
            reported, stage, checkpoint = clock(), progress.stage, b""
            if progress.checkpoint and reported - saved >= _CHECKPOINT_SECONDS:
                saved, checkpoint = reported, progress.checkpoint()
            send({"progress": {"stage": stage, "fraction": progress.fraction, **progress.metrics}}, checkpoint)

    for solver in SOLVERS.values():
        importlib.import_module(solver.generator.partition(":")[0])
    warm_up.planning()
    warm_up.backing_up()
    order, payload, checkpoint = json.loads(channel.recv_bytes()), channel.recv_bytes(), channel.recv_bytes()
    try:
        if order["kind"] == "evaluate":
            options = EvaluationOptions.read(order["options"])
            send({"verdict": evaluate(artifact.load(payload)[0], options, report, order["began"]).model_dump()})
        else:
            solver, problem = SOLVERS[order["solver"]], build_problem(order["problem"])
            chosen = solver.options.read(order["options"])
            resources = Resources(
                order["device"], earlier=artifact.load(payload)[0] if payload else None, checkpoint=checkpoint
            )
            send({"policy": True}, driver.solve(problem, solver, chosen, resources, report, order["began"]))
    except SolverError as error:
        send({"error": str(error)})
    except Exception as error:
        traceback.print_exc()
        send({"error": f"the solver crashed with {type(error).__name__}: {str(error)[:1000]}"})


if __name__ == "__main__":
    when_parent_exits(lambda: os._exit(1))
    os.nice(10)  # queries come first
    main(Connection(int(sys.argv[1])))

"""Keeps this release's stored data for later ones to open: `python tests/released/make.py`, once for each release.

The zip has a data folder, with a small policy of each kind and a job left running, and what the server said of them.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

PROBLEM = {
    "states": ["x"],
    "controls": [{"name": "u", "bounds": [-2, 2]}],
    "parameters": [{"name": "goal", "range": [-0.5, 0.5]}],
    "dynamics": {"x": "u"},
    "running_cost": "u^2",
    "terminal_cost": "4*(x - goal)^2",
    "constraints": ["x >= -0.3"],
    "horizon": 1,
    "start": {"mean": 1, "std": 0.5},
}
JOBS = {"neural-hjb": {"steps": 100, "width": 8}, "ft-dp": {"time_limit": 8}, "ilqr": {}}
QUERY = {"t": [0, 0.5, 0.9, 0.2], "x": [[1], [0.4], [-0.29], [30]], "parameters": {"goal": -0.4}, "budget_ms": 0}


def fill(client):
    def wait(condition):
        while not condition():
            time.sleep(0.2)

    def submit(solver, options, name):
        request = {"problem": PROBLEM, "solver": solver, "options": options, "name": name}
        return client.post("/v1/jobs", json=request).raise_for_status().headers["Location"]

    wait(lambda: client.get("/readyz").is_success)
    said = {"query": QUERY, "answers": {}, "pages": {}}
    for solver, options in JOBS.items():
        job = submit(solver, options, solver)
        wait(lambda job=job: client.get(job).json()["finished_at"])
        client.put(f"/v1/policies/{solver}/aliases/live", json={"version": 1}).raise_for_status()
        said["answers"][solver] = client.post(f"/v1/policies/{solver}@live/control", json=QUERY).json()
        said["pages"] |= {page: client.get(page).json() for page in (job, f"/v1/policies/{solver}@live")}
    said["unfinished"] = [submit("neural-hjb", {"steps": 10**7, "width": 8}, "cut-off"), submit("ilqr", {}, "queued")]
    wait(lambda: client.get(said["unfinished"][0]).json()["progress"]["metrics"].get("step"))
    said["step"] = client.get(said["unfinished"][0]).json()["progress"]["metrics"]["step"]
    time.sleep(6)  # for a checkpoint
    return said


with tempfile.TemporaryDirectory() as folder:
    command = [sys.executable, "-m", "ustar", "serve", "--port", "0", "--data-dir", f"{folder}/data"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(
                base_url=server.stdout.readline().split()[2].rstrip(","), trust_env=False, timeout=60
            ) as client:
                release = client.get("/openapi.json").json()["info"]["version"]
                Path(folder, "said.json").write_text(json.dumps(fill(client)))
        finally:
            server.terminate()
    time.sleep(3)
    shutil.make_archive(str(Path(__file__).with_name(release)), "zip", folder)

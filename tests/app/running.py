"""A real `ustar serve`, with its worker, on a free loopback port."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("USTAR_")}
ENDLESS = {"solver": "neural-hjb", "options": {"steps": 10**7}}


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return found


def children(pid):
    listed = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True, check=False).stdout
    return [int(child) for child in listed.split()]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


class Server:
    def __init__(self, folder: Path):
        self.folder = folder

    def __enter__(self):
        command = [sys.executable, "-P", "-m", "ustar", "serve", "--port", "0", "--data-dir", "data"]
        self.process = subprocess.Popen(command, cwd=self.folder, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().split()[2].rstrip(",")
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        until(lambda: self.client.get("/readyz").is_success)
        return self

    def __exit__(self, *_):
        family = self.family()
        self.client.close()
        with self.process:
            self.process.send_signal(signal.SIGTERM)
        until(lambda: not any(map(is_alive, family)), 30)

    def family(self):
        """The worker, and its training process."""
        return [pid for worker in children(self.process.pid) for pid in (worker, *children(worker))]

    def submit(self, problem, **request):
        response = self.client.post("/v1/jobs", json={"problem": problem, **request})
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, job_id):
        return self.client.get(f"/v1/jobs/{job_id}").json()

    def training(self, job_id):
        until(lambda: self.job(job_id)["progress"]["metrics"].get("step"))

    def finished(self, job_id):
        return until(lambda: (job := self.job(job_id))["finished_at"] and job)

    def train(self, problem, **request):
        job = self.finished(self.submit(problem, **request))
        assert job["status"] == "succeeded", job["error"]
        return job

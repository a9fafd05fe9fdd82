"""A temporary server on loopback for the benchmarks."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import httpx
from scoring import problem_text


@contextmanager
def serving():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ustar", "serve", "--host", "127.0.0.1", "--port", "0", "--data-dir", folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[2].rstrip(",")
                with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                    while client.get("/readyz").is_error:
                        time.sleep(0.2)
                    yield client
            finally:
                server.terminate()


def finished(client, response):
    job = response.raise_for_status().json()
    while not job["finished_at"]:
        time.sleep(0.2)
        job = client.get(f"/v1/jobs/{job['id']}").json()
    assert job["status"] == "succeeded", job["error"]
    return job


def train(client, name, **request):
    problem = client.post("/v1/problems", content=problem_text(name)).json()["id"]
    return finished(client, client.post("/v1/jobs", json={"problem": problem, **request}))

"""Real `ustar serve` and `ustar worker` processes, on a free loopback port."""

import json
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import cache

import httpx
import psutil

from tests.app.backends import until
from tests.helpers import SLIDER
from ustar.models.examples import examples

ENDLESS = {"solver": "neural-hjb", "options": {"steps": 10**7}}
QUICK = {"solver": "lqr", "options": {"time_limit": 0.05}}


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def ustar(backend, *arguments, **variables):
    """Run a command to its end."""
    command = [sys.executable, "-P", "-m", "ustar", *map(str, arguments)]
    return subprocess.run(
        command, env=backend.environment | variables, capture_output=True, text=True, check=False, timeout=200
    )


class Running:
    """A command. `prelude` is Python that runs first in its process, to plant a fault."""

    def __init__(self, backend, *arguments, prelude="", **variables):
        self.backend, self.folder, self.environment = backend, backend.folder, backend.environment | variables
        self._log = backend.folder / f"{arguments[0]}-{uuid.uuid4().hex[:6]}.log"
        command = [sys.executable, "-P", "-c", f"{prelude}\nfrom ustar.app.cli import app\napp()", *arguments]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        family = self.family()
        with self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(signal.SIGTERM)
        print(self.log()[-6000:])
        until(lambda: not any(map(is_alive, family)), 30)

    def family(self):
        """Its children, then theirs."""
        with suppress(psutil.NoSuchProcess):
            return [child.pid for child in psutil.Process(self.process.pid).children(recursive=True)]
        return []

    def log(self):
        return self._log.read_text()

    def records(self):
        return [json.loads(line) for line in self.log().splitlines() if line.startswith("{") and line.endswith("}")]


class Worker(Running):
    def __init__(self, backend, **options):
        super().__init__(backend, "worker", **options)

    @property
    def id(self):
        def announced():
            assert self.process.poll() is None, self.log()
            return [record["message"].split()[1] for record in self.records() if " is on " in record["message"]]

        return until(announced)[0]


class Server(Running):
    def __init__(self, backend, *arguments, **options):
        super().__init__(backend, "serve", "--port", "0", *arguments, **options)
        self.slider, self.docking = cache(self._slider), cache(self._docking)

    def __enter__(self):
        line = self.process.stdout.readline()
        assert line, self.log()
        self.url = line.split()[2].rstrip(",")
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        until(lambda: self.client.get("/readyz").is_success)
        return self

    def __exit__(self, *_):
        self.client.close()
        super().__exit__()

    def _slider(self):
        """A downloaded version that is graded good. It is also served as `slider`."""
        assert self.train(SLIDER)["policy"] == {"name": "slider", "version": 1, "grade": "good"}
        return self.client.get("/v1/policies/slider/artifact").content

    def _docking(self):
        """A neural policy with parameters, bounds and constraints, served as `docking@1`."""
        problem = self.client.post("/v1/problems", content=examples()["docking"]).json()["id"]
        self.train(problem, solver="neural-hjb", options={"steps": 20})
        return self.client.get("/v1/policies/docking@1/artifact").content

    def submit(self, problem, **request):
        response = self.client.post("/v1/jobs", json={"problem": problem, **request})
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, job_id):
        return self.client.get(f"/v1/jobs/{job_id}").json()

    def training(self, job_id, past=0):
        return until(lambda: (job := self.job(job_id))["progress"]["metrics"].get("step", 0) > past and job)

    def finished(self, job_id):
        return until(lambda: (job := self.job(job_id))["finished_at"] and job)

    def train(self, problem, **request):
        job = self.finished(self.submit(problem, **request))
        assert job["status"] == "succeeded", job["error"]
        return job

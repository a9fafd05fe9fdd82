"""Real processes are killed, frozen and starved. One API and its workers serve all the tests on each database."""

import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.app.backends import until
from tests.app.running import ENDLESS, QUICK, Server, Worker, is_alive
from tests.helpers import SLIDER
from ustar.app.db.tables import loose_files
from ustar.app.jobs.queue import JobQueue
from ustar.app.jobs.upkeep import clean_up

# The first worker to have stored a file for one of these names sends itself that signal, before it commits.
_STRIKE = """
import os, signal, subprocess, sys
from ustar.app.registry.store import Registry
change = Registry._change
def struck(self, name):
    if name.startswith("SIG") and not os.path.exists(mark := os.environ["MARKS"] + name):
        open(mark, "w").write(str(os.getpid()))
        # SQLite has one write lock, which no other thread may hold just then: a helper takes it, and sends the signal.
        lock = "c = sqlite3.connect(sys.argv[1], timeout=60); c.execute('BEGIN IMMEDIATE');" * self.database.is_sqlite
        send = f"os.kill({os.getpid()}, {getattr(signal, name)}); time.sleep(0.2)"
        script = f"import os, sqlite3, sys, time; {lock} {send}"
        subprocess.run([sys.executable, "-c", script, self.database.engine.url.database])
    return change(self, name)
Registry._change = struck
"""


class Pool:
    def __init__(self, backend, stack):
        self.backend, self._stack, self._workers = backend, stack, []
        self.api = stack.enter_context(Server(backend, "--no-worker"))

    def of(self, count):
        """At least so many live workers, by id."""
        self._workers = [worker for worker in self._workers if worker.process.poll() is None]
        while len(self._workers) < count:
            worker = Worker(self.backend, prelude=_STRIKE, MARKS=f"{self.backend.folder}/")
            self._workers.append(self._stack.enter_context(worker))
        return {worker.id: worker for worker in self._workers}

    def versions(self, name):
        return [
            item["version"] for item in self.api.client.get(f"/v1/policies/{name}/versions?limit=500").json()["items"]
        ]

    def owned_files(self):
        items = self.api.client.get("/v1/policies").json()["items"]
        return sum(len(self.versions(item["name"])) for item in items)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def pool(request, new_backend):
    with ExitStack() as stack:
        yield Pool(new_backend(request.param), stack)


def test_a_job_says_that_no_worker_can_take_it(pool):
    api = pool.api
    plain, on_gpu = api.submit(SLIDER, **QUICK), api.submit(SLIDER, device="cuda", **ENDLESS)
    if not pool.of(0):
        assert "no worker is alive" in api.job(plain)["waiting"]
    workers = pool.of(2)
    assert api.finished(plain)["status"] == "succeeded"
    assert {item["id"] for item in api.client.get("/v1/workers").json()["items"]} == set(workers)
    if all(item["device"] == "cpu" for item in api.client.get("/v1/workers").json()["items"]):
        assert "no live worker has a GPU" in api.job(on_gpu)["waiting"]
    api.client.post(f"/v1/jobs/{on_gpu}/cancel")


def test_a_killed_workers_job_resumes_and_a_stopped_one_hands_it_over(pool):
    api, workers = pool.api, pool.of(3)
    job = api.submit(SLIDER, device="cpu", **ENDLESS)
    api.training(job)
    # A checkpoint comes every five seconds, so the next one lies past this step.
    time.sleep(0.5)
    reached = api.job(job)["progress"]["metrics"]["step"]
    first = until(lambda: pool.backend.registry().artifacts.checkpoints().get(job))[0]
    read = pool.backend.registry().artifacts.get
    before = read(first)
    until(lambda: read(first) != before)
    for attempt, how, seconds in ((2, signal.SIGKILL, 30), (3, signal.SIGTERM, 9)):
        worker = workers[api.job(job)["worker"]]
        (trainer,) = worker.family()
        worker.process.send_signal(how)
        until(lambda attempt=attempt: api.job(job)["attempt"] == attempt, seconds)
        assert api.training(job)["progress"]["metrics"]["step"] > reached
        assert not is_alive(trainer)
        worker.process.wait()
    (trainer,) = workers[api.job(job)["worker"]].family()
    api.client.post(f"/v1/jobs/{job}/cancel")
    until(lambda: not is_alive(trainer), 2)
    until(lambda: not [name for name in pool.backend.files() if job in name], 30)


def test_a_worker_that_is_frozen_or_killed_while_publishing_leaves_one_whole_version(pool):
    api, workers = pool.api, {worker.process.pid: worker for worker in pool.of(3).values()}
    jobs = {name: api.submit(SLIDER, name=name, **QUICK) for name in ("SIGSTOP", "SIGKILL")}
    frozen = workers[int(until(lambda: (mark := pool.backend.folder / "SIGSTOP").exists() and mark.read_text()))]
    assert [api.client.get(f"/v1/policies/{name}@latest").status_code for name in jobs] == [404, 404]
    assert [api.finished(job)["attempt"] for job in jobs.values()] == [2, 2]
    frozen.process.send_signal(signal.SIGCONT)
    until(lambda: frozen.id in {item["id"] for item in api.client.get("/v1/workers").json()["items"]})
    until(lambda: len(pool.backend.files()) == pool.owned_files() + 1)
    assert [pool.versions(name) for name in jobs] == [[1], [1]]

    registry = pool.backend.registry()
    with registry.database.write() as connection:
        connection.execute(loose_files.update().values(since=time.time() - 7200))
    clean_up(registry, queue := JobQueue(registry.database), 90)
    queue.close()
    assert len(pool.backend.files()) == pool.owned_files()
    assert all(api.client.post(f"/v1/policies/{name}@1/control", json={"t": 0, "x": [1]}).is_success for name in jobs)


def test_a_job_that_always_crashes_fails_after_three_tries_and_nothing_else_does(pool):
    api, workers = pool.api, pool.of(1)
    doomed = api.submit(SLIDER, device="cpu", **ENDLESS)
    for attempt in (1, 2, 3):
        job = until(lambda attempt=attempt: (job := api.job(doomed))["attempt"] == attempt and job)
        time.sleep(0.5)
        os.kill(*workers[job["worker"]].family(), signal.SIGKILL)
    job = api.finished(doomed)
    assert (job["status"], job["attempt"], job["policy"]) == ("failed", 3, None)
    assert "3 tries; in the last, the training process was killed by SIGKILL" in job["error"]
    assert pool.of(0).keys() == workers.keys()


def test_two_hundred_jobs_on_three_workers_each_finish_once(pool):
    api, workers = pool.api, pool.of(3)
    with ThreadPoolExecutor(4) as threads:
        submitted = list(threads.map(lambda _: api.submit(SLIDER, name="crowd", **QUICK), range(200)))
    while api.client.get("/v1/jobs?status=queued&limit=1").json()["items"]:
        time.sleep(1)
    jobs = [api.finished(job) for job in submitted]
    assert {(job["status"], job["attempt"]) for job in jobs} == {("succeeded", 1)}
    assert sorted(job["policy"]["version"] for job in jobs) == pool.versions("crowd")[::-1] == list(range(1, 201))
    assert {job["worker"] for job in jobs} == set(workers)
    begun = Counter(r["job"] for worker in workers.values() for r in worker.records() if "crowd with" in r["message"])
    assert begun == dict.fromkeys(submitted, 1)

"""The whole server, the database or the disk fails."""

import os
import resource
import signal
import time
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from tests.app.backends import Backend, Postgres, until
from tests.app.running import ENDLESS, QUICK, Server, Worker, is_alive
from tests.helpers import SLIDER
from ustar.models.policy import artifact

QUERY = {"t": 0.5, "x": [1], "budget_ms": 0}


def _held_job(server, **request):
    """A job that stays running, and its training process, which SIGCONT lets go on."""
    os.kill(trainer := server.family()[1], signal.SIGSTOP)
    job = server.submit(SLIDER, **QUICK, **request)
    until(lambda: server.job(job)["status"] == "running")
    return job, trainer


def test_a_server_killed_in_mid_job_leaves_no_orphan_and_finishes_it_after_a_restart(backend):
    with Server(backend) as server:
        server.train(SLIDER, **QUICK)
        before = server.client.post("/v1/policies/slider@1/control", json=QUERY).json()
        (running, trainer), queued = _held_job(server), server.submit(SLIDER, **QUICK)
        family = server.family()
        for pid in (family[0], server.process.pid):
            os.kill(pid, signal.SIGKILL)
        with suppress(ProcessLookupError):
            os.kill(trainer, signal.SIGCONT)
        until(lambda: not any(map(is_alive, family)), 30)
    with Server(backend) as server:
        assert server.client.post("/v1/policies/slider@1/control", json=QUERY).json() == before
        assert {server.finished(job)["policy"]["version"] for job in (running, queued)} == {2, 3}
        assert (server.job(running)["attempt"], len(backend.files())) == (2, 3)


@contextmanager
def _stopped(postgres):
    postgres.stop()
    yield
    postgres.start()


@contextmanager
def _full(server):
    """No file of the server or its worker may grow, which is what SQLite sees of a full disk."""
    pids, unlimited = (server.process.pid, server.family()[0]), resource.RLIM_INFINITY
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, unlimited))
    yield
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))


def test_without_the_database_warm_policies_answer_and_all_recovers_alone(kind, tmp_path):
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if kind == "postgresql" else None
        server = stack.enter_context(Server(Backend(tmp_path, postgres and postgres.new_database())))
        client = server.client
        server.train(SLIDER, name="warm", **QUICK)
        before = client.post("/v1/policies/warm@1/control", json=QUERY).json()
        job, trainer = _held_job(server)
        with _stopped(postgres) if postgres else _full(server):
            os.kill(trainer, signal.SIGCONT)
            for _ in range(8):
                assert client.post("/v1/policies/warm@1/control", json=QUERY).json() == before
                refused = client.post("/v1/jobs", json={"problem": SLIDER})
                assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
                time.sleep(0.5)
            assert client.get("/healthz").is_success
            if postgres:
                assert client.get("/readyz").status_code == 503
                assert "ustar_database_up 0.0" in client.get("/metrics").text
        assert [server.finished(job)[key] for key in ("status", "attempt")] == ["succeeded", 1]
        assert server.train(SLIDER, name="warm", **QUICK)["policy"]["version"] == 2
        assert client.get("/readyz").is_success
        assert "a-database-secret" not in server.log()


def test_a_disk_that_fills_during_publishing_leaves_no_half_version(kind, new_backend, local, tmp_path):
    backend = Backend(tmp_path, new_backend(kind).settings.database_url)
    policy, manifest = artifact.load(local.slider())
    large = artifact.save(policy.with_trust(policy.tensors | {"ballast": np.ones(1_500_000)}), manifest)
    with Server(backend) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (8 << 20, resource.RLIM_INFINITY))
        refused = server.client.post("/v1/policies/large/versions", content=large)
        assert (refused.status_code, refused.json()["detail"]) == (503, "the storage is not available: File too large")
        assert server.client.get("/v1/policies").json()["items"] == []
        folder = tmp_path / "data/artifacts/policies"
        folder.rmdir()
        folder.touch()
        job = server.submit(SLIDER, **QUICK)
        until(lambda: "storage is not available" in server.job(job)["progress"]["stage"])
        assert server.client.get("/v1/policies").json()["items"] == []
        folder.unlink()
        assert [server.finished(job)[key] for key in ("status", "attempt")] == ["succeeded", 1]
        assert len(backend.files()) == 1


def test_the_server_replaces_its_own_worker_when_that_freezes(tmp_path):
    with Server(Backend(tmp_path), prelude="import ustar.app.processes as p; p._MOST_MISSED = 3") as server:
        until(lambda: server.client.get("/v1/workers").json()["items"])
        time.sleep(1.5)
        worker, trainer = server.family()
        os.kill(worker, signal.SIGSTOP)
        until(lambda: not is_alive(worker) and not is_alive(trainer), 30)
        assert until(server.family)[0] != worker


_FAKE_GPU = """
from ustar.app.jobs import devices
devices.find_gpus = lambda wanted: [devices.Gpu("cuda:63", "one-card", "Pretend")]
"""


def test_caps_and_the_gpu_queue(tmp_path):
    backend = Backend(tmp_path)
    with Server(backend, "--no-worker") as api:
        either = api.submit(SLIDER, **ENDLESS)
        assert api.job(either)["queue"] == "cpu"
        with Worker(backend, prelude=_FAKE_GPU, USTAR_JOB_MEMORY_MB="20") as worker:
            job = api.finished(api.submit(SLIDER, **ENDLESS)) if worker.id else None
            assert (job["queue"], job["worker"], job["attempt"]) == ("gpu", worker.id, 1)
            assert "cap of 20 MB" in job["error"]
            assert api.finished(either)["queue"] == "gpu"
            assert api.client.get("/v1/workers").json()["items"][0]["gpu_name"] == "Pretend"
            with Worker(backend, prelude=_FAKE_GPU, USTAR_DEVICE="cuda") as second:
                assert second.process.wait(100) == 1
                assert "another worker has cuda" in second.log()
        with Worker(backend, USTAR_JOB_SECONDS="1", USTAR_DEVICE="cpu") as worker:
            os.kill(*until(worker.family), signal.SIGSTOP)
            assert "cap of 1 s" in api.finished(api.submit(SLIDER, **QUICK))["error"]

import subprocess
import sys
import time

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.app.running import QUICK, Server, ustar
from tests.helpers import SLIDER
from ustar.app.access.keys import create_key
from ustar.app.db import tables
from ustar.app.jobs.queue import JobQueue
from ustar.app.jobs.store import create_job
from ustar.app.jobs.upkeep import clean_up
from ustar.models.policy import artifact

_MIGRATE = """
import sys
from ustar.app.db.database import Database
from ustar.app.jobs.queue import JobQueue
from ustar.app.settings import Settings
print(flush=True)
sys.stdin.read()
(database := Database(Settings())).migrate()
JobQueue(database).close()
"""


def test_processes_that_start_at_once_build_the_tables_and_older_code_refuses_them(backend):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", _MIGRATE], env=backend.environment, **pipes) for _ in range(3)]
    for act in (lambda p: p.stdout.readline(), lambda p: p.stdin.close(), lambda p: p.stdout.close()):
        for process in processes:
            act(process)
    assert [process.wait() for process in processes] == [0] * 3
    with backend.registry().database.write() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), tables.metadata)
        assert [
            kind for kind, *_ in differences if not (kind.startswith("remove") and connection.dialect.name == "sqlite")
        ] == []
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    done = ustar(backend, "worker")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "9999, from a newer ustar" in done.stderr


def test_a_publication_that_is_called_off_leaves_nothing(backend, local):
    registry, (policy, manifest) = backend.registry(), artifact.load(local.slider())
    with pytest.raises(ZeroDivisionError):
        registry.publish("p", local.slider(), manifest, policy.problem, "test", lambda *_: 1 / 0)
    with registry.database.read() as connection:
        assert not [
            row for table in (tables.versions, tables.loose_files) for row in connection.execute(sa.select(table))
        ]
    assert backend.files() == []


def test_the_clean_up_takes_old_jobs_and_stale_checkpoints_and_nothing_else(backend, local):
    registry, (policy, manifest) = backend.registry(), artifact.load(local.slider())
    registry.publish("p", local.slider(), manifest, policy.problem, "test")
    made = []
    with registry.database.write() as connection:
        for status, days in (("queued", None), ("failed", 2), ("succeeded", 4)):
            fields = {"kind": "train", "problem": policy.problem.id, "solver": "lqr", "options": {}, "name": "p"}
            made.append(create_job(connection, 9, fingerprint="", **fields).id)
            ended = {"status": status, "finished_at": days and time.time() - 86400 * days}
            connection.execute(tables.jobs.update().where(tables.jobs.c.id == made[-1]).values(ended))
    registry.artifacts.put("policies/of-another-database.zip", b"")
    kept = backend.files()
    for job in made:
        registry.artifacts.put_checkpoint(job, 1, b"")
    clean_up(registry, queue := JobQueue(registry.database), keep_days=3)
    queue.close()
    assert backend.files() == [f"checkpoints/{made[0]}-000000001", *kept]
    with registry.database.read() as connection:
        assert set(connection.scalars(sa.select(tables.jobs.c.id))) == set(made[:2])


def test_a_backup_of_a_running_service_restores_whole(kind, new_backend, local, tmp_path):
    source, target = new_backend(kind), new_backend(kind)
    key = {"Authorization": "Bearer " + create_key(source.registry().database, "ada", "admin")}
    pages, query = ("policies", "policies/kept@live", "policies/kept@3/artifact", "history"), {"t": 0, "x": [1]}
    with Server(source, "--no-worker") as server:
        client = server.client
        client.headers.update(key)
        for _ in range(4):
            client.post("/v1/policies/kept/versions", content=local.slider())
        client.put("/v1/policies/kept/aliases/live", json={"version": 2})
        client.delete("/v1/policies/kept@4")
        job = server.submit(SLIDER, name="kept", **QUICK)
        before = [client.get(f"/v1/{page}").raise_for_status().content for page in pages]
        answer = client.post("/v1/policies/kept@live/control", json=query).json()
        assert "3 version" in ustar(source, "backup", tmp_path / "copy").stdout
    assert "3 version" in ustar(target, "restore", tmp_path / "copy").stdout
    assert "already has policies" in ustar(target, "restore", tmp_path / "copy").stderr
    with Server(target) as server:
        assert server.client.get("/v1/jobs").status_code == 401
        server.client.headers.update(key)
        assert server.finished(job)["policy"]["version"] == 5
        assert server.client.delete("/v1/policies/kept@5").status_code == 204
        after = [server.client.get(f"/v1/{page}").content for page in pages]
        assert after[:3] == before[:3]
        assert after[3].endswith(before[3].removeprefix(b'{"items":['))
        assert server.client.post("/v1/policies/kept@live/control", json=query).json() == answer
        assert server.train(SLIDER, **QUICK)["id"] == server.client.get("/v1/jobs").json()["items"][0]["id"]

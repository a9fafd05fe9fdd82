"""A real PostgreSQL and a real S3 server on loopback, and where one service keeps its data."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psycopg
import pytest

from ustar.app.db.database import Database
from ustar.app.registry.artifacts import Artifacts
from ustar.app.registry.store import Registry
from ustar.app.settings import Settings

PASSWORD, S3_SECRET = "a-database-secret", "a-storage-secret"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("USTAR_", "AWS_"))}


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.2)
    return found


def find_program(name):
    folders = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    return shutil.which(name, path=os.pathsep.join(folders))


def program(name, package):
    """Its path. Without it a test is skipped, but not where REQUIRE_TEST_PROGRAMS is set."""
    if found := find_program(name):
        return found
    return (pytest.fail if os.environ.get("REQUIRE_TEST_PROGRAMS") else pytest.skip)(f"needs {package} ({name})")


def free_ports(count):
    """Below those that the system hands out, so that none is taken while its server is down."""
    ports, port = [], 10_000 + uuid.uuid4().int % 20_000
    while len(ports) < count:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := port + 1)):
            ports.append(port)
    return ports


class Postgres:
    def __enter__(self):
        initdb, self._control = (program(name, "PostgreSQL") for name in ("initdb", "pg_ctl"))
        self._folder, (self._port,) = Path(tempfile.mkdtemp()), free_ports(1)
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, **self._user)
        (self._folder / "password").write_text(PASSWORD)
        self._run(
            initdb, "-D", "data", "-U", "ustar", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "-N"
        )
        self.start()
        return self

    def __exit__(self, *_):
        with suppress(subprocess.CalledProcessError):
            self.stop()
        shutil.rmtree(self._folder)

    def _run(self, *command):
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **self._user)

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c fsync=off"
        self._run(self._control, "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        self._run(self._control, "-D", "data", "-m", "immediate", "-w", "stop")

    def new_database(self):
        url, name = f"postgresql://ustar:{PASSWORD}@127.0.0.1:{self._port}", f"d{uuid.uuid4().hex}"
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{url}/{name}"


class S3:
    def __enter__(self):
        weed, parts = program("weed", "SeaweedFS"), ("master", "volume", "filer", "s3")
        ports = dict(
            zip([f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")], free_ports(8), strict=True)
        )
        self._endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            command = [
                weed,
                "server",
                "-s3",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                f"-dir={folder}",
                "-volume.max=100",
            ]
            command += [
                "-master.volumeSizeLimitMB=64",
                "-s3.port.iceberg=0",
                "-master.telemetry=false",
                "-master.peers=none",
            ]
            command += [f"-{name}={port}" for name, port in ports.items()]
            keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": S3_SECRET}
            log = stack.enter_context(open(Path(folder, "log"), "w"))
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, env=ENVIRONMENT | keys, stdout=log, stderr=log)
            )
            stack.callback(process.kill)
            for port in ports.values():
                stack.callback(
                    lambda port=port: [path.unlink() for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock")]
                )

            def has_a_bucket():
                assert process.poll() is None, Path(log.name).read_text()[-2000:]
                with suppress(httpx.TransportError), httpx.Client(trust_env=False) as client:
                    client.get(self._endpoint)
                    return client.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/ustar/").is_success

            until(has_a_bucket, 90)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def new_storage(self):
        return f"s3://tester:{S3_SECRET}@ustar/{uuid.uuid4().hex}?endpoint={self._endpoint}"


class Backend:
    """With no URLs, all is in `folder`."""

    def __init__(self, folder, database_url=None, storage_url=None):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.settings = Settings(
            data_dir=folder / "data", database_url=database_url or "", storage_url=storage_url or ""
        )
        places = {"DATA_DIR": folder / "data", "DATABASE_URL": database_url, "STORAGE_URL": storage_url}
        places["PRELOAD"] = "false"
        self.environment = ENVIRONMENT | {f"USTAR_{name}": str(place) for name, place in places.items() if place}

    def registry(self):
        (database := Database(self.settings)).migrate()
        return Registry(database, Artifacts(self.settings))

    def files(self):
        return sorted(entry["path"] for entry in Artifacts(self.settings)._store.list().collect())

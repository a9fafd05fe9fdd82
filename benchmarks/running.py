"""A temporary server on loopback for the benchmarks, with authentication on."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from scoring import problem_text

from ustar_client import Client

KEY = secrets.token_urlsafe()
KEPT = Path(__file__).with_name("trained")  # not in git


@contextmanager
def serving(*flags):
    """The client has the server's `pid` and data `folder`. USTAR_DATABASE_URL and USTAR_STORAGE_URL apply."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ustar", "serve", "--host", "127.0.0.1", "--port", "0", "--data-dir", folder]
        environment = os.environ | {"USTAR_BOOTSTRAP_KEY": KEY, "USTAR_LOG_LEVEL": "warning"}
        with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True, env=environment) as server:
            try:
                with Client(server.stdout.readline().split()[2].rstrip(","), KEY) as client:
                    client.pid, client.folder = server.pid, Path(folder)
                    client.wait_until_ready()
                    yield client
            finally:
                server.terminate()


def train(client, name, solver="auto", options=None):
    return client.train(problem_text(name).encode(), solver, options, progress=False)


def trained(client, name, solver):
    """The file of a version with default options, which is kept for the next run. It is served as NAME-SOLVER@1."""
    KEPT.mkdir(exist_ok=True)
    if not (file := KEPT / f"{name}-{solver}.zip").exists():
        client.download(train(client, name, solver).ref, file)
    client.upload(file.stem, file)
    return file

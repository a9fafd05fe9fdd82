import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.app.backends import ENVIRONMENT, Backend, free_ports, program, until
from tests.app.running import Worker

ROOT = Path(__file__).parents[2]
SECRETS = {"POSTGRES_PASSWORD": "p@ss/w$rd", "USTAR_BOOTSTRAP_KEY": "a-key-of-some-length"}


def compose(*arguments, **variables):
    command = [
        program("docker-compose", "Docker Compose"),
        "--env-file",
        "/dev/null",
        *arguments,
        "config",
        "--format=json",
    ]
    environment = {"PATH": ENVIRONMENT["PATH"]} | variables
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_names_a_missing_secret(missing):
    done = compose(**SECRETS | {missing: ""})
    assert done.returncode
    assert f"{missing} is missing a value: choose" in done.stderr


def test_compose_has_its_services_and_workers_can_be_scaled():
    plain, with_gpu = (
        json.loads(compose(*flags, **SECRETS).stdout)["services"] for flags in ([], ["--profile", "gpu"])
    )
    assert (set(plain), set(with_gpu) - set(plain)) == ({"database", "api", "worker"}, {"gpu-worker"})
    for worker in (plain["worker"], with_gpu["gpu-worker"]):
        assert not {"ports", "container_name"} & set(worker)
        assert worker["volumes"] == plain["api"]["volumes"]
        assert set(worker["environment"]) == {"USTAR_DATABASE_URL", "PGPASSWORD"}
    assert plain["api"]["environment"]["PGPASSWORD"] == plain["database"]["environment"]["POSTGRES_PASSWORD"]
    assert "ports" not in plain["database"]


def test_the_probe_tells_a_live_api_or_worker_from_none(local, tmp_path):
    def is_healthy(port):
        variables = {"USTAR_PORT": str(port), "USTAR_PULSE_FILE": str(tmp_path / "pulse")}
        return not subprocess.run(
            [sys.executable, "-m", "ustar.app.probe"], env=ENVIRONMENT | variables, check=False
        ).returncode

    (closed,) = free_ports(1)
    assert (is_healthy(local.client.base_url.port), is_healthy(closed)) == (True, False)
    with Worker(Backend(tmp_path), USTAR_PULSE_FILE=str(tmp_path / "pulse")):
        assert until(lambda: is_healthy(closed))

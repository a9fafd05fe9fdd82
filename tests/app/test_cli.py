import json
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.app.backends import ENVIRONMENT, Backend, free_ports
from tests.helpers import SLIDER
from ustar.app.cli import app

ROOT = Path(__file__).parents[2]
USTAR = shutil.which("ustar", path=sysconfig.get_path("scripts"))


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **{"env": ENVIRONMENT} | options)


def test_the_demo_runs_from_a_wheel_in_a_folder_with_its_own_packages(tmp_path):
    built = run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=ROOT)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    folder = tmp_path / "project"
    for name in ("app", "models", "solvers", "ustar", "numpy"):
        (folder / name).mkdir(parents=True)
        (folder / name / "__init__.py").write_text("raise SystemExit('imported from the working folder')")
    done = run(
        USTAR, "demo", "--time-limit", "10", cwd=folder, env=ENVIRONMENT | {"PYTHONPATH": str(tmp_path / "site")}
    )
    assert done.returncode == 0, done.stderr
    calm, shocked = (
        float(re.search(rf"{title}\W+([0-9.]+)", done.stdout)[1]) for title in ("no shock", "shock at t = 0.1")
    )
    # How good ten seconds make it depends on the machine; test_docs.py checks the corridor with no limit.
    assert min(calm, shocked) > 61
    assert calm != shocked
    assert (folder / "ustar-demo.png").read_bytes().startswith(b"\x89PNG")
    assert not (folder / "ustar-data").exists()


def test_a_session_on_the_command_line(local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def ustar(line, code=0, url=local.url):
        done = CliRunner().invoke(app, line, env={"USTAR_URL": url})
        assert done.exit_code == code, (done.output, done.exception)
        return json.loads(done.stdout) if "--json" in line else done.output

    Path("springs.yaml").write_text(ustar("examples springs"))
    assert ustar("check springs.yaml --json")["solvers"]["lqr"]["applies"]
    Path("p.json").write_text(json.dumps(SLIDER | {"name": "typed"}))
    assert "typed@1, by lqr, is graded good" in ustar("train p.json")
    # One Euler step cannot follow this plant.
    Path("p.json").write_text(json.dumps(SLIDER | {"name": "typed", "dynamics": {"x": "u*t"}}))
    job = ustar("train p.json --solver direct -o steps=1 --json", code=4)
    assert job["options"]["steps"] == 1
    assert ustar("jobs --limit 1").split() == [job["id"], "direct", "succeeded", "typed@2", "done"]
    assert "already succeeded" in ustar(f"cancel {job['id']}", code=1)
    assert ustar("control typed --t 0.25 --x -1 --json")["u"] == [pytest.approx(1, rel=1e-4)]
    run = ustar("simulate typed --shock 0.75:0.6 --csv run.csv --picture run.png --json")
    assert run["cost"] == pytest.approx(2.48, rel=1e-4)
    table = np.genfromtxt("run.csv", delimiter=",", names=True)
    assert (table.dtype.names, table["x"].tolist()) == (("t", "x", "u"), np.ravel(run["x"]).tolist())
    assert Path("run.png").read_bytes().startswith(b"\x89PNG")
    assert ustar("compare typed@1 typed@2 --runs 4").count("typed@") == 4
    ustar("promote typed@2 --alias live")
    assert [line.split()[-1] for line in ustar("policies typed").splitlines()] == ["champion", "live"]
    assert ustar("export typed --to out --json") == ["out/typed.c", "out/typed.h", "out/typed_test.c"]
    assert ustar("export typed@live --format zip --json") == ["typed-2.zip"]

    Path("p.json").write_text(json.dumps(SLIDER | {"running_cost": "w"}))
    assert "/running_cost: " in ustar("check p.json", code=2)
    for line in ("control typed --t 0 --x 1,2", "control typed --x one", "simulate typed --shock 1", "examples none"):
        assert "expected" in ustar(line, code=2)
    for line in ("jobs", "train p.json"):
        assert "ustar serve" in ustar(line, code=3, url=f"http://127.0.0.1:{free_ports(1)[0]}")


def test_train_works_with_no_server_and_keeps_its_result(tmp_path):
    (tmp_path / "p.json").write_text(json.dumps(SLIDER))
    # In place of the default address, where somebody's server may be.
    script = f"import ustar_client.clients as c; c._LOCAL = 'http://127.0.0.1:{free_ports(1)[0]}'\n"
    script += "from ustar.app.cli import app; app()"
    (tmp_path / "bad.json").write_text(json.dumps(SLIDER | {"running_cost": "w"}, indent=0))
    refused = run(sys.executable, "-c", script, "train", "bad.json", cwd=tmp_path)
    assert (refused.returncode, refused.stderr.startswith("ustar: line 12, /running_cost: ")) == (2, True)
    assert not (tmp_path / "ustar-data").exists()
    done = run(sys.executable, "-c", script, "train", "p.json", "--data-dir", "data", cwd=tmp_path)
    assert (done.returncode, "slider@1" in done.stdout) == (0, True), done.stderr
    assert Backend(tmp_path).registry().find("slider").grade == "good"


def test_a_port_in_use_and_a_bad_setting_get_one_line(local, tmp_path):
    for arguments, cause in (
        (["serve", "--port", local.url.rpartition(":")[2]], "in use"),
        (["worker", "--device", "gpu"], "device"),
        (["worker", "--device", "cuda:77"], "no such GPU"),
    ):
        done = run(USTAR, *arguments, cwd=tmp_path)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert cause in done.stderr

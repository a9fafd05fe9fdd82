import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from tests.app.backends import ENVIRONMENT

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


def test_a_port_in_use_and_a_bad_setting_get_one_line(local, tmp_path):
    for arguments, cause in (
        (["serve", "--port", local.url.rpartition(":")[2]], "in use"),
        (["worker", "--device", "gpu"], "device"),
        (["worker", "--device", "cuda:77"], "no such GPU"),
    ):
        done = run(USTAR, *arguments, cwd=tmp_path)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert cause in done.stderr

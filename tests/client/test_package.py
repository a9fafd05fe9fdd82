import subprocess
import sys
import zipfile
from pathlib import Path

CLIENT = Path(__file__).parents[2] / "client"


def test_its_wheel_works_with_nothing_of_the_server(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CLIENT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    script = """
import sys
sys.modules |= dict.fromkeys(["ustar", "torch", "numba", "casadi", "fastapi", "pydantic", "orjson", "yaml"])
import ustar_client
ustar_client.Client().close()
print(ustar_client.__file__)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).startswith(str(tmp_path))
    assert (tmp_path / "ustar_client/py.typed").exists()

"""The GPUs that a worker may use."""

import json
import subprocess
import sys
from importlib.metadata import version
from typing import NamedTuple

from ustar.app.settings import SetupError


class Gpu(NamedTuple):
    device: str  # cuda:N
    id: str  # the same in every container
    name: str


def find_gpus(wanted: str) -> list[Gpu]:
    """Those that a setting allows. Another process asks torch, which this one never loads."""
    found = []
    if wanted != "cpu" and not version("torch").endswith("+cpu"):
        command = [sys.executable, "-P", "-m", "ustar.solvers.neural_hjb.gpus"]
        listed = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
        found = [gpu for gpu in map(Gpu._make, json.loads(listed or "[]")) if wanted in ("auto", "cuda", gpu.device)]
    if wanted.startswith("cuda") and not found:
        raise SetupError(f"the device is set to {wanted}, but torch finds no such GPU")
    return found

"""Batches travel as the binary tensors of the Open Inference Protocol, which is far quicker than JSON."""

import json
from collections.abc import Mapping
from typing import Any

import httpx
import numpy as np
from numpy.typing import ArrayLike

from ustar_client.results import STATUSES, Answer

_SPLIT = "Inference-Header-Content-Length"
_TYPES = {"FP64": "<f8", "INT32": "<i4"}


def write_tensors(given: Mapping[str, ArrayLike], options: Mapping[str, Any]) -> tuple[bytes, dict[str, str]]:
    """The body and its header."""
    arrays = {name: np.asarray(array, _TYPES["FP64"]) for name, array in given.items()}
    inputs = [
        {"name": name, "datatype": "FP64", "shape": array.shape, "parameters": {"binary_data_size": array.nbytes}}
        for name, array in arrays.items()
    ]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True, **options}}, default=float).encode()
    return b"".join([head, *(array.tobytes() for array in arrays.values())]), {_SPLIT: str(len(head))}


def read_tensors(response: httpx.Response) -> Answer:
    place, found = int(response.headers[_SPLIT]), {}
    head = json.loads(response.content[:place])
    for output in head["outputs"]:
        shape = output["shape"]
        found[output["name"]] = np.ndarray(shape, _TYPES[output["datatype"]], response.content, place).copy()
        place += output["parameters"]["binary_data_size"]
    return Answer(
        found["u"], found["value"], np.array(STATUSES)[found["status"]], int(head["model_version"]), found.get("values")
    )

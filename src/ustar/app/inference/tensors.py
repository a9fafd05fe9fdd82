"""The protocol's requests and responses, as a control query and its answer."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, SkipValidation

from ustar.app.bodies import read_json, write_json
from ustar.app.control.warm import Warm
from ustar.models.arrays import Floats
from ustar.models.errors import InputError, show, unknown, within
from ustar.models.policy.policy import Answers
from ustar.models.problem import Problem
from ustar.models.requests.control import Query, QueryOptions, build_query
from ustar.models.requests.rows import numbers
from ustar.models.validation import Record

_TYPES = {"FP64": "<f8", "FP32": "<f4", "FP16": "<f2", "INT64": "<i8", "INT32": "<i4"}
_OUTPUTS = {"u": "FP64", "value": "FP64", "status": "INT32", "values": "FP64"}
_PARAMETER = "parameters."


class Input(Record):
    name: str
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(max_length=2)
    datatype: Literal["FP64", "FP32", "FP16", "INT64", "INT32"]
    parameters: dict[str, Any] = Field(default_factory=dict)
    data: SkipValidation[list[Any] | None] = None


class Output(Record):
    name: str
    parameters: dict[str, Any] = Field(default_factory=dict)


class Parameters(QueryOptions):
    binary_data_output: bool = False
    priority: int = Field(0, description="Ignored.")
    timeout: int = Field(0, description="Ignored.")


class InferRequest(Record):
    id: str | None = None
    parameters: Parameters = Parameters.read({})
    inputs: list[Input] = Field(max_length=300)
    outputs: list[Output] = Field(default_factory=list, max_length=4)


def _outputs(problem: Problem) -> dict[str, list[int]]:
    shapes = {"u": [-1, len(problem.u_names)], "value": [-1], "status": [-1]}
    return shapes | {"values": [-1, problem.layout.agents]} if problem.is_game else shapes


def described_tensors(problem: Problem) -> dict[str, list[dict[str, Any]]]:
    names = problem.names
    inputs = {"x": [-1, len(names["x"])], "t": [-1]} | {_PARAMETER + name: [-1] for name in names["parameters"]}
    return {
        "inputs": [{"name": name, "datatype": "FP64", "shape": shape} for name, shape in inputs.items()],
        "outputs": [
            {"name": name, "datatype": _OUTPUTS[name], "shape": shape} for name, shape in _outputs(problem).items()
        ],
    }


def _array(tensor: Input, binary: memoryview) -> tuple[Floats, memoryview]:
    """The tensor's numbers, and the binary data that is left."""
    count, size = math.prod(tensor.shape), tensor.parameters.get("binary_data_size")
    if (size is None) == (tensor.data is None):
        raise InputError.at("", "expected either 'data' or the parameter 'binary_data_size'")
    if size is None:
        if (array := numbers(tensor.data, "/data")).size != count:
            raise InputError.at("/data", f"found {array.size} numbers; the shape {tensor.shape} has {count}")
        return array.reshape(tensor.shape), binary
    kind = np.dtype(_TYPES[tensor.datatype])
    if size != (needed := count * kind.itemsize) or needed > len(binary):
        detail = f"found {show(size)}, with {len(binary)} bytes left; the shape {tensor.shape} needs {needed}"
        raise InputError.at("/parameters/binary_data_size", detail)
    return np.frombuffer(binary, kind, count).astype(float).reshape(tensor.shape), binary[needed:]


def _for_each_state(array: Floats) -> Floats | float:
    """One number for all states, or a list or a column with one for each."""
    return array.item() if array.size == 1 else array[:, 0] if array.shape[1:] == (1,) else array


class Exchange:
    """One request and its response. Where binary tensors follow the JSON, `split` is the length of that."""

    def __init__(self, warm: Warm, body: bytes, split: int) -> None:
        self._warm, self._body, self._split = warm, memoryview(body), split

    def read(self) -> Query:
        self._request = request = InferRequest.read(read_json(self._body[: self._split]))
        policy, binary, given = self._warm.policy, self._body[self._split :], dict[str, Any]()
        known = ["x", "t", *(_PARAMETER + name for name in policy.problem.names["parameters"])]
        for k, tensor in enumerate(request.inputs):
            with within(f"/inputs/{k}"):
                if tensor.name not in known or tensor.name in given:
                    detail = (
                        "this input is given twice" if tensor.name in known else unknown("input", tensor.name, known)
                    )
                    raise InputError.at("/name", detail)
                array, binary = _array(tensor, binary)
            given[tensor.name] = array if tensor.name == "x" else _for_each_state(array)
        for k, output in enumerate(request.outputs):
            if output.name not in (offered := _outputs(policy.problem)):
                raise InputError.at(f"/outputs/{k}/name", unknown("output", output.name, offered))
        if len(binary):
            raise InputError.at("/inputs", f"{len(binary)} bytes of binary data belong to no input")
        if "x" not in given:
            raise InputError.at("/inputs", "the input 'x' is required")
        t, x = given.pop("t", None), given.pop("x")
        parameters = {name.removeprefix(_PARAMETER): array for name, array in given.items()}
        return build_query(policy, t, x, parameters, request.parameters)

    def write(self, query: Query, answers: Answers) -> tuple[bytes, list[bytes]]:
        """The JSON, and the binary tensors that follow it."""
        request, outputs, blocks = self._request, [], []
        all_binary = request.parameters.binary_data_output
        wanted: dict[str, Any] = {
            output.name: output.parameters.get("binary_data", all_binary) for output in request.outputs
        }
        for name, is_binary in (wanted or dict.fromkeys(_outputs(self._warm.policy.problem), all_binary)).items():
            array = getattr(answers, name).astype(_TYPES[_OUTPUTS[name]], copy=False)
            shape = array.shape if query.is_batch else array.shape[-1:]
            content = {"parameters": {"binary_data_size": array.nbytes}} if is_binary else {"data": array.ravel()}
            outputs.append({"name": name, "datatype": _OUTPUTS[name], "shape": shape, **content})
            blocks += [array.tobytes()] if is_binary else []
        head = {"model_name": self._warm.name, "model_version": str(self._warm.version), "outputs": outputs}
        head |= {} if request.id is None else {"id": request.id}
        return write_json(head), blocks

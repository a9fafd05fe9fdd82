"""Queries and answers as rows of little-endian 64-bit floats."""

import struct
from typing import Any

import numpy as np

from ustar.models.errors import InputError, unknown
from ustar.models.policy.policy import Answers, Policy
from ustar.models.requests.control import Query, QueryOptions, build_query, hold_of

_FLOAT = np.dtype("<f8")


class Frames:
    """A query's row is t, x and the named parameters. An answer's is u, the value and the number of the status."""

    def __init__(self, policy: Policy, parameters: list[str], options: QueryOptions) -> None:
        known = policy.problem.names["parameters"]
        for k, name in enumerate(parameters):
            if name not in known or name in parameters[:k]:
                detail = f"{name} is named twice" if name in known else unknown("parameter", name, known)
                raise InputError.at("/parameters", detail)
        hold_of(policy, options)
        self._policy, self._options, self._end = policy, options, 1 + len(policy.problem.x_names)
        self._columns = {name: self._end + k for k, name in enumerate(parameters)}
        self._row = struct.Struct(f"<{self._end + len(parameters)}d")

    def read(self, data: bytes) -> Query:
        count, spare = divmod(len(data), self._row.size)
        if spare or not count:
            parts = ", ".join(["t", f"{self._end - 1} for x", *self._columns])
            detail = f"found {len(data)} bytes; expected rows of {self._row.size // 8} 64-bit floats ({parts})"
            raise InputError.at("", detail)
        if count == 1:
            columns: Any = self._row.unpack(data)  # one is checked faster as plain numbers
            x = list(columns[1 : self._end])
        else:
            columns = np.frombuffer(data, _FLOAT).reshape(count, -1).T
            x = columns[1 : self._end].T
        parameters = {name: columns[k] for name, k in self._columns.items()}
        return build_query(self._policy, columns[0], x, parameters, self._options)

    @staticmethod
    def write(_: Query, answers: Answers) -> bytes:
        rows = np.empty((len(answers.u), answers.u.shape[1] + 2), _FLOAT)
        rows[:, :-2], rows[:, -2], rows[:, -1] = answers.u, answers.value, answers.status
        return rows.tobytes()

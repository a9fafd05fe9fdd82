"""Everything that a client can ask of the server."""

import io
import json
import math
import os
import time
import uuid
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal, cast
from urllib.parse import quote

import httpx
import numpy as np
from numpy.typing import ArrayLike

from ustar_client.errors import JobError
from ustar_client.progress import progress_bar
from ustar_client.results import Answer, Job, Run
from ustar_client.steps import Repeat, Steps, exchange, operation
from ustar_client.tensors import read_tensors, write_tensors

FilePath = str | os.PathLike[str]
Problem = FilePath | bytes | Mapping[str, Any]  # a file, its content, or its data
Watch = bool | Callable[[Job], object]  # whether to show a bar, or what to call with each state of the job
Refine = Literal["untrusted", "always"]
Json = dict[str, Any]

_POLL_SECONDS, _OUTAGE_SECONDS = 0.2, 120.0


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def segment(text: str) -> str:
    """One segment of a path, whatever it holds."""
    return quote(text, safe="@").replace(".", "%2E")


def _encoded(data: Any) -> bytes:
    def plain(part: Any) -> Any:
        if isinstance(part, Mapping):
            return dict(part)
        if (array := np.asarray(part)).dtype == object:
            raise TypeError(f"a {type(part).__name__} cannot be sent")
        return array.tolist()

    return json.dumps(data, default=plain, ensure_ascii=False).encode()


class Operations:
    """A `ref` is `name@3`, `name@latest`, `name@ALIAS`, or `name` for its champion."""

    _http: httpx.Client | httpx.AsyncClient
    _patience: float

    def _send(
        self, method: str, path: str, repeat: Repeat, patience: float = 0.0, **parts: Any
    ) -> Steps[httpx.Response]:
        return exchange(self._http.build_request(method, path, **parts), repeat, max(patience, self._patience))

    def _ask(self, method: str, path: str, body: Any = None, repeat: Repeat = "patiently", **parts: Any) -> Steps[Any]:
        content = body if body is None or isinstance(body, bytes) else _encoded(body)
        response = yield from self._send(method, f"/v1{path}", repeat, content=content, **parts)
        return response.json() if response.content else None

    def _pages(self, path: str, limit: int | None, **filters: Any) -> Steps[list[Json]]:
        items, cursor = list[Json](), None
        while (left := 500 if limit is None else min(limit - len(items), 500)) > 0:
            page = yield from self._ask("GET", path, params=given(**filters, limit=left, cursor=cursor))
            items += page["items"]
            if not (cursor := page["next"]):
                break
        return items

    @operation
    def wait_until_ready(self, timeout: float = 900) -> Steps[None]:
        """A server's first start compiles for a minute or two."""
        yield from self._send("GET", "/readyz", "patiently", timeout)

    @operation
    def examples(self) -> Steps[dict[str, Json]]:
        """The shipped problems by name, ready to be changed or trained."""
        return {example["name"]: example["problem"] for example in (yield from self._ask("GET", "/examples"))["items"]}

    @operation
    def check(self, problem: Problem) -> Steps[Json]:
        """Store a problem. Gives its id, the order of x and u, and which solvers apply."""
        body = Path(problem).read_bytes() if isinstance(problem, str | os.PathLike) else problem
        return cast(Json, (yield from self._ask("POST", "/problems", body)))

    def _start(self, path: str, request: Json) -> Steps[Job]:
        return Job.of((yield from self._ask("POST", path, request, headers={"Idempotency-Key": uuid.uuid4().hex})))

    @operation
    def submit(
        self,
        problem: Problem,
        solver: str = "auto",
        options: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        priority: int = 0,
    ) -> Steps[Job]:
        """Queue a job, and return at once."""
        stored = yield from Operations.check.steps(self, problem)
        request = given(
            problem=stored["id"], solver=solver, options=options, name=name, device=device, priority=priority
        )
        return (yield from self._start("/jobs", request))

    @operation
    def wait(self, job: Job | str, progress: Watch = False, timeout: float = math.inf) -> Steps[Job]:
        """Until it has succeeded. Raises `JobError` if it does not, and `TimeoutError`, which leaves it running."""
        path, deadline = f"/jobs/{_id_of(job)}", time.monotonic() + timeout
        with progress_bar() if progress is True else nullcontext(progress or id) as show:
            while True:
                patience = min(_OUTAGE_SECONDS, deadline - time.monotonic())
                show(job := Job.of((yield from self._ask("GET", path, patience=patience))))
                if job.is_over:
                    break
                if time.monotonic() > deadline:
                    raise TimeoutError(
                        f"job {job.id} is still {job.status}" + (f": {job.waiting}" if job.waiting else "")
                    )
                yield _POLL_SECONDS
        if job.status != "succeeded":
            raise JobError(job)
        return job

    @operation
    def train(
        self,
        problem: Problem,
        solver: str = "auto",
        options: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        priority: int = 0,
        progress: Watch = True,
    ) -> Steps[Job]:
        """Submit and wait. The job's `ref` names the new version."""
        job = yield from Operations.submit.steps(
            self, problem, solver, options, name=name, device=device, priority=priority
        )
        return (yield from Operations.wait.steps(self, job, progress))

    @operation
    def evaluate(self, /, ref: str, *, progress: Watch = False, **options: Any) -> Steps[Job]:
        """Take a longer verdict, with the options `runs`, `seed` and `time_limit`."""
        job = yield from self._start(f"/policies/{segment(ref)}/evaluate", options)
        return (yield from Operations.wait.steps(self, job, progress))

    @operation
    def job(self, job: Job | str) -> Steps[Job]:
        return Job.of((yield from self._ask("GET", f"/jobs/{_id_of(job)}")))

    @operation
    def jobs(self, status: str | None = None, limit: int | None = 50) -> Steps[list[Job]]:
        """Newest first."""
        return [Job.of(item) for item in (yield from self._pages("/jobs", limit, status=status))]

    @operation
    def cancel(self, job: Job | str) -> Steps[Job]:
        return Job.of((yield from self._ask("POST", f"/jobs/{_id_of(job)}/cancel")))

    @operation
    def workers(self) -> Steps[list[Json]]:
        return list((yield from self._ask("GET", "/workers"))["items"])

    @operation
    def policies(self, name: str | None = None) -> Steps[list[Json]]:
        """Each with its versions and aliases."""
        return self._pages("/policies", None, name=name)

    @operation
    def version(self, ref: str) -> Steps[Json]:
        """With its problem, its options, its verdict, and the order of x and u."""
        return self._ask("GET", f"/policies/{segment(ref)}")

    @operation
    def control(
        self,
        ref: str,
        t: ArrayLike | None,
        x: ArrayLike,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        hold: float | None = None,
        budget_ms: float | None = None,
        refine: Refine | None = None,
    ) -> Steps[Answer]:
        """For one state, or for each row of x. `t` may be None if the horizon is infinite."""
        options, x = given(hold=hold, budget_ms=budget_ms, refine=refine), np.asarray(x, float)
        if x.ndim == 2:
            inputs = given(x=x, t=t) | {f"parameters.{name}": value for name, value in (parameters or {}).items()}
            content, headers = write_tensors(inputs, options)
            path = f"/v2/models/{segment(ref)}/infer"
            return read_tensors((yield from self._send("POST", path, "at once", content=content, headers=headers)))
        query = given(t=t, x=x, parameters=parameters, **options)
        found = yield from self._ask("POST", f"/policies/{segment(ref)}/control", query, "at once")
        values = np.array(found["values"], float) if "values" in found else None
        return Answer(np.array(found["u"], float), found["value"], found["status"], found["version"], values)

    @operation
    def simulate(
        self,
        /,
        ref: str,
        t: float = 0,
        x: ArrayLike | None = None,
        *,
        shocks: Sequence[tuple[float, ArrayLike]] = (),
        **request: Any,
    ) -> Steps[Run]:
        """One closed-loop run. `shocks` are pairs (t, dx), and the rest are the fields of the `simulate` route."""
        if np.ndim(x) > 1:  # type: ignore[arg-type]
            raise ValueError("simulate takes one state; simulate_many takes rows")
        (run,) = yield from Operations.simulate_many.steps(self, ref, t, x, shocks=shocks, **request)
        return run

    @operation
    def simulate_many(
        self,
        /,
        ref: str,
        t: ArrayLike,
        x: ArrayLike | None,
        *,
        shocks: Sequence[tuple[float, ArrayLike]] = (),
        **request: Any,
    ) -> Steps[list[Run]]:
        """A run from each row of x."""
        request |= given(t=t, x=x, shocks=[{"t": at, "dx": dx} for at, dx in shocks])
        found = yield from self._ask("POST", f"/policies/{segment(ref)}/simulate", request)
        if not isinstance(found["diverged"], list):
            return [Run.of(found)]
        each = {key: part for key, part in found.items() if isinstance(part, list)}
        return [Run.of(dict(zip(each, row, strict=True))) for row in zip(*each.values(), strict=True)]

    @operation
    def plan(self, /, ref: str, t: float = 0, x: ArrayLike | None = None, **request: Any) -> Steps[Run]:
        """The open-loop baseline from one state. The rest are the fields of the `plan` route."""
        return Run.of((yield from self._ask("POST", f"/policies/{segment(ref)}/plan", given(t=t, x=x, **request))))

    @operation
    def slice(self, /, ref: str, axes: Mapping[str, tuple[float, float, int]], **request: Any) -> Steps[Json]:
        """Fields on a grid, as arrays indexed in the order of `axes`, which maps names to (low, high, count)."""
        request["axes"] = [{"name": name, "low": a, "high": b, "count": n} for name, (a, b, n) in axes.items()]
        found = yield from self._ask("POST", f"/policies/{segment(ref)}/slice", request)
        ticks, shape = list(map(np.array, found.pop("axes"))), [count for *_, count in axes.values()]
        return {"axes": ticks} | {
            name: grid and np.array(grid, str if name == "status" else float).reshape(shape, order="F")
            for name, grid in found.items()
        }

    @operation
    def compare(self, *refs: str, runs: int | None = None, seed: int | None = None) -> Steps[list[Json]]:
        """Score versions on the same starts, shocks and noise. The first one's problem is the plant."""
        return list(
            (yield from self._ask("POST", "/comparisons", given(policies=refs, runs=runs, seed=seed)))["results"]
        )

    @operation
    def promote(self, ref: str, alias: str = "champion", *, force: bool = False) -> Steps[Json]:
        """Point an alias at a version; an earlier one rolls back."""
        found = yield from Operations.version.steps(self, ref)
        path, body = (
            f"/policies/{segment(found['name'])}/aliases/{segment(alias)}",
            {"version": found["version"], "force": force},
        )
        return cast(Json, (yield from self._ask("PUT", path, body, "never")))

    @operation
    def delete(self, ref: str) -> Steps[None]:
        """A version, named by its number, that no alias points to."""
        yield from self._ask("DELETE", f"/policies/{segment(ref)}", repeat="never")

    @operation
    def export(self, ref: str, folder: FilePath = ".", *, prefix: str | None = None) -> Steps[list[Path]]:
        """Write the policy as C: its source, its header and its test."""
        query = given(format="c", prefix=prefix)
        response = yield from self._send("GET", f"/v1/policies/{segment(ref)}/export", "patiently", params=query)
        with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
            return [Path(archive.extract(name, folder)) for name in archive.namelist()]

    @operation
    def download(self, ref: str, file: FilePath) -> Steps[Path]:
        """The version as one file, for `ustar.load` or `upload`."""
        Path(file).write_bytes(
            (yield from self._send("GET", f"/v1/policies/{segment(ref)}/artifact", "patiently")).content
        )
        return Path(file)

    @operation
    def upload(self, name: str, file: FilePath) -> Steps[Json]:
        """Store a downloaded file as the next version of `name`."""
        return self._ask("POST", f"/policies/{segment(name)}/versions", Path(file).read_bytes(), "never")


def _id_of(job: Job | str) -> str:
    return segment(job.id if isinstance(job, Job) else job)

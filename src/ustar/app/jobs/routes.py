"""/v1/jobs, and the evaluation of a version as a job."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterable, Callable
from datetime import datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel, Field, SkipValidation

from ustar.app.bodies import DocumentBody, described
from ustar.app.db.tables import jobs
from ustar.app.errors import ApiError
from ustar.app.jobs.store import OPEN, Status, cancel_job, create_job, find_job, find_repeat
from ustar.app.problems.store import find_document, store_problem
from ustar.app.registry.routes import Ref
from ustar.app.registry.store import Row, resolve
from ustar.app.services import Services, Shared
from ustar.models.document import read_document
from ustar.models.errors import InputError, show, within
from ustar.models.examples import examples
from ustar.models.problem import Problem, build_problem
from ustar.models.problem.schema import PolicyName, ProblemFile
from ustar.models.validation import Record
from ustar.solvers.catalogue import SOLVERS, choose
from ustar.solvers.verdict.report import EvaluationOptions, Grade, Verdict

router = APIRouter(tags=["jobs"])

IdempotencyKey = Annotated[
    str | None, Header(max_length=255, description="A request that repeats a key gets the job that it first made.")
]
_POLL_SECONDS = 0.2


class JobRequest(Record):
    problem: SkipValidation[ProblemFile | str] = Field(description="A problem, or a stored one's id.")
    solver: str = Field("auto", json_schema_extra={"enum": ["auto", *SOLVERS]})
    options: dict[str, Any] = Field(default_factory=dict)
    name: PolicyName | None = Field(None, description="Of the policy; the problem's by default.")


class JobProgress(BaseModel):
    stage: str
    fraction: float
    metrics: dict[str, float]


class PolicyPointer(BaseModel):
    name: str
    version: int
    grade: Grade


class Job(BaseModel):
    id: str
    kind: Literal["train", "evaluate"]
    status: Status
    progress: JobProgress
    error: str | None
    policy: PolicyPointer | None
    verdict: Verdict | None
    name: str
    problem: str
    solver: str
    reason: str | None = Field(description="Why auto chose this solver.")
    options: dict[str, Any]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, row: Row) -> "Job":
        policy = row.verdict and {"name": row.name, "version": row.version, "grade": row.verdict["grade"]}
        return cls.model_validate(row._asdict() | {"policy": policy})


class JobPage(BaseModel):
    items: list[Job]
    next: str | None = Field(description="The cursor of the next page.")


def _submit(
    services: Services,
    response: Response,
    key: str | None,
    request: Any,
    fields: Callable[[sa.Connection], dict[str, Any]],
) -> Job:
    fingerprint = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
    with services.database.write() as connection:
        if not (row := find_repeat(connection, key, fingerprint)):
            row = create_job(connection, idempotency_key=key or None, fingerprint=fingerprint, **fields(connection))
            services.queue.enqueue(connection, row.id)
    response.headers["Location"] = f"/v1/jobs/{row.id}"
    return Job.of(row)


def _problem_of(services: Services, source: Any) -> Problem:
    if not isinstance(source, str):
        return build_problem(source)
    with services.database.read() as connection:
        if document := find_document(connection, source):
            return build_problem(document)
    raise InputError.at("", f"found {show(source)}; expected a problem, or the id of a stored one")


def _earlier(connection: sa.Connection, ref: str, problem: Problem, solver: str) -> str:
    """The version to start from, by its number, so that the job does not depend on when it runs."""
    try:
        row = resolve(connection, ref)
    except ApiError as error:
        raise InputError.at("/options/from", str(error)) from None
    if row.solver != solver or row.manifest["options"].get("preset") == "paper":
        raise InputError.at("/options/from", f"{row.name}@{row.version} was not made by the default method of {solver}")
    if row.layout != problem.names:
        raise InputError.at("/options/from", f"{row.name}@{row.version} has other states, controls or parameters")
    return f"{row.name}@{row.version}"


@router.post(
    "/jobs",
    status_code=202,
    openapi_extra=described(
        JobRequest, {"problem": read_document(examples()["corridor"]), "options": {"time_limit": 10}}
    ),
)
def post_job(services: Shared, body: DocumentBody, response: Response, idempotency_key: IdempotencyKey = None) -> Job:
    """Solve a problem, and publish its policy as the next version of `name`."""
    request = JobRequest.read(read_document(body))
    with within("/problem"):
        problem = _problem_of(services, request.problem)
    solver, options, reason = choose(problem, request.solver, request.options)
    given = options.model_dump(exclude_none=True)
    job = {
        "kind": "train",
        "problem": problem.id,
        "solver": solver.name,
        "options": given,
        "name": request.name or problem.file.name,
    }

    def fields(connection: sa.Connection) -> dict[str, Any]:
        store_problem(connection, problem)
        earlier = (
            {} if options.earlier is None else {"from": _earlier(connection, options.earlier, problem, solver.name)}
        )
        return job | {"reason": reason, "options": given | earlier}

    return _submit(services, response, idempotency_key, job, fields)


@router.post("/policies/{ref}/evaluate", status_code=202, openapi_extra=described(EvaluationOptions, {"runs": 32}))
def evaluate(
    services: Shared, ref: Ref, body: DocumentBody, response: Response, idempotency_key: IdempotencyKey = None
) -> Job:
    """Take a longer verdict. The job reports it; the version, which never changes, keeps its own."""
    options = EvaluationOptions.read(read_document(body) or {}).model_dump(exclude_none=True)
    row = services.registry.find(ref)
    job = {"kind": "evaluate", "problem": row.problem, "solver": row.solver, "name": row.name, "version": row.version}
    return _submit(services, response, idempotency_key, [ref, options], lambda _: job | {"options": options})


@router.get("/jobs")
def list_jobs(
    services: Shared,
    status: Status | None = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    cursor: Annotated[str | None, Query(pattern="^[0-9]{1,9}$")] = None,
) -> JobPage:
    """Newest first."""
    query = sa.select(jobs).order_by(jobs.c.number.desc()).limit(limit + 1)
    if status:
        query = query.where(jobs.c.status == status)
    if cursor:
        query = query.where(jobs.c.number < int(cursor))
    with services.database.read() as connection:
        rows = connection.execute(query).all()
    return JobPage(
        items=[Job.of(row) for row in rows[:limit]], next=str(rows[limit - 1].number) if rows[limit:] else None
    )


@router.get("/jobs/{job_id}")
def get_job(services: Shared, job_id: str) -> Job:
    with services.database.read() as connection:
        row = find_job(connection, job_id)
    if row.status == "succeeded":
        services.warm.refresh()  # whoever reads this may ask for name@latest next
    return Job.of(row)


@router.get("/jobs/{job_id}/events", response_class=EventSourceResponse)
async def stream_job(services: Shared, job: Annotated[Job, Depends(get_job)]) -> AsyncIterable[Job]:
    """The job as it is now, then after each change, until it ends."""
    yield job
    while job.status in OPEN:
        await asyncio.sleep(_POLL_SECONDS)
        before, job = job, await run_in_threadpool(get_job, services, job.id)
        if job != before:
            yield job


@router.post("/jobs/{job_id}/cancel")
def cancel(services: Shared, job_id: str) -> Job:
    """A cancelled job publishes nothing."""
    with services.database.write() as connection:
        row = cancel_job(connection, job_id)
    return Job.of(row)

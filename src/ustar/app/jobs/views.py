"""Jobs and workers as the API shows them."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from ustar.app.db.database import Row
from ustar.app.jobs.roll import live_workers
from ustar.app.jobs.routing import why_it_waits
from ustar.app.jobs.store import Queue, Status
from ustar.solvers.verdict.report import Grade, Verdict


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
    waiting: str | None = Field(description="Why no live worker can take it.")
    progress: JobProgress
    error: str | None
    policy: PolicyPointer | None
    verdict: Verdict | None
    name: str
    problem: str
    solver: str
    reason: str | None = Field(description="Why auto chose this solver.")
    options: dict[str, Any]
    queue: Queue
    priority: int
    worker: str | None
    attempt: int = Field(description="How often a worker has begun it.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class JobPage(BaseModel):
    items: list[Job]
    next: str | None = Field(description="The cursor of the next page.")


class Worker(BaseModel):
    id: str
    host: str
    device: str
    gpu_name: str | None
    jobs: list[str] = Field(description="Those that it runs now.")
    seen_at: datetime


class WorkerList(BaseModel):
    items: list[Worker]


def show_jobs(connection: sa.Connection, rows: list[Row]) -> list[Job]:
    workers = live_workers(connection) if any(row.status == "queued" for row in rows) else []

    def show(row: Row) -> Job:
        policy = row.verdict and {"name": row.name, "version": row.version, "grade": row.verdict["grade"]}
        return Job.model_validate(row._asdict() | {"policy": policy, "waiting": why_it_waits(row, workers)})

    return [show(row) for row in rows]

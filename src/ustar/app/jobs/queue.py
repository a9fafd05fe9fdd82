"""The job queue. This is the only module that knows DBOS; a job's state lives in its own row."""

from collections.abc import Callable

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowSerializationFormat

from ustar.app.db.database import Database

_APPLICATION, _QUEUE, _WORKFLOW = "ustar", "jobs", "job"
# DBOS would otherwise derive this from the code, and strand queued jobs at an upgrade.
_VERSION = "1"
_PORTABLE = WorkflowSerializationFormat.PORTABLE


class JobQueue:
    """The API's end."""

    def __init__(self, database: Database) -> None:
        DBOS.migrate(database.url)
        self._client = DBOSClient(
            system_database_url=database.url,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
        )

    def enqueue(self, connection: sa.Connection, job_id: str) -> None:
        """In the transaction that stores the job, so that both exist or neither."""
        options: EnqueueOptions = {
            "workflow_name": _WORKFLOW,
            "queue_name": _QUEUE,
            "workflow_id": job_id,
            "app_version": _VERSION,
            "priority": 100,
            "serialization_type": _PORTABLE,
        }
        self._client.enqueue_in_transaction(connection, options, {"format": 1, "job": job_id})

    def close(self) -> None:
        self._client.destroy()


def consume(database: Database, worker_id: str, run: Callable[[str], None]) -> None:
    """Call `run` with one job's id at a time, in a background thread, and again if it raises."""
    DBOS(
        config={
            "name": _APPLICATION,
            "system_database_url": database.url,
            "application_version": _VERSION,
            "executor_id": worker_id,
            "serializer": DBOSPortableJSONSerializer(),
            "sys_db_idle_transaction_timeout_sec": 10,
            "log_level": "WARNING",
        }
    )
    attempt = DBOS.step(name="attempt", retries_allowed=True, max_attempts=1000, max_interval_seconds=10)(
        lambda job_id: run(job_id)
    )

    @DBOS.workflow(name=_WORKFLOW, serialization_type=_PORTABLE)
    def _job(payload: dict[str, str]) -> None:
        attempt(payload["job"])

    DBOS.launch()
    DBOS.register_queue(_QUEUE, worker_concurrency=1, polling_interval_sec=0.25)


def take_over(worker_id: str) -> None:
    """Put a gone worker's jobs back in the queue."""
    DBOS.recover_workflows([worker_id])

"""The job queues. This is the only module that knows DBOS.

A job's state lives in its own row. What a queue holds is a ticket, which lets one worker try to claim that row.
A spare ticket does no harm.
"""

import uuid
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowSerializationFormat

from ustar.app.db.database import Database, Row

_APPLICATION, _WORKFLOW = "ustar", "job"
_NAMES = {"cpu": "jobs", "gpu": "gpu-jobs"}
# DBOS would otherwise derive this from the code, and strand queued jobs at an upgrade.
_VERSION = "1"
_PORTABLE = WorkflowSerializationFormat.PORTABLE
_BATCH = 500


class JobQueue:
    def __init__(self, database: Database) -> None:
        with database.setting_up():
            DBOS.migrate(database.url)
        self._client = DBOSClient(
            system_database_url=database.url,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
        )

    def enqueue(self, connection: sa.Connection, job: Row) -> None:
        """In the transaction that makes the job wait, so that both happen or neither."""
        options: EnqueueOptions = {
            "workflow_name": _WORKFLOW,
            "queue_name": _NAMES[job.queue],
            "workflow_id": f"{job.id}-{uuid.uuid4().hex[:8]}",
            "app_version": _VERSION,
            "priority": 100 - job.priority,
            "serialization_type": _PORTABLE,
        }
        self._client.enqueue_in_transaction(connection, options, {"format": 1, "job": job.id, "queue": job.queue})

    def forget_used_tickets(self, before: float) -> None:
        end = datetime.fromtimestamp(before, UTC).isoformat()
        while used := self._client.list_workflows(
            status=["SUCCESS", "ERROR"], end_time=end, limit=_BATCH, load_input=False, load_output=False
        ):
            self._client.delete_workflows([ticket.workflow_id for ticket in used])

    def close(self) -> None:
        self._client.destroy()


def consume(database: Database, worker_id: str, runners: Mapping[str, Callable[[str], None]]) -> None:
    """Call each queue's runner with one job's id at a time, in a background thread, and again if it raises."""
    DBOS(
        config={
            "name": _APPLICATION,
            "system_database_url": database.url,
            "application_version": _VERSION,
            "executor_id": worker_id,
            "serializer": DBOSPortableJSONSerializer(),
            "sys_db_idle_transaction_timeout_sec": 10,
            "sys_db_pool_size": 4,
            "log_level": "WARNING",
        }
    )
    attempt = DBOS.step(name="attempt", retries_allowed=True, max_attempts=100_000, max_interval_seconds=3)(
        lambda queue, job_id: runners[queue](job_id)
    )

    @DBOS.workflow(name=_WORKFLOW, serialization_type=_PORTABLE)
    def _job(payload: dict[str, str]) -> None:
        attempt(payload.get("queue", "cpu"), payload["job"])

    DBOS.listen_queues([_NAMES[queue] for queue in runners])
    DBOS.launch()
    for queue in runners:
        DBOS.register_queue(_NAMES[queue], worker_concurrency=1, polling_interval_sec=0.2)


def return_tickets(worker_id: str) -> None:
    """Put those that a gone worker held back in their queues."""
    DBOS.recover_workflows([worker_id])

"""Listing and resolving with 100 jobs and versions, and with 10,000: in one long line, and spread over many names.

python benchmarks/registry.py
"""

import uuid

import httpx
import numpy as np
import sqlalchemy as sa
from callers import seconds
from running import KEY, serving, train

from ustar.app.db import tables
from ustar.app.db.database import Database
from ustar.app.settings import Settings

PAGES = "jobs", "jobs?status=failed", "policies", "policies?name=springs", "policies/springs/versions"
PAGES += "policies/springs", "policies/springs@latest", "policies/springs@7"


def grow(database, first, last):
    """Copies of the one real job and version: half under its name, and half each under a name of its own."""
    with database.write() as connection:
        job, version, policy = (
            connection.execute(sa.select(table).where(table.c.name == "springs").limit(1)).one()._asdict()
            for table in (tables.jobs, tables.versions, tables.policies)
        )
        del job["number"]
        numbers = range(first + 1, last + 1)
        connection.execute(
            tables.jobs.insert(), [job | {"id": uuid.uuid4().hex, "idempotency_key": None} for _ in [*numbers] * 2]
        )
        connection.execute(tables.policies.insert(), [policy | {"name": f"p{k}"} for k in numbers])
        copies = [{"version": k} for k in numbers] + [{"name": f"p{k}"} for k in numbers]
        connection.execute(tables.versions.insert(), [version | copy for copy in copies])
        connection.execute(tables.aliases.insert(), [{"name": f"p{k}", "alias": "live", "version": 1} for k in numbers])


def main():
    with serving() as client, httpx.Client(headers={"Authorization": f"Bearer {KEY}"}, trust_env=False) as http:
        train(client, "springs", "lqr")
        database, times = Database(Settings(data_dir=client.folder)), []
        for first, last in ((1, 50), (50, 5000)):
            grow(database, first, last)
            calls = [lambda page=page: http.get(f"{client.url}/v1/{page}").raise_for_status() for page in PAGES]
            times.append([1e3 * np.median(seconds(call, 200)) for call in calls])
        print(f"{'median ms':28}    100  10,000")
        for page, small, large in zip(PAGES, *times, strict=True):
            print(f"{page:28} {small:6.1f} {large:7.1f}")


if __name__ == "__main__":
    main()

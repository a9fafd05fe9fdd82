"""A test that takes `kind`, or a fixture built on it, runs on SQLite with a folder and on PostgreSQL with S3."""

from contextlib import ExitStack
from functools import cache

import pytest

from tests.app.backends import S3, Backend, Postgres
from tests.app.running import Server


@pytest.fixture(scope="session")
def lasting():
    """Starts something once, for the rest of the run."""
    with ExitStack() as stack:
        yield cache(lambda make, *arguments: stack.enter_context(make(*arguments)))


@pytest.fixture(scope="session")
def new_backend(lasting, tmp_path_factory):
    def make(kind):
        urls = (lasting(Postgres).new_database(), lasting(S3).new_storage()) if kind == "postgresql" else ()
        return Backend(tmp_path_factory.mktemp(kind), *urls)

    return make


@pytest.fixture(scope="session")
def shared(lasting, new_backend):
    backend = cache(new_backend)
    return lambda kind: lasting(Server, backend(kind))


@pytest.fixture(params=["sqlite", "postgresql"])
def kind(request):
    return request.param


@pytest.fixture
def backend(new_backend, kind):
    return new_backend(kind)


@pytest.fixture
def server(shared, kind):
    return shared(kind)


@pytest.fixture
def local(shared):
    """For what does not depend on the database."""
    return shared("sqlite")


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def slider_file(server):
    return server.slider()

import pytest

from tests.app.running import Server
from tests.helpers import SLIDER


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shared")) as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    return server.client


@pytest.fixture(scope="session")
def slider_file(server):
    """A downloaded version that is graded good. It is also served as `slider`."""
    assert server.train(SLIDER)["policy"] == {"name": "slider", "version": 1, "grade": "good"}
    return server.client.get("/v1/policies/slider/artifact").content

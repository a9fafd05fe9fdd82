from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.helpers import CART, last_policy, problem
from ustar.app.db.database import Database
from ustar.app.db.tables import metadata, versions
from ustar.app.registry.artifacts import Artifacts
from ustar.app.registry.store import Registry
from ustar.app.settings import Settings
from ustar.models.policy import artifact


@pytest.fixture(scope="module")
def ungraded_cart():
    return artifact.save(last_policy(problem(CART), "lqr"), artifact.Origin(solver="lqr", options={}, seed=0))


def upload(client, name, content):
    response = client.post(f"/v1/policies/{name}/versions", content=content)
    assert response.status_code == 201, response.text
    return response.json()["version"]


def serving(client, ref, x=(1,)):
    response = client.post(f"/v1/policies/{ref}/control", json={"t": 0, "x": x})
    return response.json()["version"] if response.is_success else -response.status_code


def test_only_the_first_good_version_becomes_champion(client, slider_file, ungraded_cart):
    upload(client, "crown", ungraded_cart)
    refused = client.post("/v1/policies/crown/control", json={"t": 0, "x": [1]})
    assert (refused.status_code, refused.json()["versions"]) == (409, [{"version": 1, "grade": None}])
    assert [upload(client, "crown", slider_file), serving(client, "crown"), serving(client, "crown@latest")] == [
        2,
        2,
        2,
    ]
    assert [upload(client, "crown", slider_file), serving(client, "crown"), serving(client, "crown@latest")] == [
        3,
        2,
        3,
    ]


def test_promote_roll_back_and_delete(client, slider_file):
    for _ in range(2):
        upload(client, "moves", slider_file)
    for version in (2, 1, 2):
        assert client.put("/v1/policies/moves/aliases/live", json={"version": version}).is_success
        assert serving(client, "moves@live") == serving(client, f"moves@{version}") == version
    (listed,) = client.get("/v1/policies", params={"name": "moves"}).json()["items"]
    assert listed["aliases"] == {"champion": 1, "live": 2}
    assert [client.delete(f"/v1/policies/moves@{which}").status_code for which in (2, "latest", 9)] == [409, 409, 404]
    assert client.delete("/v1/policies/moves/aliases/live").status_code == 204
    assert client.delete("/v1/policies/moves@2").status_code == 204
    assert [serving(client, f"moves@{which}") for which in (2, "live", "latest")] == [-404, -404, 1]
    assert upload(client, "moves", slider_file) == 3


def test_an_alias_moves_to_another_layout_only_by_force(client, slider_file, ungraded_cart):
    for content in (slider_file, ungraded_cart):
        upload(client, "layouts", content)
    path = "/v1/policies/layouts/aliases/champion"
    assert client.put(path, json={"version": 2}).status_code == 409
    assert serving(client, "layouts") == 1
    assert client.put(path, json={"version": 2, "force": True}).is_success
    assert serving(client, "layouts", (1, 0)) == 2
    for alias in ("latest", "7"):
        assert client.put(f"/v1/policies/layouts/aliases/{alias}", json={"version": 1}).status_code == 422


def test_a_file_goes_up_and_comes_down_unchanged(client, slider_file):
    upload(client, "régulateur", slider_file)
    response = client.get("/v1/policies/régulateur@1/artifact")
    assert response.content == slider_file
    assert response.headers["Content-Disposition"].endswith("r%C3%A9gulateur-1.zip")
    assert client.post("/v1/policies/torn/versions", content=slider_file[:-99]).status_code == 422
    assert client.get("/v1/policies/torn@latest").status_code == 404


def test_uploads_at_once_get_distinct_versions_and_names_page(client, slider_file):
    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(lambda _: upload(client, "crowd", slider_file), range(6))) == [1, 2, 3, 4, 5, 6]
    names, cursor = [], ""
    while cursor is not None:
        page = client.get("/v1/policies", params={"limit": 1, "cursor": cursor}).json()
        names, cursor = names + [item["name"] for item in page["items"]], page["next"]
    assert names == [item["name"] for item in client.get("/v1/policies").json()["items"]]
    assert {"crowd", "slider"} <= set(names)


def test_a_publication_that_is_called_off_leaves_nothing(tmp_path, ungraded_cart):
    settings = Settings(data_dir=tmp_path, database_url="", storage_url="")
    database = Database(settings)
    database.migrate()
    policy, manifest = artifact.load(ungraded_cart)
    with pytest.raises(ZeroDivisionError):
        Registry(database, Artifacts(settings)).publish(
            "cart", ungraded_cart, manifest, policy.problem, lambda *_: 1 / 0
        )
    with database.read() as connection:
        assert not connection.execute(sa.select(versions)).all()
    assert not list(tmp_path.rglob("*.zip"))


def test_the_migrations_build_the_tables(tmp_path):
    database = Database(Settings(data_dir=tmp_path, database_url=""))
    for _ in range(2):
        database.migrate()
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []

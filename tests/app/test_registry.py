import io
import json
import pickle
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
import safetensors.numpy

from tests.helpers import CART, last_policy, problem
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


def test_promotions_and_deletions_are_recorded(client, slider_file):
    for _ in range(2):
        upload(client, "told", slider_file)
    client.put("/v1/policies/told/aliases/champion", json={"version": 2})
    client.put("/v1/policies/told/aliases/champion", json={"version": 9})
    client.delete("/v1/policies/told@1")
    client.delete("/v1/policies/told/aliases/champion")
    changes = client.get("/v1/history", params={"name": "told"}).json()["items"]
    assert [[change[key] for key in ("who", "action", "version", "previous")] for change in changes[::-1]] == [
        ["local", "promote", 1, None],
        ["local", "promote", 2, 1],
        ["local", "delete version", 1, None],
        ["local", "delete alias", 2, None],
    ]
    assert abs(datetime.fromisoformat(changes[0]["at"]).timestamp() - time.time()) < 60
    assert client.get("/v1/history", params={"name": "slider"}).json()["items"][-1]["who"].startswith("job ")


def test_a_long_line_of_versions_is_paged(client, ungraded_cart):
    for _ in range(103):
        upload(client, "long", ungraded_cart)
    (listed,) = client.get("/v1/policies", params={"name": "long"}).json()["items"]
    assert [item["version"] for item in listed["versions"]] == list(range(4, 104))
    first = client.get("/v1/policies/long/versions", params={"limit": 100}).json()
    second = client.get("/v1/policies/long/versions", params={"cursor": first["next"]}).json()
    assert ([item["version"] for item in second["items"]], second["next"]) == ([3, 2, 1], None)


def _repacked(content, change):
    """With a checksum that matches, as a forger would make it."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        fields, tensors = (
            json.loads(archive.read("manifest.json")),
            safetensors.numpy.load(archive.read("tensors.safetensors")),
        )
    packed = change(fields, tensors) or safetensors.numpy.save(tensors)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("manifest.json", json.dumps(fields | {"checksum": artifact._checksum(fields, packed)}))
        archive.writestr("tensors.safetensors", packed)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "change",
    [
        lambda fields, tensors: pickle.dumps(tensors),
        lambda fields, tensors: bytes(257 << 20),
        lambda fields, tensors: tensors.update(gains=tensors["gains"][:1]),
        lambda fields, tensors: tensors.update(controls=tensors["controls"] * float("nan")),
        lambda fields, tensors: fields.update(kind="os.system"),
        lambda fields, tensors: fields.update(format=2),
        lambda fields, tensors: fields.update(verdict={"grade": "good"}),
        lambda fields, tensors: fields["problem"].update(running_cost="__import__('os').getpid()"),
    ],
)
def test_a_forged_file_is_refused(local, change):
    assert artifact.load(_repacked(local.slider(), lambda *_: None))
    assert (
        local.client.post("/v1/policies/forged/versions", content=_repacked(local.slider(), change)).status_code == 422
    )
    assert local.client.get("/v1/policies/forged@latest").status_code == 404


def test_a_nul_in_a_name_is_no_failure(client):
    for path in ("policies/a%00", "jobs/%00", "problems/%00", "policies?cursor=%00", "history?name=%00"):
        assert client.get(f"/v1/{path}").status_code in (200, 404, 422)

import json
import re
import threading

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.app.backends import PASSWORD, S3_SECRET, Backend, until
from tests.app.running import Server, ustar
from tests.helpers import SLIDER
from ustar.app.access import keys
from ustar.app.access.keyring import Keyring
from ustar.app.errors import ApiError
from ustar_client import Client

FIRST = "the-very-first-key-of-all"
QUERY = {"t": 0, "x": [1]}
PUBLIC = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
# What each scope adds. Every other route takes `query`.
ADMIN = r"(put|delete) .*|get /v1/history"
TRAIN = r"\w+ /v1/(problems|examples|jobs|workers).*|\w+ .*/(artifact|export|evaluate)|post .*/versions"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def locked(request, new_backend, shared):
    backend = new_backend(request.param)
    database = backend.registry().database
    made = {scope: keys.create_key(database, scope, scope) for scope in keys.SCOPES}
    limits = {"USTAR_MAX_QUEUED_JOBS": "2", "USTAR_MAX_REFINEMENTS": "1", "USTAR_LOG_LEVEL": "debug"}
    with Server(backend, "--no-worker", USTAR_BOOTSTRAP_KEY=FIRST, **limits) as server:
        server.keys = made
        server.client.post("/v1/policies/slider/versions", content=shared("sqlite").slider(), headers=bearer(FIRST))
        yield server


def test_every_route_needs_its_scope(locked):
    for path, operations in locked.client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            name, url = f"{method} {path}", re.sub("{.*?}", "nothing", path)
            sent = [{}, bearer("ustar_wrong"), *map(bearer, locked.keys.values())]
            statuses = [locked.client.request(method, url, headers=headers).status_code for headers in sent]
            lacking = 2 if re.fullmatch(ADMIN, name) else 1 if re.fullmatch(TRAIN, name) else 0
            refused = [] if path in PUBLIC else [401, 401, *[403] * lacking]
            assert statuses[: len(refused)] == refused, name
            assert not {401, 403, 500} & set(statuses[len(refused) :]), name


def test_warm_queries_need_a_key_too(locked):
    for path in ("/v1/policies/slider/control", "/v2/models/slider/infer"):
        refused = locked.client.post(path, json=QUERY)
        assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"{locked.url.replace('http', 'ws')}/v1/policies/slider/stream", proxy=None)
    with Client(locked.url, locked.keys["query"]) as client, client.stream("slider") as stream:
        assert client.control("slider", **QUERY).status == stream.control(**QUERY).status == "trusted"
    behind_a_proxy = bearer(locked.keys["query"]) | {"Host": "control.example.org"}
    assert locked.client.post("/v1/policies/slider/control", json=QUERY, headers=behind_a_proxy).is_success


def test_a_key_is_made_used_recorded_and_revoked_with_its_streams(locked):
    key, client = ustar(locked.backend, "keys", "create", "ada", "--scope", "admin").stdout.strip(), locked.client
    assert client.put("/v1/policies/slider/aliases/live", json={"version": 1}, headers=bearer(key)).is_success
    changes = client.get("/v1/history", headers=bearer(key)).json()["items"]
    assert [change["who"] for change in changes] == ["ada", "bootstrap"]
    job = client.post("/v1/jobs", json={"problem": SLIDER}, headers=bearer(key)).headers["Location"]
    url = f"{locked.url.replace('http', 'ws')}/v1/policies/slider/stream"
    with (
        connect(url, additional_headers=bearer(key), proxy=None) as socket,
        client.stream("GET", f"{job}/events", headers=bearer(key)) as events,
    ):
        assert ustar(locked.backend, "keys", "revoke", "ada").returncode == 0
        assert events.read().count(b"data:") == 1
        socket.send(json.dumps(QUERY))
        with pytest.raises(ConnectionClosed, match="revoked"):
            socket.recv(10)
    assert client.post("/v1/policies/slider/control", json=QUERY, headers=bearer(key)).status_code == 401
    client.post(f"{job}/cancel", headers=bearer(FIRST))
    assert re.search("ada +admin +made .*, revoked", ustar(locked.backend, "keys", "list").stdout)

    client.post(f"/v1/{key}/{FIRST}", headers=bearer(FIRST) | {"X-Request-Id": "mine-1"})
    (record,) = until(lambda: [record for record in locked.records() if record.get("request") == "mine-1"])
    assert (record["message"], record["status"], record["key"]) == ("POST /v1/***/***", 404, "bootstrap")
    assert any({"request", "key"} < record.keys() and record.get("job", "?") in job for record in locked.records())
    stored = str(keys.list_keys(locked.backend.registry().database))
    assert not [secret for secret in (key, FIRST, PASSWORD, S3_SECRET) if secret in locked.log() + stored]


def test_limits_refuse_at_once(locked):
    with httpx.Client(base_url=locked.url, headers=bearer(FIRST), trust_env=False, timeout=60) as client:
        made = [client.post("/v1/jobs", json={"problem": SLIDER}) for _ in range(3)]
        assert [response.status_code for response in made] == [202, 202, 429]
        for response in made[:2]:
            client.post(f"{response.headers['Location']}/cancel")
        control = "/v1/policies/slider/control"
        assert client.post(control, content=bytes(33 << 20)).status_code == 413
        assert client.post(control, content=(bytes(1 << 20) for _ in range(33))).status_code == 413
        assert "limit" in client.post(control, json={"t": 0, "x": [[0]] * 2_000_001}).json()["detail"]
        far = {"t": 0, "x": [[50]] * 20_000, "budget_ms": 2000}
        slow = threading.Thread(target=lambda: until(lambda: client.post(control, json=far).is_success))
        slow.start()
        until(lambda: client.post(control, json={"t": 0, "x": [50], "budget_ms": 1}).status_code == 429, 30)
        assert all(client.post(control, json=query).is_success for query in (QUERY, far | {"budget_ms": 0}))
        slow.join()
        until(lambda: client.post(control, json={"t": 0, "x": [50]}).is_success, 5)


def test_with_no_key_it_listens_on_loopback_alone(tmp_path):
    done = ustar(Backend(tmp_path), "serve", "--host", "0.0.0.0", "--port", "0")
    assert (done.returncode, done.stdout) == (1, "")
    assert "needs an API key" in done.stderr
    done = ustar(Backend(tmp_path), "serve", USTAR_BOOTSTRAP_KEY="too-short")
    assert "bootstrap_key" in done.stderr
    assert "too-short" not in done.stderr


def test_a_server_stays_shut_once_it_has_had_a_key_and_a_new_bootstrap_key_replaces_the_last(backend):
    database = backend.registry().database
    keyring = Keyring(database, is_loopback=True)

    def admitted(*secrets):
        keyring.reload()
        found = []
        for secret in secrets:
            try:
                found.append(keyring.identify([(b"authorization", f"Bearer {secret}".encode())]).name)
            except ApiError as error:
                found.append(error.status)
        return found

    assert admitted("") == ["local"]
    for secret in ("first", "second", "first"):
        keys.bootstrap(database, secret)
    assert admitted("", "first", "second") == [401, 401, "bootstrap"]
    keys.revoke_key(database, "bootstrap")
    keyring = Keyring(database, is_loopback=True)
    assert admitted("", "second") == [401, 401]

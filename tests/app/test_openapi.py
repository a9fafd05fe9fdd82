import json
import re

from tests.app.backends import Backend
from tests.app.running import Server

# In an order in which each finds what it needs.
_FIRST = [
    "post /v1/problems",
    "post /v1/jobs",
    "post /v1/policies/{name}/versions",
    "put /v1/policies/{name}/aliases/{alias}",
]


def test_every_example_runs(tmp_path):
    with Server(Backend(tmp_path)) as server:
        client, job = server.client, None
        paths = client.get("/openapi.json").json()["paths"]
        operations = {f"{method} {path}": operation for path in paths for method, operation in paths[path].items()}
        last = [name for name in operations if name.startswith("delete") or name.endswith("cancel")]
        for name in dict.fromkeys([*_FIRST, *(name for name in operations if name not in last), *last]):
            (method, path), operation = name.split(), operations[name]
            values = {
                p["name"]: next(iter(p["examples"].values()))["value"]
                for p in operation.get("parameters", [])
                if "examples" in p
            }
            bodies = [None]
            if content := operation.get("requestBody", {}).get("content"):
                bodies = [
                    c["example"] if isinstance(c["example"], str) else json.dumps(c["example"])
                    for c in content.values()
                    if "example" in c
                ]
            for body in bodies or [client.get("/v1/policies/corridor@1/artifact").content]:
                if name.endswith("cancel"):
                    job = client.post("/v1/policies/corridor@1/evaluate").json()["id"]
                response = client.request(method, path.format(job_id=job, **values), content=body)
                assert response.is_success, (name, response.text)
                if response.status_code == 202:
                    job = response.json()["id"]
                    assert server.finished(job)["status"] == "succeeded"


def test_the_reference_resolves_and_needs_no_other_host(local):
    client = local.client
    text = client.get("/openapi.json").text
    schemas = json.loads(text)["components"]["schemas"]
    assert set(re.findall(r'"\$ref":"([^"]*)"', text)) <= {f"#/components/schemas/{name}" for name in schemas}
    page = client.get("/docs").text
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert "://" not in page
    assert links
    assert all(client.get(link).is_success for link in links)

import json
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.app.backends import Backend
from tests.app.browser import button, chromium, settled, traces, visit
from tests.app.running import ENDLESS, QUICK, Server
from tests.helpers import SLIDER

MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
KEY = "a-key-for-the-console-tests"
# Two agents that swap sides of a ball.
PAIR = {
    "name": "pair",
    "description": MARKUP,
    "agents": {"count": 2, "constants": {"goal": [2, -2]}},
    "states": ["x", "y", "z"],
    "controls": ["a", "b", "c"],
    "dynamics": {"x": "a", "y": "b", "z": "c"},
    "running_cost": "a^2 + b^2 + c^2 + 0.1*x^2",
    "terminal_cost": "20*((x - goal)^2 + y^2 + z^2)",
    "constraints": ["hypot(x, y, z) >= 1"],
    "horizon": 1,
    "start": {"mean": [-2, 0.5, 0, 2, -0.5, 0], "std": 0.3},
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, local):
    with visit(browser, local) as page:
        yield page


def drag(page, handle, across, down):
    box = handle.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + across, y + down, steps=3)
    page.mouse.up()
    settled(page)
    moved = handle.bounding_box()
    return moved["x"] - box["x"], moved["y"] - box["y"]


def test_a_problem_is_written_mended_trained_promoted_and_exported(page, local):
    page.goto("/#/problem")
    page.get_by_label("Example").select_option("springs")
    expect(page.get_by_text("lqr: the problem is linear-quadratic")).to_be_visible()
    editor = page.get_by_label("Problem file")
    text = "\n".join(f"{key}: {json.dumps(part)}" for key, part in (SLIDER | {"name": "written"}).items())
    editor.fill(text.replace("u^2", "uu^2"))
    expect(page.locator(".wrong")).to_have_text(["5"])
    page.get_by_role("button", name="did you mean 'u'?").click()
    page.keyboard.type("running_cost: u^2")
    expect(page.get_by_text("valid", exact=True)).to_be_visible()

    page.reload()
    page.get_by_label("Example").select_option("springs")
    button(page, "Cancel").click()
    expect(editor).to_have_value(text.replace('"u^2"', "u^2"))
    page.get_by_label("Other options").fill('{"sed": 1}')
    button(page, "Train").click()
    expect(page.get_by_role("alert")).to_contain_text("did you mean 'seed'?")
    page.get_by_label("Other options").clear()
    button(page, "Train").click()
    expect(page.get_by_text("succeeded")).to_be_visible()
    expect(page.locator(".badge.good")).to_be_visible()

    local.train(SLIDER | {"name": "written", "terminal_cost": "x^2"}, **QUICK)
    page.goto("/#/policy/written")
    for verb, version in (("Promote", 2), ("Roll back", 1)):
        line = page.get_by_role("row").filter(has_text=f"written@{version}")
        button(line, verb).click()
        button(page.get_by_role("dialog"), verb).click()
        expect(line).to_contain_text("champion")
        assert local.client.get("/v1/policies/written").json()["version"] == version
    for box in page.get_by_role("checkbox").all():
        box.check()
    button(page, "Compare").click()
    expect(page.get_by_role("row", name="written@2").first).to_contain_text("64 of 64")

    page.get_by_role("link", name="written@1").first.click()
    with page.expect_download() as download:
        button(page, "Export as C").click()
    assert download.value.suggested_filename == "written-1-c.zip"
    assert "written.h" in zipfile.ZipFile(download.value.path()).namelist()
    page.get_by_role("link", name="Edit its problem").click()
    button(page, "Replace").click()
    expect(editor).not_to_have_value(text.replace('"u^2"', "u^2"))
    again = local.client.post("/v1/problems", content=editor.input_value()).json()
    assert again["id"] == local.client.get("/v1/policies/written@1").json()["problem_id"]


def test_a_job_shows_its_curves_as_it_runs_and_is_cancelled(page, local):
    job = local.submit(SLIDER, name="watched", **ENDLESS)
    try:
        page.goto("/#/jobs")
        page.get_by_role("link", name="watched").click()
        curve = page.locator(".plot").last.locator(".js-line")
        expect(curve).to_be_attached()
        expect(curve).not_to_have_attribute("d", curve.get_attribute("d"))
        button(page, "Cancel job").click()
        expect(page.get_by_text("cancelled")).to_be_visible()
        assert local.job(job)["status"] == "cancelled"
    finally:
        local.client.post(f"/v1/jobs/{job}/cancel")


def test_a_dragged_state_is_a_shock_whose_recovery_is_the_closed_forms(page, local):
    local.slider()
    page.goto("/#/play/slider@1")
    settled(page)
    page.get_by_label("Time").fill("100")
    settled(page)
    # Time is the other axis, and a state cannot be dragged along it.
    assert drag(page, button(page, "Move the state"), 40, -60) == pytest.approx((0, -60), abs=1)
    drawn = traces(page)
    (_, t, _), (before, x, _) = drawn["shock"]["x"], drawn["shock"]["y"]
    assert (t, before) == pytest.approx((0.5, 0.6), abs=0.01)
    assert x > 0.7
    for name in ("policy", "iLQR's plan"):
        assert drawn[name]["y"][-1] == pytest.approx(x * 0.25 / 0.75, rel=0.01)
    expect(page.locator("#recovery")).to_contain_text(f"From the shock at t = 0.5, iLQR's plan costs {x**2 / 0.75:.4g}")
    value = traces(page, ".tile")["value"]
    assert value["z"] == pytest.approx(np.c_[value["y"]] ** 2 / (1.25 - np.array(value["x"])), abs=0.01)
    button(page, "Reset").click()
    settled(page)
    assert traces(page)["shock"]["x"] == []


def test_obstacles_are_drawn_in_three_dimensions_and_in_the_plane_of_a_narrow_window(browser, local):
    local.train(PAIR, solver="direct", options={"time_limit": 0.05})
    with visit(browser, local, width=380) as page:
        page.goto("/#/play/pair@1")
        settled(page)
        ball = traces(page)["margin"]
        assert ball["value"] == pytest.approx(1 - np.linalg.norm([ball[axis] for axis in "xyz"], axis=0))
        assert traces(page)["agent 1"]["type"] == "scatter3d"
        page.get_by_label("Third axis").select_option("none")
        settled(page)
        disc = traces(page)["margin"]
        assert disc["z"] == pytest.approx(1 - np.hypot(np.c_[disc["y"]], disc["x"]))
        assert drag(page, button(page, "Move agent 1"), -10, 25) == pytest.approx((-10, 25), abs=1)
        assert traces(page)["agent 1"]["y"][0] < -0.6
        button(page, "Shock").click()
        settled(page)
        expect(page.locator("#recovery")).to_contain_text("From the shock")

        for address in ("play/pair@1", "version/pair@1", "problem/pair@1"):
            page.goto(f"/#/{address}")
            expect(page.locator("p", has_text=MARKUP)).to_be_visible()
            assert page.locator("main img, main b").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_an_empty_server_asks_for_its_key_and_says_when_it_is_gone(browser, tmp_path):
    server = Server(Backend(tmp_path), "--no-worker", USTAR_BOOTSTRAP_KEY=KEY)
    with server, visit(browser, server) as page:
        assert "frame-ancestors 'none'" in page.goto("/#/policies").headers["content-security-policy"]
        for key, complaint in (("wrong", "makes one"), (KEY, "unknown or revoked")):
            expect(page.get_by_role("dialog")).to_contain_text(complaint)
            page.get_by_label("Key", exact=True).fill(key)
            page.keyboard.press("Enter")
        expect(page.get_by_text("No policies yet")).to_be_visible()
        page.goto(f"/#/version/{MARKUP}")
        expect(page.get_by_role("alert")).to_contain_text(MARKUP)
        page.goto("/#/jobs")
        expect(page.get_by_text("No jobs yet")).to_be_visible()
        page.context.set_offline(True)
        expect(page.get_by_role("alert")).to_have_text("The server does not answer.")
        page.context.set_offline(False)
        server.client.post("/v1/jobs", json={"problem": SLIDER}, headers={"Authorization": f"Bearer {KEY}"})
        expect(page.get_by_role("row", name="queued")).to_contain_text("worker")
        expect(page.get_by_role("alert")).to_be_hidden()

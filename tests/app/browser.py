"""The console in headless Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.app.backends import program

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
_PATIENCE_MS = 120_000
expect.set_options(timeout=_PATIENCE_MS)


@contextmanager
def chromium():
    path = program("chromium", "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@contextmanager
def visit(browser, server, width=1300):
    """A page that may raise no error, break no rule of its security policy, and ask no other host for anything."""
    faults = []
    with browser.new_context(base_url=server.url, viewport={"width": width, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(_PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda sent: server.url in sent.url or sent.url.startswith("data:") or faults.append(sent))
        yield page
    assert not faults


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def settled(page):
    """Once the playground has drawn all that it was asked for."""
    expect(page.locator("main > [aria-busy=false]")).to_be_visible()
    assert page.locator(".error").all_inner_texts() == []


def traces(page, plot=".map"):
    found = page.locator(f"{plot} > div").first.evaluate("graph => graph.data")
    return {trace.get("name") or trace["type"]: trace for trace in found}

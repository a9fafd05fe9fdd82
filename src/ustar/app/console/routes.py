"""Serves the console's page, its scripts, and the plotting library that the plotly package ships."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from ustar.app.access.gate import CONSOLE_ASSETS

_HEADERS = {
    # Nothing leaves for another host, no text runs as a script, and no other page can frame the buttons.
    # plotly styles its plots inline, and paints heat maps as data URLs.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # so that an upgrade shows at once
}


class _Files(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_HEADERS)
        return response


def install(app: FastAPI) -> None:
    files = _Files(packages=[("ustar.app.console", "static"), ("plotly", "package_data")])
    app.mount(CONSOLE_ASSETS, files)

    @app.get("/", include_in_schema=False)
    async def page(request: Request) -> Response:
        return await files.get_response("index.html", request.scope)

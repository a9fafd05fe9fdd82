"""Logs to standard error: a JSON object a line, or text on a terminal. Secrets are struck out."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType

from ustar.app.settings import Settings

_FIELDS: ContextVar[Mapping[str, object]] = ContextVar("fields", default=MappingProxyType({}))
_SECRET_SHAPES = r"ustar_[\w-]{43}", r"(?<=:)[^\s/:@]+(?=@[^\s/@]+/)"  # an API key; the password in a URL


@contextmanager
def about(**fields: object) -> Iterator[None]:
    """Whatever is logged meanwhile, in this task or thread, carries these fields."""
    token = _FIELDS.set({**_FIELDS.get(), **fields})
    try:
        yield
    finally:
        _FIELDS.reset(token)


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._as_text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
        known = [settings.bootstrap_key.get_secret_value()] if settings.bootstrap_key else []
        known += filter(None, map(os.environ.get, ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")))
        self._secrets = re.compile("|".join([*map(re.escape, known), *_SECRET_SHAPES]))

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **_FIELDS.get(),
            **({"traceback": self.formatException(record.exc_info)} if record.exc_info else {}),
        }
        clean = {k: self._secrets.sub("***", v) if isinstance(v, str) else v for k, v in fields.items()}
        if not self._as_text:
            return json.dumps(clean | {"logger": record.name, "process": record.process})
        time, level, traceback = clean.pop("time"), clean.pop("level"), clean.pop("traceback", "")
        line = " ".join([str(clean.pop("message")), *(f"{name}={value}" for name, value in clean.items())])
        printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
        return f"{time} {level:7} {printable}\n{traceback}".rstrip()


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("ustar").setLevel(settings.log_level.upper())
    queue = logging.getLogger("dbos")
    queue.handlers, queue.propagate = [handler], False

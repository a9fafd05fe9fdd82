"""Artifacts and checkpoints in an object store: a folder by default."""

import logging
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from ustar.app.errors import SOON, ApiError
from ustar.app.settings import Settings, SetupError

log = logging.getLogger(__name__)


class StorageError(ApiError):
    def __init__(self, cause: str) -> None:
        super().__init__(503, f"the storage is not available: {cause}", SOON)


def new_key() -> str:
    """A new one each time, so that no writer can touch another's file."""
    return f"policies/{uuid.uuid4().hex}.zip"


def _open(settings: Settings) -> ObjectStore:
    if not settings.storage_url:
        return LocalStore(settings.data_dir.resolve() / "artifacts", mkdir=True)
    url = urlsplit(settings.storage_url)
    if url.scheme == "file" and not url.netloc:
        return LocalStore(unquote(url.path), mkdir=True)
    if url.scheme in ("", "file", "memory", "http"):
        raise ValueError("expected s3://BUCKET/PREFIX or file:///FOLDER")
    if "@" in url.path + url.query + url.fragment:
        raise ValueError("percent-encode the key and the secret")
    config: dict[str, Any] = dict(parse_qsl(url.query))
    if url.username:
        config |= {"access_key_id": unquote(url.username), "secret_access_key": unquote(url.password or "")}
    client: Any = {"allow_http": True} if config.get("endpoint", "").startswith("http://") else None
    bare = url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl()
    retries: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=15)}
    return from_url(bare, client_options=client, retry_config=retries, **config)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except (BaseError, OSError) as error:
        log.warning("the storage failed: %s", str(error).partition("\n\nDebug")[0])
        # Callers learn the kind of fault. Paths and hosts are for the log.
        number = re.search(r"os error (\d+)|Errno (\d+)", str(error))
        raise StorageError(os.strerror(int(number[1] or number[2])) if number else "the log has the cause") from None


class Artifacts:
    def __init__(self, settings: Settings) -> None:
        try:
            self._store = _open(settings)
        except (BaseError, OSError, ValueError) as error:
            raise SetupError(f"cannot use the storage (USTAR_STORAGE_URL): {str(error).splitlines()[0]}") from None
        self._folder = Path(self._store.prefix or "/") if isinstance(self._store, LocalStore) else None

    def put(self, key: str, content: bytes) -> None:
        """Whole or not at all, and safe from a power cut once it returns."""
        with _reported():
            self._store.put(key, content, use_multipart=False)
            for path in [self._folder / key, (self._folder / key).parent, self._folder] if self._folder else ():
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def get(self, key: str) -> bytes:
        with _reported():
            return self._store.get(key).bytes().to_bytes()

    def delete(self, key: str) -> None:
        with _reported(), suppress(FileNotFoundError):
            # A writer that was killed leaves its draft beside the file.
            for draft in self._folder.glob(f"{key}#*") if self._folder else ():
                draft.unlink()
            self._store.delete(key)

    def put_checkpoint(self, job: str, attempt: int, checkpoint: bytes) -> None:
        """Each attempt has its own key, so that one that was given up cannot overwrite its successor's."""
        self.put(f"checkpoints/{job}-{attempt:09}", checkpoint)

    def checkpoints(self) -> dict[str, list[str]]:
        """Each job's keys, the last attempt's last."""
        found: dict[str, list[str]] = {}
        with _reported():
            for key in sorted(entry["path"] for entry in self._store.list("checkpoints").collect()):
                found.setdefault(key.removeprefix("checkpoints/").partition("-")[0], []).append(key)
        return found

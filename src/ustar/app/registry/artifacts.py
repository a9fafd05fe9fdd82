"""Artifacts and checkpoints in an object store: a folder by default."""

import uuid
from contextlib import suppress

from obstore.store import LocalStore, from_url

from ustar.app.settings import Settings


class Artifacts:
    def __init__(self, settings: Settings) -> None:
        folder = settings.data_dir.resolve() / "artifacts"
        self._store = from_url(settings.storage_url) if settings.storage_url else LocalStore(folder, mkdir=True)

    def put(self, artifact: bytes) -> str:
        """Under a new key each time, so that no writer can touch another's file."""
        key = f"policies/{uuid.uuid4().hex}.zip"
        self._store.put(key, artifact)
        return key

    def get(self, key: str) -> bytes:
        return self._store.get(key).bytes().to_bytes()

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete(key)

    def put_checkpoint(self, job: str, attempt: int, checkpoint: bytes) -> None:
        """Each attempt has its own key, so that one that was given up cannot overwrite its successor's."""
        self._store.put(f"checkpoints/{job}-{attempt:09}", checkpoint)

    def last_checkpoint(self, job: str) -> bytes:
        return self.get(max(keys)) if (keys := self._checkpoints(job)) else b""

    def delete_checkpoints(self, job: str) -> None:
        for key in self._checkpoints(job):
            self.delete(key)

    def _checkpoints(self, job: str) -> list[str]:
        listed = self._store.list("checkpoints").collect()
        return [found["path"] for found in listed if found["path"].startswith(f"checkpoints/{job}-")]

"""Problems' machine code on disk, by content. It is only a cache: whatever goes wrong here costs a compilation."""

import hashlib
import uuid
from contextlib import suppress
from pathlib import Path

from ustar.models.compiled.kernel import cache_home

_SHELF_BYTES = 2 << 20  # each of 256 shelves keeps its newest files, up to this
_DIGEST = hashlib.sha256().digest_size


def _path(key: str) -> Path:
    return cache_home() / "functions" / key[:2] / key


def find(key: str) -> bytes | None:
    with suppress(OSError):
        stored = _path(key).read_bytes()
        if stored[:_DIGEST] == hashlib.sha256(compiled := stored[_DIGEST:]).digest():
            return compiled
    return None


def keep(key: str, compiled: bytes) -> None:
    path = _path(key)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        room = _SHELF_BYTES - len(compiled)
        for old in sorted(path.parent.iterdir(), key=lambda found: -found.stat().st_mtime):
            if (room := room - max(old.stat().st_size, 4096)) < 0:
                old.unlink()
        draft = path.with_name(uuid.uuid4().hex)
        draft.write_bytes(hashlib.sha256(compiled).digest() + compiled)
        draft.replace(path)

"""Optimal-control policies as a service."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ustar.local import LocalPolicy


def load(file: str | os.PathLike[str] | bytes) -> "LocalPolicy":
    """A downloaded version, to query in this process."""
    from ustar.local import LocalPolicy

    return LocalPolicy(file)

"""The problem files that ship with the package."""

from functools import cache
from importlib.resources import files


@cache
def examples() -> dict[str, str]:
    """Each example's name and text."""
    found = sorted(files("ustar").joinpath("examples").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".yaml"): file.read_text(encoding="utf-8") for file in found}

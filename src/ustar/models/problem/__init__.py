"""The problem file and its meaning."""

from ustar.models.problem.builder import build_problem, read_problem
from ustar.models.problem.definition import Problem

__all__ = ["Problem", "build_problem", "read_problem"]

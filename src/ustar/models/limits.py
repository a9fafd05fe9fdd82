"""Limits on input. docs/limits.md states them for users."""

DOCUMENT_BYTES = 1 << 20
DOCUMENT_DEPTH = 20
DOCUMENT_VALUES = 200_000  # with YAML aliases expanded

EXPRESSION_DEPTH = 50
EXPRESSION_TOKENS = 100_000  # over the whole problem
OPERATIONS = 300_000  # scalar operations over the whole problem, with vectors expanded

STOPS = 100
CONSTRAINTS = 1000
AGENTS = 1000
AGENT_DIMENSION = 256  # states of one agent; also its controls, and the parameters
TOTAL_DIMENSION = 4096  # the length of x; also of u

QUERY_NUMBERS = 2_000_000  # in the states of one query
SIMULATION_NUMBERS = 2_000_000  # in the paths that one simulation returns
SIMULATION_OPERATIONS = 20_000_000_000
SHOCKS = 1000
SLICE_POINTS = 65_536
SLICE_NUMBERS = 10_000_000  # in the states and controls of one slice

ARTIFACT_BYTES = 256 << 20

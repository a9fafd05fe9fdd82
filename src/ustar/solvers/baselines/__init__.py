"""The classical solvers: direct, ilqr and lqr."""

"""A policy as C99, translated from the kernels and the graphs that the server runs."""

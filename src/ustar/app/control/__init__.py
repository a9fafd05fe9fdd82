"""Queries and simulations of warm policies."""

"""Optimal-control policies as a service."""

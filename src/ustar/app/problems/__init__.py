"""Stored problems and shipped examples."""

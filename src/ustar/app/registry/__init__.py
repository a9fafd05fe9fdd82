"""Versions of policies, their aliases and their artifacts."""

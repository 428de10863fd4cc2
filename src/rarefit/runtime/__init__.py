"""Parallel runs, progress and seeds."""

"""Exact tests of tables."""

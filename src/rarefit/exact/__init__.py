"""Exact tests and odds ratios for tables: the entry points and their results."""

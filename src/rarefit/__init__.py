"""Tests and intervals for sparse binary and ordinal outcomes."""

"""Hypotheses, tests, profiles and the bootstrap."""

"""Validated tables of counts, and the estimates that need no kernel."""

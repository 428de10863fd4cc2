"""Penalties, and the search for their highest maximum."""

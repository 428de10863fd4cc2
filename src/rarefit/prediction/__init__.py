"""Predicted probabilities and random intercepts."""

"""Exact logistic regression: tests and intervals given the other coefficients' sufficient statistics."""
